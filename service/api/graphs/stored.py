"""The routes for stored graphs."""

import asyncio
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Request, Response

from attendant.core import errors
from attendant.core.warnings import Warnings
from attendant.graphs.names import node_names, search_nodes
from attendant.graphs.neighborhood import edges_among, nearest_nodes
from attendant.service.api.errors import FAULTS, documented
from attendant.service.api.graphs import schemas
from attendant.service.api.graphs.forms import graph_body, read_graph_form
from attendant.service.api.models import Deleted
from attendant.service.api.state import services_of
from attendant.service.store.records import AppendRecord, GraphRecord, new_id
from attendant.service.store.scratch import Scratch
from attendant.service.store.store import Store
from attendant.service.tasks.graphs.loader import LoadedGraph
from attendant.service.tasks.graphs.requests import InlineGraph

MAX_NEIGHBORHOOD = 10_000
EDGES_PER_NODE = 10

router = APIRouter(prefix="/v1/graphs", tags=["Graphs"])


@router.post("", status_code=201, responses=FAULTS, openapi_extra=graph_body(schemas.StoreRequest))
async def store_graph(request: Request, response: Response) -> schemas.GraphInfo:
    """Keep a graph, to fit models on it and to query it by its id."""
    graphs = services_of(request).graphs
    async with read_graph_form(request, schemas.StoreRequest) as (body, upload, scratch):
        inline = body if body.model_fields_set - {"expires_in"} else None
        loaded = await graphs.loader.load(graphs.store, inline, upload)
        record = await asyncio.to_thread(_store, graphs.store, loaded, scratch, body.expires())
    # Opening verifies every file, which the first query or append would otherwise wait for.
    await asyncio.to_thread(graphs.loader.stored.open, graphs.store, record.id)
    response.headers["Location"] = f"/v1/graphs/{record.id}"
    return _info(record, None)


@router.post(
    "/{graph}/append",
    responses=FAULTS | documented(errors.ConflictError),
    openapi_extra=graph_body(InlineGraph),
)
async def append_to_graph(graph: str, request: Request) -> schemas.GraphInfo:
    """Add nodes and edges to a stored graph: all of them, or after an error none."""
    graphs = services_of(request).graphs
    async with read_graph_form(request, InlineGraph) as (body, upload, _):
        inline = body if body.model_fields_set else None
        last, warnings = await graphs.loader.append(graphs.store, graph, inline, upload)
    record = await asyncio.to_thread(graphs.store.graph, graph)
    return _info(record, last).model_copy(update={"warnings": list(warnings)})


@router.get("", responses=documented(errors.InvalidRequestError))
def list_graphs(
    request: Request,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    after: Annotated[str, Query(description="The last id of the page before.")] = "",
) -> schemas.GraphList:
    """The stored graphs, oldest first."""
    page = schemas.GraphList(data=[], has_more=False, damaged=[])
    store = services_of(request).store
    for record in store.graphs(after):
        if len(page.data) == limit:
            page.has_more = True
            break
        if isinstance(record, str):
            page.damaged.append(record)
            continue
        try:
            page.data.append(_info(record, store.last_append(record.id)))
        except errors.DamagedError:
            page.damaged.append(record.id)
    return page


@router.get("/{graph}", responses=documented(errors.NotFoundError))
def get_graph(graph: str, request: Request) -> schemas.GraphInfo:
    """A stored graph's sizes and columns."""
    store = services_of(request).store
    return _info(store.graph(graph), store.last_append(graph))


@router.get("/{graph}/neighborhood", responses=FAULTS)
def get_neighborhood(
    graph: str,
    request: Request,
    node: Annotated[str | None, Query(description="By default the best connected.")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_NEIGHBORHOOD)] = 500,
    all_neighbors: Annotated[bool, Query(description="Raise `limit` to fit `node`'s own.")] = False,
) -> schemas.Neighborhood:
    """The nodes nearest to one, and the edges between them. Without `node`, all if they fit."""
    graphs, warnings = services_of(request).graphs, Warnings()
    stored = graphs.loader.stored.open(graphs.store, graph)
    whole = stored.graph
    centre = None if node is None else int(whole.find([node], "node")[0])
    if all_neighbors and centre is not None:
        if (wanted := 1 + whole.edges_to(np.array([centre]), "both").nnz) > MAX_NEIGHBORHOOD:
            fault = (
                f"only {MAX_NEIGHBORHOOD - 1:,} of the node's {wanted - 1:,} neighbours are given"
            )
            warnings.add("nodes_left_out", fault)
        limit = min(max(limit, wanted), MAX_NEIGHBORHOOD)
    nodes = nearest_nodes(whole, centre, limit)
    ids, ends = whole.ids(nodes).to_pylist(), edges_among(whole, nodes)
    if len(ends) > (most := EDGES_PER_NODE * limit):
        warnings.add("edges_left_out", f"only {most:,} of the {len(ends):,} edges there are given")
    edges = [(ids[source], ids[target]) for source, target in ends[:most].tolist()]
    names = node_names(whole, stored.record.columns, nodes)
    return schemas.Neighborhood(nodes=ids, names=names, edges=edges, warnings=warnings)


@router.get("/{graph}/nodes", responses=FAULTS)
def find_nodes(
    graph: str,
    request: Request,
    search: Annotated[str, Query(min_length=1, max_length=1000, examples=["a"])],
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
) -> schemas.FoundNodes:
    """The nodes whose id or name has `search` in it, in any letter case."""
    graphs = services_of(request).graphs
    stored = graphs.loader.stored.open(graphs.store, graph)
    whole, columns = stored.graph, stored.record.columns
    found = search_nodes(whole, columns, search)
    nodes = found[:limit]
    rows = zip(whole.ids(nodes).to_pylist(), node_names(whole, columns, nodes), strict=True)
    data = [schemas.FoundNode(id=node, name=name) for node, name in rows]
    return schemas.FoundNodes(data=data, count=len(found))


@router.delete("/{graph}", responses=documented(errors.NotFoundError))
def delete_graph(graph: str, request: Request) -> Deleted:
    """Delete a graph. Models that were fitted on it stay."""
    graphs = services_of(request).graphs
    graphs.store.delete_graph(graph)
    graphs.loader.stored.close(graphs.store, graph)
    return Deleted(id=graph)


def _store(store: Store, loaded: LoadedGraph, scratch: Scratch, expires: int | None) -> GraphRecord:
    graph = loaded.graph.base
    record = GraphRecord(
        tenant=store.tenant,
        id=new_id("graph"),
        node_count=len(graph.nodes),
        edge_count=graph.edge_count,
        directed=graph.directed,
        graph_column=graph.graph_column,
        columns=graph.nodes.columns,
        warnings=loaded.warnings,
        expires=expires,
        graph_schema=graph.schema,
        edge_columns=[column for table in graph.edge_tables for column in table.columns],
    )
    store.add_graph(record, loaded.save(scratch.path))
    return record


def _info(record: GraphRecord, last: AppendRecord | None) -> schemas.GraphInfo:
    counts = (last or record).model_dump(include={"node_count", "edge_count"})
    return schemas.GraphInfo.model_validate(dict(record) | dict(record.graph_schema) | counts)
