"""Health and metrics."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from attendant.service.errors import UnavailableError
from attendant.service.http.errors import documented
from attendant.service.http.state import services_of

router = APIRouter(tags=["Operation"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/health/live")
async def live() -> Health:
    """The replica answers."""
    return Health()


@router.get("/health/ready", responses=documented(UnavailableError))
async def ready(request: Request) -> Health:
    """The replica takes requests, and its models are loaded."""
    services_of(request).catalog.check_health()
    return Health()


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """The replica's metrics, in Prometheus's text format."""
    text = generate_latest(services_of(request).metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)
