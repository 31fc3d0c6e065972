"""The base class of the replicas that run models, and the replica of a model's own deployment.

The process that deploys them imports this too, so what only a replica needs is imported there.
"""

import gc
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from ray.serve.handle import DeploymentHandle

from attendant.core.concurrency import current_tenant
from attendant.core.logs import log_as_json, request_id
from attendant.core.metrics import Metrics
from attendant.core.system import release_memory
from attendant.runtime.bundles import Bundles
from attendant.service.config.keys import Keys
from attendant.service.config.schema import Config
from attendant.service.serve.bundles import fetch_bundles
from attendant.service.serve.deployments import LOAD, local_models
from attendant.service.serve.metrics_aggregator import AggregatedMetrics
from attendant.service.serve.ray_workers import RayWorkers
from attendant.service.serve.remote import (
    Message,
    RemoteCall,
    RemoteHost,
    all_at_once,
    in_bursts,
    one_by_one,
)

Handle = DeploymentHandle[Any]


class BaseReplica:
    """Loads the config's models, except those that it has `handles` to."""

    def __init__(
        self,
        config: Config,
        bundles: Bundles,
        keys: Keys,
        handles: Mapping[str, Handle] | None = None,
        aggregator: Handle | None = None,
    ) -> None:
        from attendant.service.api.state import make_services

        log_as_json(config.log_level)
        self._metrics = metrics = Metrics() if aggregator is None else AggregatedMetrics(aggregator)
        remotes = {
            name: RemoteHost(name, handle, metrics, _max_requests(config.alone(name)))
            for name, handle in (handles or {}).items()
        }
        self._services = make_services(
            config,
            fetch_bundles(config, bundles, local_models(config)),
            RayWorkers(config.limits.worker_memory_mb),
            keys=keys,
            remotes=remotes,
            metrics=metrics,
        )
        if isinstance(metrics, AggregatedMetrics):
            metrics.start()
        release_memory()
        gc.freeze()  # Or each full collection walks all that was imported, while the engines wait.

    def check_health(self) -> None:
        self._services.registry.check_health()

    async def record_autoscaling_stats(self) -> dict[str, int]:
        rows = sum(engine.load for engine in self._services.registry.engines.values())
        return {LOAD: max(rows, self._services.in_flight.load())}

    async def __del__(self) -> None:
        """Send the last metrics. Serve awaits this when it has drained the replica."""
        if isinstance(metrics := getattr(self, "_metrics", None), AggregatedMetrics):
            await metrics.close()


class ModelReplica(BaseReplica):
    """Runs one model, and answers the calls of `RemoteHost`."""

    async def run(self, call: RemoteCall) -> AsyncGenerator[Message]:
        """Stream the answer. An error is sent, since Serve would log a raised one's user text."""
        from attendant.service.api.errors import user_error

        request_id.set(call.request_id)
        current_tenant.set(call.tenant)
        try:
            with self._services.in_flight.track():
                messages = self._messages(call)
                async with aclosing(messages):
                    async for message in messages:
                        yield message
        except Exception as failure:
            yield user_error(failure)

    async def answer(self, call: RemoteCall) -> Message:
        """The one message that answers a call that is not streamed."""
        (message,) = [message async for message in self.run(call)]
        return message

    def _messages(self, call: RemoteCall) -> AsyncGenerator[Message]:
        from attendant.service.api.graphs.inference import ForwardedRequest, answer_forwarded

        request = replace(call.request, deadline=time.monotonic() + call.seconds)
        if isinstance(request, ForwardedRequest):
            return one_by_one(answer_forwarded(self._services, request))
        (model,) = self._services.registry.models.values()
        return (in_bursts if request.streamed else all_at_once)(model.run(request))


def _max_requests(config: Config) -> int:
    return config.limits.queue_requests * config.deployment.most_replicas
