"""What every route can reach."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from fastapi import Request

from attendant.core.concurrency import ConcurrencyLimit
from attendant.core.metrics import Metrics
from attendant.core.system import usable_cores
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.gcn.bundle import GraphBundle
from attendant.service.api.access import Access
from attendant.service.api.errors import job_fault
from attendant.service.api.traffic import Traffic
from attendant.service.config.keys import Keys
from attendant.service.config.schema import Config, Limits
from attendant.service.tasks.encoders.images import ImageReader
from attendant.service.tasks.graphs.service import GraphService
from attendant.service.tasks.graphs.workers import Workers
from attendant.service.tasks.model import Host
from attendant.service.tasks.registry import Bundles, ModelRegistry

DEADLINE = "attendant.deadline"
TENANT = "attendant.tenant"
FILES = "the queue of files"
UNCHECKED_SLOT_BYTES = 2**16


@dataclass(frozen=True)
class Services:
    registry: ModelRegistry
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
    images: ImageReader = field(default_factory=lambda: ImageReader(Limits(), CoreLimiter(1)))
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
    remotes: Mapping[str, Host] | None = None,
    metrics: Metrics | None = None,
) -> Services:
    """Loads every model but the `remotes`. By default the keys are the environment's."""
    core_limiter, metrics = (
        CoreLimiter(config.deployment.cores or usable_cores()),
        metrics or Metrics(),
    )
    return Services(
        ModelRegistry(config, bundles, core_limiter, metrics, remotes or {}),
        GraphService(
            config, bundles.of_kind(GraphBundle), core_limiter, workers, metrics, job_fault, remotes
        ),
        config.limits,
        metrics,
        access=Access(keys or Keys.from_environment(), config.limits.requests_per_minute),
        cors_origins=config.cors_origins,
        allowed_hosts=[*config.allowed_hosts, config.host.lower()],
        files=ConcurrencyLimit(config.limits.queue_files, FILES),
        unchecked=_unchecked(config.limits),
        images=ImageReader(config.limits, core_limiter),
        encoder_files={
            name: bundles.blobs.get(name, bundle.folder)
            for name, bundle in bundles.of_kind(EncoderBundle).items()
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
