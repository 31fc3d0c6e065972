"""Call a model's own deployment, and try another replica if one is lost before it has answered."""

import asyncio
import math
import sys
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

PAUSES_S = (0.2, 4.0)
"""Before each further try. The last outlasts three failed health checks, which remove a replica.

There are no more, since the request may be what kills them.
"""
CEILING_S = 1.0
STATUS_S = 1.0


@dataclass(frozen=True)
class Call:
    request: TaskRequest[Any]
    seconds: float
    """Until the deadline. No two machines share a monotonic clock."""
    request_id: str | None
    tenant: str | None


Message = Sequence[object] | AttendantError
"""From the replica: the next parts of the answer, or its end."""


class RemoteHost:
    def __init__(
        self,
        name: str,
        handle: DeploymentHandle[Any],
        metrics: Metrics,
        most_held: int = sys.maxsize,
    ) -> None:
        """A replica does not wait for a slow client, so its queue does not bound what is held."""
        self._name = name
        self._queue = ConcurrencyLimit(most_held, "the model's queue")
        # Serve's gRPC path caps a message at 4 MB, and never learns that a node has gone silent.
        self._handle = handle.options(method_name="run", stream=True, _by_reference=True)
        self._whole = handle.options(method_name="answer", stream=False, _by_reference=True)
        self._retries = metrics.retries.labels(name)
        self._ceilings: dict[str | None, tuple[int, float]] = {}
        """By tenant: how many requests the replicas refused more than, and until when."""
        self._status: tuple[Status, float] = ("unavailable", -math.inf)
        metrics.forwarded.labels(name).set_function(lambda: self._queue.taken)
        metrics.replicas.labels(name).set(0)

    async def run(self, request: TaskRequest[Part]) -> AsyncGenerator[Part]:
        has_answered, deadline = False, request.deadline
        with self._slot():
            for pause in (*PAUSES_S, None):
                seconds = deadline - time.monotonic()
                call = Call(request, seconds, request_id.get(), current_tenant.get())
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
        """Only a call tells whether the replicas have room."""

    def status(self) -> Status:
        if time.monotonic() > self._status[1]:
            self._status = (self._ask_status(), time.monotonic() + STATUS_S)
        return self._status[0]

    @contextmanager
    def _slot(self) -> Iterator[None]:
        """Once the replicas are full, refuse here for a moment: a call costs five times as much."""
        tenant = current_tenant.get()
        most, until = self._ceilings.get(tenant, (0, -math.inf))
        if time.monotonic() < until and self._queue.by_tenant[tenant] >= most:
            raise self._full()
        with self._queue.slot():
            try:
                yield
            except QueueFullError:
                most = max(self._queue.by_tenant[tenant] - 1, 1)
                self._ceilings[tenant] = (most, time.monotonic() + CEILING_S)
                raise

    async def _parts(self, call: Call, deadline: float) -> AsyncGenerator[Any]:
        """A stream costs both replicas more than a plain call, even if it has one message."""
        response: Any = (self._handle if call.request.streamed else self._whole).remote(call)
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
