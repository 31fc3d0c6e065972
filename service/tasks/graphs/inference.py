"""The inference tasks of a GCN: predicting nodes, links and graphs, and embedding nodes.

Each loads the request's graph, prepares the model's input, runs it, and applies the task's head.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from attendant.core.errors import GraphError, InvalidRequestError, TooLargeError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, Cells, Floats, Indices
from attendant.graphs.assemble import addition_options, assemble_addition
from attendant.graphs.graph import Graph
from attendant.graphs.known_labels import known_labels, label_rows
from attendant.graphs.options import GraphOptions
from attendant.graphs.overlay import Overlay
from attendant.graphs.readers.molecules import molecules_of
from attendant.graphs.readers.node_link import node_link_tables
from attendant.graphs.temporal import causal_view
from attendant.runtime.gcn.runner import GcnOutput
from attendant.runtime.gcn.subgraph import mean_pool_matrix
from attendant.service.tasks.graphs.explain import explain
from attendant.service.tasks.graphs.links import (
    ScoredLink,
    find_pairs,
    given_type,
    scored_links,
    top_new_links,
)
from attendant.service.tasks.graphs.loader import GraphUpload, StagedGraph
from attendant.service.tasks.graphs.models import GraphModel
from attendant.service.tasks.graphs.predictions import Predictions
from attendant.service.tasks.graphs.requests import (
    ClassifyGraphsRequest,
    ClassifyNodesRequest,
    EmbedNodesRequest,
    GraphAddition,
    GraphRequest,
    InlineGraph,
    PredictLinksRequest,
)
from attendant.service.tasks.graphs.service import GraphService

CONCURRENT_GRAPHS = 16
FEW_TARGETS = 1000
"""For more, if they are most of the graph, running all nodes is faster than finding a subgraph."""


@dataclass(frozen=True)
class GraphResult:
    model: GraphModel
    predictions: Predictions | list[ScoredLink]
    warnings: Warnings
    output: str
    """The format that the request asked for."""


async def predict(
    service: GraphService,
    model: GraphModel,
    request: GraphRequest,
    upload: GraphUpload | StagedGraph | None,
) -> GraphResult:
    inference = _Inference(service, model, upload, warnings := Warnings())
    match request:
        case ClassifyNodesRequest(output=output):
            return GraphResult(model, await inference.classify_nodes(request), warnings, output)
        case EmbedNodesRequest(output=output):
            return GraphResult(model, await inference.embed_nodes(request), warnings, output)
        case PredictLinksRequest():
            return GraphResult(model, await inference.predict_links(request), warnings, "json")
        case ClassifyGraphsRequest(output=output):
            return GraphResult(model, await inference.classify_graphs(request), warnings, output)


@dataclass(frozen=True)
class _Inference:
    """The state of one request, which its steps share."""

    service: GraphService
    model: GraphModel
    upload: GraphUpload | StagedGraph | None
    warnings: Warnings

    async def classify_nodes(self, request: ClassifyNodesRequest) -> Predictions:
        model, card, warnings = self.model, self.model.metadata, self.warnings
        graph = await self._load_with(request.graph, request.add)
        targets = await asyncio.to_thread(_find_nodes, graph, request.node_ids, card.node_type)
        if request.explain and len(graph if targets is None else targets) > (
            most := self.service.max_explained_nodes
        ):
            raise TooLargeError(
                f"explain takes at most {most} nodes; name them in node_ids", param="explain"
            )
        output = await self._run(graph, targets, request.embeddings)
        explanations = None
        if request.explain:
            run_large = self.service.executor.run_large
            explanations = [
                await run_large(partial(explain, model, graph, node, warnings))
                for node in (range(len(graph)) if targets is None else targets.tolist())
            ]

        def finish() -> Predictions:
            known = None
            if request.label is not None:
                rows = label_rows(graph, targets, request.label)
                known = known_labels(rows, card.classes, card.label_type == "list", warnings)
            return Predictions(
                "node",
                *graph.names(targets),
                card,
                model.runner.node_logits(output.states),
                request.logits,
                known,
                output.embeddings if request.embeddings else None,
                explanations,
            )

        return await asyncio.to_thread(finish)

    async def embed_nodes(self, request: EmbedNodesRequest) -> Predictions:
        graph, card = await self._load_with(request.graph, request.add), self.model.metadata
        targets = await asyncio.to_thread(_find_nodes, graph, request.node_ids, request.node_type)
        vectors = (await self._run(graph, targets, embeddings=True)).embeddings
        assert vectors is not None

        def finish() -> Predictions:
            if not vectors.any(axis=1).all():
                fault = "a node that has no edges or features that the model knows gets only zeros"
                self.warnings.add("zero_embeddings", fault)
            lengths = np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
            return Predictions(
                "node", *graph.names(targets), card, None, embeddings=vectors / lengths
            )

        return await asyncio.to_thread(finish)

    async def predict_links(self, request: PredictLinksRequest) -> list[ScoredLink]:
        graph, runner = await self._load_with(request.graph, request.add), self.model.runner
        if request.node_ids is not None:
            sources = await asyncio.to_thread(
                _find_nodes, graph, request.node_ids, request.node_type
            )
            assert sources is not None
            states = (await self._run(graph)).states
            return await self.service.executor.run_large(
                partial(top_new_links, runner, graph, states, sources, request, self.warnings)
            )
        pairs = await asyncio.to_thread(find_pairs, graph, request)
        states = (await self._run(graph, pairs.T.ravel())).states
        logits = await asyncio.to_thread(runner.link_logits, *np.split(states, 2))
        return await asyncio.to_thread(scored_links, graph, pairs, logits)

    async def classify_graphs(self, request: ClassifyGraphsRequest) -> Predictions:
        if sum(each is not None for each in (request.graph, request.graphs, request.smiles)) > 1:
            raise InvalidRequestError("give one of graph, graphs and smiles", param="graphs")
        graphs: Sequence[str | InlineGraph | None] = request.graphs or [request.graph]

        async def classify(position: int) -> tuple[Cells, Floats]:
            name = f"graphs[{position}]" if request.graphs else "the graph"
            if request.smiles and self.upload is None:
                limits = self.service.loader.limits
                graph = Overlay(await asyncio.to_thread(molecules_of, request.smiles, limits))
            else:
                graph = await self._load(graphs[position], name)
            states = (await self._run(graph)).states
            return await asyncio.to_thread(
                _graph_logits, self.model, graph.base, states, str(position)
            )

        parts: list[tuple[Cells, Floats]] = []
        for start in range(0, len(graphs), CONCURRENT_GRAPHS):
            window = range(start, min(start + CONCURRENT_GRAPHS, len(graphs)))
            for part in await asyncio.gather(*map(classify, window), return_exceptions=True):
                if isinstance(part, BaseException):
                    raise part
                parts.append(part)
        names, logits = zip(*parts, strict=True)
        card = self.model.metadata
        return Predictions("graph", pa.concat_arrays(names), None, card, np.concatenate(logits))

    async def _load(self, given: str | InlineGraph | None, name: str = "the graph") -> Overlay:
        service, reading = self.service, self.model.metadata.reading
        loaded = await service.loader.load(service.store, given, self.upload, reading, name)
        for warning in loaded.warnings:
            self.warnings.add(warning.code, warning.message)
        return loaded.graph

    async def _load_with(
        self, given: str | InlineGraph | None, add: GraphAddition | None
    ) -> Overlay:
        """Load the graph with `add`. A model fitted by time sees only each node's past."""
        graph, order = await self._load(given), self.model.metadata.time_order
        if add is not None:
            graph = await asyncio.to_thread(self._add_to, graph, add)
        return graph if order is None else await asyncio.to_thread(causal_view, graph, order)

    def _add_to(self, graph: Overlay, add: GraphAddition) -> Overlay:
        limits = self.service.loader.limits
        options = addition_options(graph.base, GraphOptions(), self.model.metadata.reading)
        tables = node_link_tables(add.nodes, add.edges, None, "add", options, limits)
        try:
            return graph.plus(assemble_addition(graph, tables, options, limits, self.warnings))
        except GraphError as error:
            error.param = f"add.{error.param}" if error.param in ("nodes", "edges") else "add"
            raise

    async def _run(
        self, graph: Overlay, targets: Indices | None = None, embeddings: bool = False
    ) -> GcnOutput:
        """Run the GCN's layers. The output has a row for each target, in the order given."""
        is_most = targets is not None and len(targets) > max(len(graph) // 2, FEW_TARGETS)
        within = None if is_most else targets
        gcn_input = await asyncio.to_thread(self.model.prepare, graph, within, self.warnings)
        output = await self.service.executor.run(self.model, gcn_input, embeddings)
        if targets is None:
            return output
        return output.take(targets if is_most else np.unique(targets, return_inverse=True)[1])


def _find_nodes(graph: Overlay, ids: Sequence[str] | None, node_type: str | None) -> Indices | None:
    """Find the nodes that a request names, or all of the type. None stands for every node."""
    types = given_type(graph, node_type, "node_type")
    if ids is None:
        return np.flatnonzero(graph.of_type(types[0])) if types else None
    found = graph.find(ids, "node_ids", types)
    if (
        types
        and (own := graph.names(found)[1])
        and (others := set(own.unique().to_pylist()) - {*types})
    ):
        fault = f"node_ids should be of the type {quote(types[0])}, and not {quote(min(others))}"
        raise GraphError(fault, param="node_ids", code="missing_node")
    return found


def _graph_logits(
    model: GraphModel, graph: Graph, states: Floats, name: str
) -> tuple[Cells, Floats]:
    """Return the names and logits of the graphs in a graph column, or else of the one graph."""
    names, graph_of_node = pa.array([name], TEXT), np.zeros(len(states), int)
    if graph.graph_column:
        names, graph_of_node = graph.graph_membership()
    return names, model.runner.graph_logits(states, mean_pool_matrix(graph_of_node, len(names)))
