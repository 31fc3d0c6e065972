"""The routes that run a graph model."""

import asyncio

from fastapi import APIRouter, Request, Response

from attendant.service.api.errors import FAULTS
from attendant.service.api.graphs import schemas
from attendant.service.api.graphs.forms import graph_body, read_graph_form
from attendant.service.api.graphs.forwarding import forward, pack_request
from attendant.service.api.graphs.responses import OR_CSV, inference_response
from attendant.service.api.models import find_graph_model
from attendant.service.api.state import deadline_of, services_of
from attendant.service.tasks.graphs import requests
from attendant.service.tasks.graphs.inference import predict

router = APIRouter(prefix="/v1/graphs", tags=["Graphs"])


@router.post(
    "/classify-nodes",
    response_model=schemas.ClassifyNodesResponse,
    responses=OR_CSV | FAULTS,
    openapi_extra=graph_body(requests.ClassifyNodesRequest),
)
async def classify_nodes(request: Request) -> Response:
    """Classify a graph's nodes. For `node_ids`, only their neighbourhood is computed."""
    return await _infer(request, requests.ClassifyNodesRequest)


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
            model = await asyncio.to_thread(find_graph_model, services, body.model, body.task)
            return await inference_response(await predict(services.graphs, model, body, upload))
        forwarded = await pack_request(services.graphs, body, upload, deadline_of(request))
    # It waits outside this replica's queue, so as not to hold up the other models.
    return await forward(remote, forwarded, services.graphs.store)
