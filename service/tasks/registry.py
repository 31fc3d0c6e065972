"""The model registry: the Transformers that a replica serves, and which one answers a request."""

import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from attendant.core.errors import (
    EngineStoppedError,
    InvalidRequestError,
    NotFoundError,
    QueueFullError,
    shorten,
)
from attendant.core.metrics import EngineMetrics, Metrics
from attendant.runtime.backends import cuda
from attendant.runtime.backends.cache_sizes import default_cache_mb, share_card
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.files import WEIGHTS
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.bundles import Bundles
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.engine.encoder_batcher import EncoderBatcher, load_encoder_backends
from attendant.runtime.engine.engine import Engine
from attendant.runtime.engine.pool import MAX_DEFAULT_THREADS, EngineOptions, WorkerPool
from attendant.service.config.schema import Config
from attendant.service.tasks.attention.inspector import ATTENTION
from attendant.service.tasks.encoders.handler import ENCODING
from attendant.service.tasks.generation.generator import GENERATION
from attendant.service.tasks.generation.tokenization import TOKENIZATION
from attendant.service.tasks.model import (
    Handler,
    Host,
    LazyHandler,
    LoadedModel,
    LocalHost,
    Model,
    Task,
)
from attendant.service.tasks.pictures.completer import PICTURES
from attendant.service.tasks.speech.transcriber import SPEECH
from attendant.service.tasks.translation.router import Router, served_pairs
from attendant.service.tasks.translation.translator import TRANSLATION

TASKS = (TRANSLATION, GENERATION, ENCODING, SPEECH, PICTURES, ATTENTION, TOKENIZATION)
"""A model gets a handler for each of these that it can do, and for no other."""
EXAMPLES = {
    "completion": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "chat": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "attention": "google-t5/t5-small",
    "embedding": "sentence-transformers/all-MiniLM-L6-v2",
    "classification": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "fill-mask": "distilbert/distilbert-base-uncased",
    "entities": "dslim/bert-base-NER",
    "answer": "distilbert/distilbert-base-cased-distilled-squad",
    "image-classification": "google/vit-base-patch16-224",
    "detection": "facebook/detr-resnet-50",
    "video-classification": "google/vivit-b-16x2-kinetics400",
    "image-completion": "openai/imagegpt-small",
    "transcription": "openai/whisper-base",
}
"""A model for each task, to suggest where none is served."""

PAGED_ROWS = 256
"""The default `max_rows` with a paged cache, in which a row costs nothing until it is used."""

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


class ModelRegistry:
    def __init__(
        self,
        config: Config,
        bundles: Bundles,
        core_limiter: CoreLimiter,
        metrics: Metrics,
        remotes: Mapping[str, Host],
    ) -> None:
        """Loads every Transformer but the `remotes`, which have deployments of their own."""
        self.models: dict[str, Model[Any]] = {}
        self.engines: dict[str, WorkerPool] = {}
        """Of the models that run in this process."""
        self._tokenizers: list[str] = []
        config = _with_gpu_budgets(
            config, {n: b for n, b in bundles.transformers.items() if n not in remotes}
        )
        for name, bundle in bundles.transformers.items():
            model = config.models[name]
            able = {task: names for task in TASKS if (names := task.names(name, model, bundle))}
            if (host := remotes.get(name)) is None:
                engine = self.engines[name] = _load_engine(
                    config, name, bundle, core_limiter, metrics
                )
                loaded = LoadedModel(name, model, bundle, engine, core_limiter)
                host = LocalHost(engine, _handlers(loaded, able))
                metrics.replicas.labels(name).set(1)
            if able.pop(TOKENIZATION, None):  # Nearly every model does it, so none lists it.
                self._tokenizers.append(name)
            tasks = [each for names in able.values() for each in names]
            self.models[name] = Model(name, model, bundle, tasks, host)
        self._aliases = _aliases(self.models)
        self._routers: dict[str | None, Router] = {}

    def resolve(self, name: str) -> str:
        """A model's own name, given that or its hub id, in any letter case."""
        return name if name in self.models else self._aliases.get(name.casefold(), name)

    def find(self, name: str | None, task: str) -> Model[Any]:
        """The named model, or else the first that can do the task. Raises if there is none."""
        able = [model for model in self.models.values() if task in model.tasks]
        if name is None:
            if task == "completion":  # An encoder-decoder would answer a text, not continue it.
                able.sort(key=lambda model: model.bundle.manifest.kind != "decoder")
            if able:
                return able[0]
            fault = f"no served model does {task}; serve one, such as --model {EXAMPLES[task]}"
            raise InvalidRequestError(fault, param="model", code="unsupported_task")
        if (model := self.models.get(name := self.resolve(name))) in able:
            return self.models[name]
        served = ", ".join(each.name for each in able) or "none"
        if model is None:
            fault = f"there is no model {shorten(name)!r} for {task}; served: {served}"
            raise NotFoundError(fault, param="model", code="model_not_found")
        fault = f"{name} does {', '.join(model.tasks)}; served for {task}: {served}"
        if task == "chat" and "completion" in model.tasks:
            fault = f"{name} has no chat template; call /v1/completions, or one of: {served}"
        raise InvalidRequestError(fault, param="model", code="unsupported_task")

    def tokenizer(self, name: str | None) -> Model[Any]:
        """The named model, or else the one that completes prompts, or the first that reads text."""
        if name is None:
            completes = any("completion" in model.tasks for model in self.models.values())
            if completes or not self._tokenizers:
                return self.find(None, "completion")
            return self.models[self._tokenizers[0]]
        if (name := self.resolve(name)) in self._tokenizers:
            return self.models[name]
        served = f"served with a tokenizer: {', '.join(self._tokenizers) or 'none'}"
        if name in self.models:
            fault = f"{name} reads no text; {served}"
            raise InvalidRequestError(fault, param="model", code="unsupported_task")
        fault = f"there is no model {shorten(name)!r}; {served}"
        raise NotFoundError(fault, param="model", code="model_not_found")

    def router(self, name: str | None = None) -> Router:
        """The translation router over every model, or over the named one."""
        name = name and self.resolve(name)
        if name not in self._routers:
            models = self.models.values() if name is None else [self.find(name, "translation")]
            self._routers[name] = Router(
                [pair for model in models for pair in served_pairs(model)], name
            )
        return self._routers[name]

    def check_capacity(self, task: str) -> None:
        """Raise `QueueFullError` if every model that does the task is full."""
        refusal = None
        for model in (model for model in self.models.values() if task in model.tasks):
            try:
                model.host.check_capacity()
                return
            except QueueFullError as error:
                refusal = error
        if refusal:
            raise refusal

    def check_health(self) -> None:
        for engine in self.engines.values():
            engine.stop_if_stuck()
        if not all(engine.running for engine in self.engines.values()):
            raise EngineStoppedError

    def close(self) -> None:
        for engine in self.engines.values():
            engine.close()


