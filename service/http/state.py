"""What every route can reach."""

from dataclasses import dataclass, field

from fastapi import Request

from attendant.service.catalog import Catalog
from attendant.service.config import Limits
from attendant.service.http.traffic import Traffic
from attendant.service.metrics import Metrics


@dataclass(frozen=True)
class Services:
    catalog: Catalog
    limits: Limits
    metrics: Metrics
    traffic: Traffic = field(default_factory=Traffic)


def services_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


def deadline_of(request: Request) -> float:
    """Set by `Envelope`, on the clock of `time.monotonic`."""
    deadline: float = request.scope["attendant.deadline"]
    return deadline
