"""The routes that run a graph model: in this replica, or forwarded to the model's deployment."""

import asyncio
import pickle
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from attendant.core.errors import UnavailableError
from attendant.service.api.errors import FAULTS
from attendant.service.api.graphs import schemas
from attendant.service.api.graphs.forms import graph_body, read_graph_form
from attendant.service.api.graphs.responses import OR_CSV, inference_response
from attendant.service.api.models import find_graph_model
from attendant.service.api.state import Services, deadline_of, services_of
from attendant.service.store.store import Store
from attendant.service.tasks.graphs import requests
from attendant.service.tasks.graphs.inference import predict
from attendant.service.tasks.graphs.loader import GraphUpload, StagedGraph
from attendant.service.tasks.graphs.requests import GraphRequest
from attendant.service.tasks.graphs.service import GraphService
from attendant.service.tasks.model import Host, TaskRequest

router = APIRouter(prefix="/v1/graphs", tags=["Graphs"])


@router.post(
    "/classify-nodes",
    response_model=schemas.ClassifyNodesResponse,
    responses=OR_CSV | FAULTS,
    openapi_extra=graph_body(requests.ClassifyNodesRequest),
)
async def classify_nodes(request: Request) -> Response:
    """Predict nodes' labels. For `node_ids`, only their neighbourhood is computed."""
    return await _infer(request, requests.ClassifyNodesRequest)


@router.post(
    "/embed",
    response_model=schemas.EmbedNodesResponse,
    responses=OR_CSV | FAULTS,
    openapi_extra=graph_body(requests.EmbedNodesRequest),
)
async def embed_nodes(request: Request) -> Response:
    """Embed a graph's nodes as vectors of length 1, with an embedding, link or node model."""
    return await _infer(request, requests.EmbedNodesRequest)


@router.post(
    "/predict-links",
    response_model=schemas.PredictLinksResponse,
    responses=FAULTS,
    openapi_extra=graph_body(requests.PredictLinksRequest),
)
async def predict_links(request: Request) -> Response:
    """Score pairs of nodes, or find the likeliest links that some nodes do not have yet."""
    return await _infer(request, requests.PredictLinksRequest)


@router.post(
    "/classify",
    response_model=schemas.ClassifyGraphsResponse,
    responses=OR_CSV | FAULTS,
    openapi_extra=graph_body(requests.ClassifyGraphsRequest),
)
async def classify_graphs(request: Request) -> Response:
    """Classify whole graphs. One upload holds many if it has a `graph_column`."""
    return await _infer(request, requests.ClassifyGraphsRequest)


async def _infer(request: Request, schema: type[requests.GraphRequest]) -> Response:
    services = services_of(request)
    async with read_graph_form(request, schema) as (body, upload, _):
        if not (remote := services.graphs.remotes.get(body.model)):
            model = await asyncio.to_thread(find_graph_model, services, body.model, body.tasks)
            return await inference_response(await predict(services.graphs, model, body, upload))
        forwarded = await pack_request(services.graphs, body, upload, deadline_of(request))
    # It waits outside this replica's queue, so as not to hold up the other models.
    return await forward(remote, forwarded, services.store)


@dataclass(frozen=True)
class ForwardedRequest(TaskRequest[Any]):
    """A graph request on its way to the model's deployment."""

    tenant: str
    body: bytes
    """The fields, pickled in a thread. Ray would pickle a large graph on the event loop."""
    upload: StagedGraph | None


@dataclass(frozen=True)
class _ResponseStart:
    headers: dict[str, str]
    body: bytes | None
    """The whole body, or None if it follows in chunks."""


class _Frames(BytesIO):
    """A buffer with Python methods, so that pickle releases the GIL at each 64 KiB frame."""

    def write(self, frame: Any, /) -> int:
        return super().write(frame)

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size)


async def pack_request(
    graphs: GraphService, body: GraphRequest, upload: GraphUpload | None, deadline: float
) -> ForwardedRequest:
    """Make a request fit to send: parse and stage its upload, and pickle its fields."""
    staged = None
    if upload is not None:
        loaded = await graphs.loader.parse(upload, graphs.manifests[body.model].card.reading)
        staged = await asyncio.to_thread(loaded.stage, graphs.store, upload.scratch)
    await asyncio.to_thread(pickle.dump, body, frames := _Frames())
    tenant = graphs.store.tenant
    return ForwardedRequest(tenant, frames.getvalue(), staged, deadline=deadline, streamed=True)


async def forward(remote: Host, forwarded: ForwardedRequest, store: Store) -> Response:
    parts = remote.run(forwarded)
    try:
        start: _ResponseStart = await anext(parts)
    finally:
        if forwarded.upload:
            await asyncio.to_thread(store.delete_blob, forwarded.upload.blob)
    if start.body is None:
        return StreamingResponse(parts, headers=start.headers)
    with suppress(UnavailableError):  # The answer is whole, whatever becomes of its replica.
        await anext(parts, None)
    return Response(start.body, headers=start.headers)


async def answer_forwarded(
    services: Services, forwarded: ForwardedRequest
) -> AsyncGenerator[_ResponseStart | bytes]:
    """Answer a forwarded request, in a replica of the model's deployment."""
    services = services.of(forwarded.tenant)
    with services.graphs.queue.slot():
        body = await asyncio.to_thread(pickle.load, _Frames(forwarded.body))
        model = await asyncio.to_thread(find_graph_model, services, body.model, body.tasks)
        result = await predict(services.graphs, model, body, forwarded.upload)
        response = await inference_response(result)
    if not isinstance(response, StreamingResponse):
        yield _ResponseStart(dict(response.headers), bytes(response.body))
        return
    yield _ResponseStart(dict(response.headers), None)
    async for chunk in response.body_iterator:
        assert isinstance(chunk, bytes)
        yield chunk