def _handlers(model: LoadedModel[Any, Any], tasks: Collection[Task]) -> dict[type, Handler]:
    """A translation model seldom does anything else, for which it needs a second tokenizer."""
    is_translator = TRANSLATION in tasks and model.bundle.manifest.kind == "encoder-decoder"
    return {
        task.request: LazyHandler(partial(task.load, model))
        if is_translator and task is not TRANSLATION
        else task.load(model)
        for task in tasks
    }


def _with_gpu_budgets(config: Config, bundles: Mapping[str, Bundle | EncoderBundle]) -> Config:
    """Give the paged caches what the other models leave of this replica's part of its card."""
    on_gpu = {name: bundle for name, bundle in bundles.items() if bundle.device == "cuda"}
    if not on_gpu:
        return config
    cuda.require_gpu()
    free, total = cuda.memory()
    budgets: dict[str, int | None] = dict.fromkeys(on_gpu, 0)
    for name, bundle in on_gpu.items():
        if isinstance(bundle, Bundle):
            usual = None if bundle.manifest.paged else default_cache_mb(bundle, None)
            budgets[name] = config.models[name].cache_mb or usual
    weights = sum((bundle.folder / WEIGHTS).stat().st_size for bundle in on_gpu.values())
    share = share_card(min(free, int(total * (config.deployment.num_gpus or 1))), weights, budgets)
    unset = [name for name, budget in budgets.items() if budget is None]
    shared = {name: config.models[name].model_copy(update={"cache_mb": share}) for name in unset}
    return config.model_copy(update={"models": config.models | shared})


def _load_engine(
    config: Config,
    name: str,
    bundle: Bundle | EncoderBundle,
    core_limiter: CoreLimiter,
    metrics: Metrics,
) -> WorkerPool:
    model, own_metrics = config.models[name], EngineMetrics(metrics, name)
    if bundle.device == "cuda":
        own_metrics.gpu_memory.set_function(cuda.used_memory)
    is_paged = isinstance(bundle, Bundle) and bundle.manifest.paged
    options = EngineOptions(
        threads=model.threads or min(core_limiter.cores, MAX_DEFAULT_THREADS),
        max_requests=config.limits.queue_requests,
        stuck_s=config.limits.stuck_s,
        max_rows=PAGED_ROWS
        if is_paged and "max_rows" not in model.model_fields_set
        else model.max_rows,
        cache_mb=model.cache_mb,
        context=model.context,
    )
    if isinstance(bundle, Bundle):
        return Engine(bundle, options, core_limiter, own_metrics)
    backends = load_encoder_backends(bundle, options.threads)
    return EncoderBatcher(backends, options, core_limiter, own_metrics)


def _aliases(models: Mapping[str, Model[Any]]) -> dict[str, str]:
    """Maps lower-case names and hub ids to models. A name wins over a hub id, then the first."""
    aliases = {name.casefold(): name for name in reversed(list(models))}
    for name, model in models.items():
        for source in (model.config.source, model.bundle.manifest.source):
            if _HUB_ID.fullmatch(source):
                aliases.setdefault(source.casefold(), name)
                aliases.setdefault(source.rpartition("/")[2].casefold(), name)
    return aliases
