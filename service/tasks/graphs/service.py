"""What the graph routes use: one tenant's store, and the parts that a replica's tenants share."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping
from copy import copy
from dataclasses import replace
from typing import NoReturn, Self

from attendant.core.concurrency import ConcurrencyLimit
from attendant.core.metrics import Metrics
from attendant.graphs.options import SizeLimits
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.gcn.bundle import GraphBundle
from attendant.service.config.schema import Config
from attendant.service.store.downloads import sweep_downloads
from attendant.service.store.jobs import sweep_jobs
from attendant.service.store.records import JobFault
from attendant.service.store.scratch import sweep_scratch
from attendant.service.store.store import Store, open_store
from attendant.service.tasks.graphs.executor import GraphExecutor
from attendant.service.tasks.graphs.loader import GraphLoader
from attendant.service.tasks.graphs.models import GraphModelRegistry
from attendant.service.tasks.jobs import JobRunner, Workers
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
        """The manifest of each GCN in the config, whether it runs here or among `remotes`."""
        self.remotes = {name: remote for name, remote in (remotes or {}).items() if name in bundles}
        hosted = {name: bundle for name, bundle in bundles.items() if name not in self.remotes}
        self.registry = GraphModelRegistry(hosted, "cuda" if config.deployment.num_gpus else "cpu")
        for name in hosted:
            metrics.replicas.labels(name).set(1)
        self.queue = ConcurrencyLimit(limits.queue_requests, "the queue of graph requests")
        self.max_explained_nodes = limits.explained_nodes
        sizes = limits.upload_bytes, limits.graph_nodes, limits.graph_edges, limits.graph_columns
        self.loader = GraphLoader(workers, SizeLimits(*sizes))
        self.executor = GraphExecutor(core_limiter, metrics)
        self.workers = workers
        queue = ConcurrencyLimit(limits.queue_jobs, "the queue of jobs")
        self.jobs = JobRunner(queue, limits.running_jobs, describe)
        self.sweeper = StoreSweeper(self.store)

    def of(self, tenant: str) -> Self:
        """Return the same service with this tenant's store."""
        self.sweeper.tenants.add(tenant)
        service = copy(self)
        service.store = replace(self.store, tenant=tenant)
        return service


class StoreSweeper:
    """Periodically deletes what has expired, or was left behind by a crash, from the store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.tenants = {store.tenant}
        """Those to sweep for. Requests add theirs, since keys may be added at any time."""

    async def run(self, tenants: Collection[str]) -> NoReturn:
        self.tenants.update(tenants)
        while True:
            try:
                await asyncio.to_thread(sweep_scratch)
                for tenant in list(self.tenants):
                    store = replace(self._store, tenant=tenant)
                    await asyncio.to_thread(sweep_jobs, store)
                    await asyncio.to_thread(store.expire)
                    await asyncio.to_thread(store.sweep)
                await asyncio.to_thread(sweep_downloads, self._store)  # These are no tenant's.
            except Exception:
                logger.exception("the store was not swept")
            await asyncio.sleep(SWEEP_S)
