"""The routes that run a graph model."""

from fastapi import APIRouter, Request, Response

from attendant.service.api.errors import FAULTS
from attendant.service.api.graphs import schemas
from attendant.service.api.graphs.forwarding import forward, question_of
from attendant.service.api.graphs.openapi import OR_CSV, body_of
from attendant.service.api.graphs.questions import Asking, answer
from attendant.service.api.graphs.receive import receive
from attendant.service.api.state import deadline_of, services_of

router = APIRouter(prefix="/v1/graphs", tags=["Graphs"])


@router.post(
    "/classify-nodes",
    response_model=schemas.ClassifyNodesResponse,
    responses=OR_CSV | FAULTS,
    openapi_extra=body_of(schemas.ClassifyNodesRequest),
)
async def classify_nodes(request: Request) -> Response:
    """Classify a graph's nodes. For `node_ids`, only their neighbourhood is computed."""
    return await _infer(request, schemas.ClassifyNodesRequest)


@router.post(
    "/predict-links",
    response_model=schemas.PredictLinksResponse,
    responses=FAULTS,
    openapi_extra=body_of(schemas.PredictLinksRequest),
)
async def predict_links(request: Request) -> Response:
    """Score pairs of nodes, or find the likeliest links that some nodes do not have yet."""
    return await _infer(request, schemas.PredictLinksRequest)


@router.post(
    "/classify",
    response_model=schemas.ClassifyGraphsResponse,
    responses=OR_CSV | FAULTS,
    openapi_extra=body_of(schemas.ClassifyGraphsRequest),
)
async def classify_graphs(request: Request) -> Response:
    """Classify whole graphs. One upload holds many if it has a `graph_column`."""
    return await _infer(request, schemas.ClassifyGraphsRequest)


async def _infer(request: Request, schema: type[Asking]) -> Response:
    services = services_of(request)
    async with receive(request, schema) as received:
        if not (remote := services.graphs.remotes.get(received.body.model)):
            return await answer(services, received)
        question = await question_of(received, deadline_of(request))
    # It has left this replica's queue, where its wait would hold up the other models.
    return await forward(remote, question, services.graphs.store)
