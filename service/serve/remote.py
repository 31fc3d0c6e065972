"""Calls from the ingress to a model's own deployment, and the messages that answer them.

A message between replicas costs more than a token does, so an answer's parts share messages.
"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import Any

from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import BackPressureError, RayServeException
from ray.serve.handle import DeploymentHandle

from attendant.core.concurrency import ConcurrencyLimit, current_tenant
from attendant.core.errors import (
    AttendantError,
    DeadlineError,
    EngineStoppedError,
    QueueFullError,
    ReplicaLostError,
    UnavailableError,
)
from attendant.core.logs import request_id
from attendant.core.metrics import Metrics
from attendant.service.tasks.model import Part, Status, TaskRequest

BURST_INTERVAL_S = 0.02
RETRY_DELAYS_S = (0.2, 4.0)
"""The last outlasts the three failed health checks after which Serve removes a replica.

There are only two retries, since the request itself may be what kills the replicas.
"""
BACKOFF_S = 1.0
STATUS_TTL_S = 1.0


@dataclass(frozen=True)
class RemoteCall:
    """A request on its way to another replica, with the context that it needs there."""

    request: TaskRequest[Any]
    seconds: float
    """The time left until the deadline, since no two machines share a monotonic clock."""
    request_id: str | None
    tenant: str | None
    is_retry: bool = False


Message = Sequence[object] | AttendantError
"""What a replica sends back: the next parts of the answer, or the error that ends it."""


class RemoteHost:
    """Runs a model's requests in its own deployment, and retries those that a lost replica held."""

    def __init__(
        self, name: str, handle: DeploymentHandle[Any], metrics: Metrics, max_requests: int
    ) -> None:
        self._name = name
        # A replica does not wait for a slow client, so its queue does not bound what waits here.
        self._queue = ConcurrencyLimit(max_requests, "the model's queue")
        # Serve's gRPC path caps a message at 4 MB, and never learns that a node has gone silent.
        self._handle = handle.options(method_name="run", stream=True, _by_reference=True)
        self._unary = handle.options(method_name="answer", stream=False, _by_reference=True)
        self._retries = metrics.retries.labels(name)
        self._backoffs: dict[str | None, tuple[int, float]] = {}
        """For each tenant that found the replicas full: how many requests it had, and an expiry."""
        self._status: tuple[Status, float] = ("unavailable", -math.inf)
        metrics.forwarded.labels(name).set_function(lambda: self._queue.taken)
        metrics.replicas.labels(name).set(0)

    async def run(self, request: TaskRequest[Part]) -> AsyncGenerator[Part]:
        has_answered, deadline = False, request.deadline
        with self._slot():
            for attempt, pause in enumerate((*RETRY_DELAYS_S, None)):
                seconds, tenant = deadline - time.monotonic(), current_tenant.get()
                call = RemoteCall(request, seconds, request_id.get(), tenant, is_retry=attempt > 0)
                try:
                    async with aclosing(self._parts(call, deadline)) as parts:
                        async for part in parts:
                            has_answered = True
                            yield part
                    return
                except (ReplicaLostError, EngineStoppedError):
                    if has_answered or pause is None or time.monotonic() + pause > deadline:
                        raise
                self._retries.inc()
                await asyncio.sleep(pause)

    def check_capacity(self) -> None:
        """After a 429 from the replicas, refuse here for a while, at a fifth of a call's cost."""
        tenant = current_tenant.get()
        most, until = self._backoffs.get(tenant, (0, -math.inf))
        if time.monotonic() < until and self._queue.by_tenant[tenant] >= most:
            raise self._full()
        self._queue.check()

    def status(self) -> Status:
        if time.monotonic() > self._status[1]:
            self._status = (self._ask_status(), time.monotonic() + STATUS_TTL_S)
        return self._status[0]

    @contextmanager
    def _slot(self) -> Iterator[None]:
        self.check_capacity()
        tenant = current_tenant.get()
        with self._queue.slot():
            try:
                yield
            except QueueFullError:
                most = max(self._queue.by_tenant[tenant] - 1, 1)
                self._backoffs[tenant] = (most, time.monotonic() + BACKOFF_S)
                raise

    async def _parts(self, call: RemoteCall, deadline: float) -> AsyncGenerator[Any]:
        """Make one call. It streams only if it must, since a stream costs both replicas more."""
        response: Any = (self._handle if call.request.streamed else self._unary).remote(call)
        has_ended = False
        try:
            while not has_ended:
                coming = anext(response, None) if call.request.streamed else response
                message = await self._next(coming, deadline)
                has_ended = message is None or not call.request.streamed
                if isinstance(message, AttendantError):
                    raise message
                for part in message or ():
                    yield part
        finally:
            if not has_ended:
                response.cancel()

    async def _next(self, coming: Awaitable[Message | None], deadline: float) -> Message | None:
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                message = await coming
        except TimeoutError:
            raise DeadlineError(
                f"send less at once, or see whether /v1/models has {self._name} as ready"
            ) from None
        except BackPressureError:
            raise self._full() from None
        except RayError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None  # Serve turns ours into an error of Ray's.
            raise ReplicaLostError from error
        except RayServeException as error:
            raise UnavailableError(
                f"{self._name} failed to start; the server's log says why", code="model_unavailable"
            ) from error
        return message

    def _full(self) -> QueueFullError:
        return QueueFullError("the model's queue is full; try again shortly", code="queue_full")

    def _ask_status(self) -> Status:
        try:
            application = serve.status().applications[self._handle.app_name]
            deployment = application.deployments[self._handle.deployment_name]
        except (RayError, RayServeException, KeyError):
            return "unavailable"
        replicas = deployment.replica_states
        if "RUNNING" in replicas:
            return "ready"
        if deployment.status in ("DEPLOY_FAILED", "UNHEALTHY") and "STARTING" not in replicas:
            return "unavailable"
        return "starting" if self._queue.taken or "STARTING" in replicas else "idle"


async def all_at_once(parts: AsyncGenerator[Part]) -> AsyncGenerator[list[Part]]:
    yield [part async for part in parts]


async def one_by_one(parts: AsyncGenerator[Part]) -> AsyncGenerator[list[Part]]:
    """Send each part as a message of its own, which suits large parts."""
    async with aclosing(parts):
        async for part in parts:
            yield [part]


async def in_bursts(parts: AsyncGenerator[Part]) -> AsyncGenerator[list[Part]]:
    """Send the parts that are ready, at most once an interval. An error comes after them."""
    ready: list[Part] = []
    has_changed = asyncio.Event()

    async def collect() -> None:
        try:
            async with aclosing(parts):
                async for part in parts:
                    ready.append(part)
                    has_changed.set()
        finally:
            has_changed.set()

    collecting = asyncio.create_task(collect())
    try:
        while ready or not collecting.done():
            await has_changed.wait()
            has_changed.clear()
            if burst := ready.copy():
                ready.clear()
                yield burst
                await asyncio.wait([collecting], timeout=BURST_INTERVAL_S)
        await collecting
    finally:
        collecting.cancel()
