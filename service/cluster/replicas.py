"""What all replicas that hold models share, and the replica of a model's own deployment."""

import gc
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from ray.serve.handle import DeploymentHandle

from attendant.service.admission import current_tenant
from attendant.service.bundles import Bundles
from attendant.service.cluster.autoscaling import LOAD
from attendant.service.cluster.calls import Call, Deployed, Message
from attendant.service.cluster.deployments import hosted
from attendant.service.cluster.depot import fetch_bundles
from attendant.service.cluster.ledger import SummedMetrics
from attendant.service.cluster.packing import all_at_once, in_bursts, one_by_one
from attendant.service.config import Config
from attendant.service.graphs.workers import RayWorkers
from attendant.service.http.errors import foreseen
from attendant.service.http.graphs.forwarding import reply
from attendant.service.http.state import make_services
from attendant.service.keys import Keys
from attendant.service.logs import log_as_json, request_id
from attendant.service.metrics import Metrics

Handle = DeploymentHandle[Any]


class Host:
    """Loads the config's models, except those that it has `handles` to."""

    def __init__(
        self,
        config: Config,
        bundles: Bundles,
        keys: Keys | None = None,
        handles: Mapping[str, Handle] | None = None,
        ledger: Handle | None = None,
    ) -> None:
        log_as_json(config.log_level)
        self._metrics = metrics = Metrics() if ledger is None else SummedMetrics(ledger)
        remotes = {
            name: Deployed(name, handle, metrics, _most_held(config.alone(name)))
            for name, handle in (handles or {}).items()
        }
        self._services = make_services(
            config,
            fetch_bundles(config, bundles, hosted(config)),
            RayWorkers(config.limits.worker_memory_mb),
            keys=keys,
            remotes=remotes,
            metrics=metrics,
        )
        if isinstance(metrics, SummedMetrics):
            metrics.start()
        gc.freeze()  # Or each full collection walks all that was imported, while the lanes wait.

    def check_health(self) -> None:
        self._services.catalog.check_health()

    async def record_autoscaling_stats(self) -> dict[str, int]:
        rows = sum(engine.load for engine in self._services.catalog.engines)
        return {LOAD: max(rows, self._services.traffic.load())}

    async def __del__(self) -> None:
        """Serve awaits this when it has drained the replica."""
        if isinstance(metrics := getattr(self, "_metrics", None), SummedMetrics):
            await metrics.sign_off()


class ModelReplica(Host):
    async def run(self, call: Call) -> AsyncGenerator[Message]:
        """An error is sent, not raised: Serve would log its message, which may quote a user."""
        request_id.set(call.request_id)
        current_tenant.set(call.tenant)
        try:
            with self._services.traffic.request(while_draining=True):
                packed = in_bursts if call.streamed else all_at_once
                messages = (one_by_one if call.method == "infer" else packed)(self._parts(call))
                async with aclosing(messages):
                    async for message in messages:
                        yield message
        except Exception as failure:
            yield foreseen(failure)

    async def answer(self, call: Call) -> Message:
        """For a call that is not streamed."""
        (message,) = [message async for message in self.run(call)]
        return message

    def _parts(self, call: Call) -> AsyncGenerator[object]:
        if call.method == "infer":
            return reply(self._services, call.job)
        catalog, job = (
            self._services.catalog,
            replace(call.job, deadline=time.monotonic() + call.seconds),
        )
        (name,) = catalog.all
        if call.method == "attend":
            return _only(partial(catalog.for_attention(name).attend, job))
        if call.method == "encode":
            return _only(partial(catalog.encoders[name].encode, job))
        if call.method == "generate":
            return catalog.find(name).generate(job)
        # During an update, the caller may know another version's pairs.
        return catalog.for_translation(name, *job.pair)[0].translate(job)


async def _only(answer: Callable[[], Awaitable[object]]) -> AsyncGenerator[object]:
    yield await answer()


def _most_held(config: Config) -> int:
    return config.limits.queue_requests * config.deployment.most_replicas
