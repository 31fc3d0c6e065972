"""A served model, the requests that it takes, and the tasks that answer them.

A route calls `Model.run` with a request, and cannot tell whether the model runs in this process or
in a deployment of its own.
"""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, TypeVar

from attendant.runtime.backends.cache_sizes import cache_sizes
from attendant.runtime.bundle.encoder import EncoderBundle, Texts
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.engine.pool import WorkerPool
from attendant.service.config.schema import ModelConfig

Status = Literal["ready", "starting", "idle", "unavailable"]
Part = TypeVar("Part")
BundleT = TypeVar("BundleT", bound=Bundle | EncoderBundle)
EngineT = TypeVar("EngineT", bound=WorkerPool)


@dataclass(frozen=True, kw_only=True)
class TaskRequest(Generic[Part]):
    """The base of each task's request. The answer is a stream of one or more `Part`s."""

    deadline: float
    """On the clock of `time.monotonic`."""
    streamed: bool = False
    """Whether the user sees parts as they come. If not, a lost replica's work can be redone."""

    def routing_text(self) -> str:
        """Requests whose texts start alike prefer the same replica, for its prefix cache."""
        return ""


Handler = Callable[[Any], AsyncGenerator[Any]]
"""Answers one kind of `TaskRequest`. Closing the generator cancels the work."""


class Host(Protocol):
    """Where a model runs: in this process (`LocalHost`), or in its own deployment."""

    def run(self, request: TaskRequest[Part]) -> AsyncGenerator[Part]: ...

    def status(self) -> Status:
        """The model's state, for `/v1/models`. It may block, so call it from a thread."""

    def check_capacity(self) -> None:
        """Raise `QueueFullError` if it is known that a request would be refused now."""


@dataclass(frozen=True, eq=False)
class Model(Generic[BundleT]):
    """A model as the routes see it. Its bundle's files may be on other nodes only."""

    name: str
    config: ModelConfig
    bundle: BundleT
    tasks: list[str]
    host: Host

    @property
    def context(self) -> int | None:
        """The most tokens in one text, or None for a model that reads none."""
        config, bundle = self.config, self.bundle
        if not bundle.manifest.reads_text:
            return None
        if isinstance(bundle, Bundle):
            return cache_sizes(bundle, config.max_rows, config.cache_mb, config.context).context
        inputs = bundle.manifest.inputs
        return inputs.max_tokens if isinstance(inputs, Texts) else None

    def run(self, request: TaskRequest[Part]) -> AsyncGenerator[Part]:
        return self.host.run(request)

    async def answer(self, request: TaskRequest[Part]) -> Part:
        """Run a request whose answer has one part."""
        (answer,) = [part async for part in self.run(request)]
        return answer


@dataclass(frozen=True)
class LoadedModel(Generic[BundleT, EngineT]):
    """A model whose weights are loaded in this process. Each task builds its handler from it."""

    name: str
    config: ModelConfig
    bundle: BundleT
    engine: EngineT
    core_limiter: CoreLimiter
    _shared: dict[object, Any] = field(default_factory=dict)

    def shared(self, load: Callable[[BundleT], Part]) -> Part:
        """`load(bundle)`, such as its tokenizer, made once for all the tasks that ask for it."""
        if load not in self._shared:
            self._shared[load] = load(self.bundle)
        return self._shared[load]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Task:
    """One kind of request that models can answer. `registry.TASKS` lists them."""

    request: type[TaskRequest[Any]]
    names: Callable[[str, ModelConfig, Bundle | EncoderBundle], list[str]]
    """Given a model's name, config and bundle: what it can do, such as "chat". Empty if nothing."""
    load: Callable[[LoadedModel[Any, Any]], Handler]
    """Makes the handler, for a model that can do the task."""


class LazyHandler:
    """A handler that is loaded by its first request, in a thread."""

    def __init__(self, load: Callable[[], Handler]) -> None:
        self._load, self._lock = load, threading.Lock()
        self._handler: Handler | None = None

    async def __call__(self, request: TaskRequest[Part]) -> AsyncGenerator[Part]:
        handler = self._handler or await asyncio.to_thread(self._loaded)
        async with aclosing(handler(request)) as parts:
            async for part in parts:
                yield part

    def _loaded(self) -> Handler:
        with self._lock:
            self._handler = self._handler or self._load()
            return self._handler


@dataclass(frozen=True)
class LocalHost:
    """Runs a model's requests in this process, each with the handler for its type."""

    engine: WorkerPool
    handlers: Mapping[type, Handler]

    def run(self, request: TaskRequest[Part]) -> AsyncGenerator[Part]:
        return self.handlers[type(request)](request)

    def status(self) -> Status:
        return "ready" if self.engine.running else "unavailable"

    def check_capacity(self) -> None:
        self.engine.queue.check()
