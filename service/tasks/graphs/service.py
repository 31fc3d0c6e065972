"""What the graph routes use: one tenant's store, and the parts that a replica's tenants share."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Self

from attendant.core.concurrency import ConcurrencyLimit
from attendant.core.metrics import Metrics
from attendant.graphs.options import SizeLimits
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.gcn.bundle import GraphBundle
from attendant.service.config.schema import Config
from attendant.service.store.records import JobFault
from attendant.service.store.store import Store
from attendant.service.tasks.graphs.executor import GraphExecutor
from attendant.service.tasks.graphs.loader import GraphLoader
from attendant.service.tasks.graphs.models import GraphModelRegistry
from attendant.service.tasks.jobs import JobRunner, Workers
from attendant.service.tasks.model import Host


class GraphService:
    def __init__(
        self,
        config: Config,
        store: Store,
        bundles: Mapping[str, GraphBundle],
        core_limiter: CoreLimiter,
        workers: Workers,
        metrics: Metrics,
        describe: Callable[[Exception], JobFault],
        remotes: Mapping[str, Host] | None = None,
    ) -> None:
        limits = config.limits
        self.store = store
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

    def over(self, store: Store) -> Self:
        """The same service over another tenant's store."""
        service = copy(self)
        service.store = store
        return service
