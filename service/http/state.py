"""What every route can reach."""

from dataclasses import dataclass, field

from fastapi import Request

from attendant.service.bundles import Bundles
from attendant.service.catalog import Catalog
from attendant.service.config import Config, Limits
from attendant.service.cores import usable_cores
from attendant.service.engine.gate import Gate
from attendant.service.graphs.service import GraphService
from attendant.service.graphs.workers import Workers
from attendant.service.http.errors import job_fault
from attendant.service.http.traffic import Traffic
from attendant.service.metrics import Metrics


@dataclass(frozen=True)
class Services:
    catalog: Catalog
    graphs: GraphService
    limits: Limits
    metrics: Metrics
    traffic: Traffic = field(default_factory=Traffic)


def make_services(config: Config, bundles: Bundles, workers: Workers) -> Services:
    gate, metrics = Gate(usable_cores()), Metrics()
    graphs = GraphService(config, bundles.graph, gate, workers, metrics, job_fault)
    return Services(Catalog(config, bundles.text, gate, metrics), graphs, config.limits, metrics)


def services_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


def deadline_of(request: Request) -> float:
    """Set by `Envelope`, on the clock of `time.monotonic`."""
    deadline: float = request.scope["attendant.deadline"]
    return deadline
