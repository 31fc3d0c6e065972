"""The routes for health checks and metrics."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from attendant.core.errors import UnauthorizedError, UnavailableError
from attendant.service.api.errors import documented
from attendant.service.api.state import services_of

router = APIRouter(tags=["Operation"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/health/live")
async def live() -> Health:
    """The replica answers."""
    return Health()


@router.get("/health", responses=documented(UnavailableError), tags=["LibreTranslate"])
@router.get("/health/ready", responses=documented(UnavailableError))
async def ready(request: Request) -> Health:
    """The replica takes requests, and its models are loaded."""
    services_of(request).registry.check_health()
    return Health()


@router.get(
    "/metrics",
    response_model=str,
    responses={
        200: {"content": {"text/plain": {}}},
        **documented(UnauthorizedError, UnavailableError),
    },
)
async def metrics(request: Request) -> Response:
    """The metrics, summed over all replicas, in Prometheus's text format."""
    text = await services_of(request).metrics.exposition()
    return Response(text, media_type=CONTENT_TYPE_LATEST)
