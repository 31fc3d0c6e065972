"""The objects that a replica's routes share, and how a route gets them from its request."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from fastapi import Request

from attendant.core.concurrency import ConcurrencyLimit
from attendant.core.metrics import Metrics
from attendant.core.system import usable_cores
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundles import Bundles
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.gcn.bundle import GraphBundle
from attendant.service.api.errors import job_fault
from attendant.service.api.middleware import (
    DEADLINE,
    TENANT,
    AccessControl,
    Deadline,
    InFlightRequests,
)
from attendant.service.config.keys import Keys
from attendant.service.config.schema import Config, Limits
from attendant.service.store.glossaries import Glossaries
from attendant.service.store.store import Store, open_store
from attendant.service.store.sweeper import StoreSweeper
from attendant.service.tasks.graphs.service import GraphService
from attendant.service.tasks.jobs import JobRunner, Workers
from attendant.service.tasks.media.reader import MediaReader
from attendant.service.tasks.model import Host
from attendant.service.tasks.registry import ModelRegistry
from attendant.service.tasks.translation.memory import Memories

UNCHECKED_SLOT_BYTES = 2**16


@dataclass(frozen=True)
class Services:
    """A replica's models, limits and counters. `services_of` gives them to a route."""

    config: Config
    store: Store
    sweeper: StoreSweeper
    registry: ModelRegistry
    graphs: GraphService
    media: MediaReader
    metrics: Metrics
    access: AccessControl
    in_flight: InFlightRequests
    files: ConcurrencyLimit
    """Limits the documents that are being translated."""
    file_jobs: JobRunner
    """Runs those of them that are jobs."""
    memories: Memories
    unchecked: ConcurrencyLimit
    """Limits the bytes read from bodies whose API key is still to come, in slots of 64 KiB."""
    encoder_files: Mapping[str, Path | str]
    """Where a fit's worker finds each encoder's bundle: in a folder, or as a blob of the store."""
    characters: Counter[str]
    """How many each tenant has sent to DeepL's routes, which report that as its usage."""

    @property
    def limits(self) -> Limits:
        return self.config.limits

    @property
    def glossaries(self) -> Glossaries:
        return Glossaries(self.store, self.limits.glossary_bytes)

    async def interrupt_jobs(self) -> None:
        await asyncio.gather(self.graphs.jobs.interrupt(), self.file_jobs.interrupt())

    def of(self, tenant: str) -> "Services":
        """A view of these services that has only what one tenant has stored."""
        if tenant == self.store.tenant:
            return self
        self.sweeper.tenants.add(tenant)
        store = replace(self.store, tenant=tenant)
        return replace(self, store=store, graphs=self.graphs.over(store))


def make_services(
    config: Config,
    bundles: Bundles,
    workers: Workers,
    *,
    keys: Keys | None = None,
    remotes: Mapping[str, Host] | None = None,
    metrics: Metrics | None = None,
) -> Services:
    """Load every model but the `remotes`. By default the keys are the environment's."""
    limits, metrics = config.limits, metrics or Metrics()
    core_limiter = CoreLimiter(config.deployment.cores or usable_cores())
    unchecked_slots = 2 * max(limits.document_bytes, limits.body_bytes) // UNCHECKED_SLOT_BYTES
    store = open_store(config)
    return Services(
        config,
        store,
        StoreSweeper(store),
        ModelRegistry(config, bundles, core_limiter, metrics, remotes or {}),
        GraphService(
            config,
            store,
            bundles.of_kind(GraphBundle),
            core_limiter,
            workers,
            metrics,
            job_fault,
            remotes,
        ),
        MediaReader(limits, core_limiter),
        metrics,
        AccessControl(keys or Keys.from_environment(), limits.requests_per_minute),
        InFlightRequests(),
        files=ConcurrencyLimit(limits.queue_files, "the queue of files"),
        file_jobs=JobRunner(
            ConcurrencyLimit(limits.queue_files, "the queue of file jobs"),
            limits.running_jobs,
            job_fault,
        ),
        memories=Memories(limits.translation_memory_bytes),
        unchecked=ConcurrencyLimit(unchecked_slots, "the queue of bodies without a key"),
        encoder_files={
            name: bundles.blobs.get(name, bundle.folder)
            for name, bundle in bundles.of_kind(EncoderBundle).items()
        },
        characters=Counter(),
    )


def services_of(request: Request) -> Services:
    """The services as the request's tenant sees them."""
    services: Services = request.app.state.services
    return services.of(tenant_of(request))


def limits_of(request: Request) -> Limits:
    limits: Limits = request.app.state.services.limits
    return limits


def tenant_of(request: Request) -> str:
    tenant: str = request.scope[TENANT]
    return tenant


def deadline_of(request: Request) -> float:
    """When the request times out, on the clock of `time.monotonic`."""
    deadline: Deadline = request.scope[DEADLINE]
    return deadline.at


def restart_deadline(request: Request) -> None:
    """For work of any length, which has only to keep making progress."""
    request.scope[DEADLINE].restart()
