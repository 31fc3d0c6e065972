"""What every route can reach."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from fastapi import Request

from attendant.service.admission import ConcurrencyLimit
from attendant.service.bundles import Bundles
from attendant.service.catalog import Catalog
from attendant.service.config import Config, Limits
from attendant.service.cores import usable_cores
from attendant.service.encoding.images import ImageReader
from attendant.service.engine.gate import Gate
from attendant.service.graphs.service import GraphService
from attendant.service.graphs.workers import Workers
from attendant.service.http.access import Access
from attendant.service.http.errors import job_fault
from attendant.service.http.traffic import Traffic
from attendant.service.keys import Keys
from attendant.service.metrics import Metrics
from attendant.service.remote import Remote

DEADLINE = "attendant.deadline"
TENANT = "attendant.tenant"
FILES = "the queue of files"
UNCHECKED_SLOT_BYTES = 2**16


@dataclass(frozen=True)
class Services:
    catalog: Catalog
    graphs: GraphService
    limits: Limits
    metrics: Metrics
    traffic: Traffic = field(default_factory=Traffic)
    access: Access = field(default_factory=lambda: Access(Keys()))
    cors_origins: Collection[str] = ()
    allowed_hosts: Collection[str] = ()
    files: ConcurrencyLimit = field(
        default_factory=lambda: ConcurrencyLimit(Limits().queue_files, FILES)
    )
    unchecked: ConcurrencyLimit = field(default_factory=lambda: _unchecked(Limits()))
    """What has been read of bodies whose key is still to come."""
    images: ImageReader = field(default_factory=lambda: ImageReader(Limits(), Gate(1)))
    encoder_files: Mapping[str, Path | str] = field(default_factory=dict)
    """Where a fit's worker finds each encoder's bundle: in a folder, or as a blob of the store."""
    characters: Counter[str] = field(default_factory=Counter)
    """What each tenant has sent to DeepL's route."""

    def of(self, tenant: str) -> "Services":
        """The same, with only this tenant's graphs, jobs and fitted models in reach."""
        if tenant == self.graphs.store.tenant:
            return self
        return replace(self, graphs=self.graphs.of(tenant))


def make_services(
    config: Config,
    bundles: Bundles,
    workers: Workers,
    *,
    keys: Keys | None = None,
    remotes: Mapping[str, Remote] | None = None,
    metrics: Metrics | None = None,
) -> Services:
    """Loads every model but the `remotes`. By default the keys are the environment's."""
    gate, metrics = Gate(config.deployment.cores or usable_cores()), metrics or Metrics()
    return Services(
        Catalog(config, bundles.text, gate, metrics, remotes, bundles.encoders),
        GraphService(config, bundles.graph, gate, workers, metrics, job_fault, remotes),
        config.limits,
        metrics,
        access=Access(keys or Keys.from_environment(), config.limits.requests_per_minute),
        cors_origins=config.cors_origins,
        allowed_hosts=[*config.allowed_hosts, config.host.lower()],
        files=ConcurrencyLimit(config.limits.queue_files, FILES),
        unchecked=_unchecked(config.limits),
        images=ImageReader(config.limits, gate),
        encoder_files={
            name: bundles.blobs.get(name, bundle.folder)
            for name, bundle in bundles.encoders.items()
        },
    )


def _unchecked(limits: Limits) -> ConcurrencyLimit:
    room = 2 * max(limits.document_bytes, limits.body_bytes)
    return ConcurrencyLimit(room // UNCHECKED_SLOT_BYTES, "the room for bodies without a key")


def services_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services.of(tenant_of(request))


def limits_of(request: Request) -> Limits:
    limits: Limits = request.app.state.services.limits
    return limits


def tenant_of(request: Request) -> str:
    tenant: str = request.scope[TENANT]
    return tenant


def deadline_of(request: Request) -> float:
    """Set by `Envelope`, on the clock of `time.monotonic`."""
    deadline: float = request.scope[DEADLINE]
    return deadline
