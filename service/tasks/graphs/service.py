"""The parts of the graph service, put together for one replica."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping
from copy import copy
from dataclasses import replace
from typing import NoReturn, Self

from attendant.core.metrics import Metrics
from attendant.graphs.options import SizeLimits
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.gcn.bundle import GraphBundle
from attendant.service.config.schema import Config
from attendant.service.store.downloads import sweep_downloads
from attendant.service.store.jobs import sweep_jobs
from attendant.service.store.records import JobFault
from attendant.service.store.scratch import sweep_scratch
from attendant.service.store.store import open_store
from attendant.service.tasks.graphs.batcher import Batcher
from attendant.service.tasks.graphs.compute import Compute
from attendant.service.tasks.graphs.intake import Intake
from attendant.service.tasks.graphs.jobs import Jobs
from attendant.service.tasks.graphs.predict import Predictor
from attendant.service.tasks.graphs.registry import GraphRegistry
from attendant.service.tasks.graphs.workers import Workers
from attendant.service.tasks.model import Host

SWEEP_S = 600

logger = logging.getLogger(__name__)


class GraphService:
    def __init__(
        self,
        config: Config,
        bundles: Mapping[str, GraphBundle],
        core_limiter: CoreLimiter,
        workers: Workers,
        metrics: Metrics,
        describe: Callable[[Exception], JobFault],
        remotes: Mapping[str, Host] | None = None,
    ) -> None:
        limits = config.limits
        self.store = open_store(config)
        self.manifests = {name: bundle.manifest for name, bundle in bundles.items()}
        """Of the config's models, wherever they run."""
        self.remotes = {name: remote for name, remote in (remotes or {}).items() if name in bundles}
        hosted = {name: bundle for name, bundle in bundles.items() if name not in self.remotes}
        self.shelf = GraphRegistry(self.store, hosted)
        for name in hosted:
            metrics.replicas.labels(name).set(1)
        self.compute = Compute(core_limiter, core_limiter.cores, limits.queue_requests)
        self.predictor = Predictor(self.compute, Batcher(self.compute, metrics))
        self.intake = Intake(
            workers,
            SizeLimits(
                limits.upload_bytes, limits.graph_nodes, limits.graph_edges, limits.graph_columns
            ),
        )
        self.jobs = Jobs(self.store, workers, limits, describe)
        self._tenants = {self.store.tenant}
        """Those seen so far, since keys may be added while the replica runs."""

    def of(self, tenant: str) -> Self:
        self._tenants.add(tenant)
        service = copy(self)
        service.store = store = replace(self.store, tenant=tenant)
        service.shelf, service.jobs = self.shelf.over(store), self.jobs.over(store)
        return service

    async def keep_tidy(self, other_tenants: Collection[str] = ()) -> NoReturn:
        while True:
            try:
                for tenant in self._tenants.union(other_tenants):
                    await asyncio.to_thread(self.of(tenant)._sweep)
                await asyncio.to_thread(sweep_downloads, self.store)  # These are no tenant's.
            except Exception:
                logger.exception("the store was not swept")
            await asyncio.sleep(SWEEP_S)

    def _sweep(self) -> None:
        sweep_scratch()
        sweep_jobs(self.store)
        self.store.sweep()
