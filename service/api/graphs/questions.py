"""Answer what the inference routes ask, with a model that runs in this process."""

import asyncio
from dataclasses import replace
from functools import partial

from fastapi import Response
from pydantic_core import to_json

from attendant.core.errors import InvalidRequestError, TooLargeError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.graph import Graph
from attendant.graphs.known_labels import known_classes
from attendant.graphs.options import EdgeReading, GraphOptions, SizeLimits
from attendant.graphs.overlay import Overlay, make_overlay
from attendant.graphs.readers.node_link import node_link_tables
from attendant.runtime.gcn.config import Task
from attendant.service.api.graphs import schemas
from attendant.service.api.graphs.answers import predicted, with_field
from attendant.service.api.graphs.receive import Received
from attendant.service.api.models import no_such_model
from attendant.service.api.state import Services
from attendant.service.tasks.graphs.intake import Taken
from attendant.service.tasks.graphs.model import GraphModel
from attendant.service.tasks.graphs.predict import Extras

ROUTES: dict[Task, str] = {"node": "classify-nodes", "link": "predict-links", "graph": "classify"}

Asking = schemas.ClassifyNodesRequest | schemas.PredictLinksRequest | schemas.ClassifyGraphsRequest


async def answer(services: Services, received: Received[Asking]) -> Response:
    match body := received.body:
        case schemas.ClassifyNodesRequest():
            return await _nodes(services, received, body)
        case schemas.PredictLinksRequest():
            return await _links(services, received, body)
        case schemas.ClassifyGraphsRequest():
            return await _graphs(services, received, body)


async def _nodes(
    services: Services, received: Received[Asking], body: schemas.ClassifyNodesRequest
) -> Response:
    model = await asyncio.to_thread(_model, services, body.model, "node")
    reading = model.card.edge_reading
    taken = await received.graph(body.graph, reading=reading)
    graph = Overlay(taken.graph)
    if body.add is not None:
        limits = services.graphs.intake.limits
        graph = await asyncio.to_thread(_laid_over, taken, body.add, limits, reading)
    most = services.limits.explained_nodes
    if body.explain and len(body.node_ids or graph) > most:
        raise TooLargeError(
            f"explain takes at most {most} nodes; name them in node_ids", param="explain"
        )
    extras = Extras(body.logits, body.embeddings, body.explain)
    predictions = await services.graphs.predictor.nodes(
        model, graph, body.node_ids, extras, taken.warnings
    )
    if body.label is not None:
        known = await asyncio.to_thread(
            known_classes, graph, body.node_ids, body.label, model.card.classes, taken.warnings
        )
        predictions = replace(predictions, known=known)
    return await predicted(_opening(model, taken.warnings), predictions, body.output)


async def _links(
    services: Services, received: Received[Asking], body: schemas.PredictLinksRequest
) -> Response:
    predictor = services.graphs.predictor
    model = await asyncio.to_thread(_model, services, body.model, "link")
    taken = await received.graph(body.graph, reading=model.card.edge_reading)
    graph, warnings = Overlay(taken.graph), taken.warnings
    if body.node_ids is not None:
        links = await predictor.new_links(model, graph, body.node_ids, body.top_k, warnings)
    else:
        links = await predictor.pairs(model, graph, body.pairs or (), warnings)
    pieces = with_field(_opening(model, warnings), "links", [to_json(links)])
    return Response(b"".join(pieces), media_type="application/json")


async def _graphs(
    services: Services, received: Received[Asking], body: schemas.ClassifyGraphsRequest
) -> Response:
    model, warnings = await asyncio.to_thread(_model, services, body.model, "graph"), Warnings()
    if body.graphs is not None and body.graph is not None:
        raise InvalidRequestError("give either graph or graphs", param="graphs")

    async def load(given: str | schemas.InlineGraph | None, name: str) -> Graph:
        taken = await received.graph(given, name, model.card.edge_reading)
        for warning in taken.warnings:
            warnings.add(warning.code, warning.message)
        return taken.graph

    loaders = [
        partial(load, given, f"graphs[{index}]") for index, given in enumerate(body.graphs or ())
    ]
    predictions = await services.graphs.predictor.graphs(
        model, loaders or [partial(load, body.graph, "the graph")], warnings
    )
    return await predicted(_opening(model, warnings), predictions, body.output)


def _model(services: Services, name: str, task: Task) -> GraphModel:
    if name in services.registry.models:
        raise InvalidRequestError(f"{name} is not a graph model", param="model", code="wrong_task")
    if (model := services.graphs.shelf.model(name)) is None:
        raise no_such_model(services, name)
    if (actual := model.card.config.task) != task:
        raise InvalidRequestError(
            f"the model {quote(name)} answers at /v1/graphs/{ROUTES[actual]}",
            param="model",
            code="wrong_task",
        )
    return model


def _laid_over(
    taken: Taken, add: schemas.Addition, limits: SizeLimits, reading: EdgeReading | None
) -> Overlay:
    tables = node_link_tables(add.nodes, add.edges, None, "add", GraphOptions(), limits)
    return make_overlay(taken.graph, tables, taken.warnings, reading)


def _opening(model: GraphModel, warnings: Warnings) -> schemas.Answered:
    return schemas.Answered(model=model.name, model_version=model.version, warnings=warnings)
