"""The text models that a replica serves, and which of them answers a request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from attendant.export.bundle import Bundle, Manifest
from attendant.export.runtime.tokenizer import Tokenizer
from attendant.models.errors import shorten
from attendant.service.config import Config
from attendant.service.cores import usable_cores
from attendant.service.engine.assembly import make_lanes
from attendant.service.engine.engine import Engine
from attendant.service.engine.gate import Gate
from attendant.service.engine.scheduler import Share
from attendant.service.errors import EngineStoppedError, InvalidRequestError, NotFoundError
from attendant.service.generation.generator import Generator
from attendant.service.metrics import EngineMetrics, Metrics
from attendant.service.translation.languages import Pair, listing
from attendant.service.translation.prompts import prompts_for
from attendant.service.translation.translator import Translator

MAX_DEFAULT_THREADS = 8
"""A step is hundreds of small operators, and every thread is waited for after each."""
DEFAULT_CACHE_MB = {"encoder-decoder": 1024, "decoder": 2048}


@dataclass(frozen=True)
class ServedModel:
    name: str
    manifest: Manifest
    engine: Engine
    translator: Translator
    generator: Generator

    @property
    def tasks(self) -> list[str]:
        can = {"translation": self.translator.pairs, "completion": True, "chat": self.manifest.chat}
        return [task for task, able in can.items() if able]


class Catalog:
    def __init__(
        self, config: Config, bundles: Mapping[str, Bundle], gate: Gate, metrics: Metrics
    ) -> None:
        self.models: dict[str, ServedModel] = {}
        for name, bundle in bundles.items():
            model = config.models[name]
            threads = model.threads or min(usable_cores(), MAX_DEFAULT_THREADS)
            cache_mb = model.cache_mb or DEFAULT_CACHE_MB[bundle.manifest.kind]
            budget = Share(model.max_rows, cache_mb * 2**20)
            lanes = make_lanes(bundle, threads, budget, gate, EngineMetrics(metrics, name))
            engine = Engine(lanes, config.limits.queue_requests)
            prompts = prompts_for(name, model, bundle.manifest)
            tokenizer = Tokenizer(bundle)
            translator = Translator(engine, tokenizer, bundle.manifest, prompts)
            generator = Generator(engine, bundle, tokenizer)
            self.models[name] = ServedModel(name, bundle.manifest, engine, translator, generator)

    def find(self, name: str, task: str = "translation") -> ServedModel:
        if name not in self.models:
            raise NotFoundError(
                f"there is no model {shorten(name)!r} for {task}; served: {self._names(task)}",
                param="model",
                code="model_not_found",
            )
        return self.models[name]

    def for_translation(
        self, name: str | None, source: str | None, target: str
    ) -> tuple[ServedModel, Pair]:
        """The first model with the pair. Without a source, the first pair into the target."""
        models = list(self.models.values()) if name is None else [self.find(name)]
        offers = [(model, pair) for model in models for pair in model.translator.pairs]
        for model, pair in offers:
            if pair.target == target and source in (None, pair.source):
                return model, pair
        served = dict.fromkeys(pair for _, pair in offers)
        subject = "no served model translates" if name is None else f"{name} does not translate"
        raise InvalidRequestError(
            f"{subject} {f'from {source} ' if source else ''}into {target}; "
            f"served pairs: {listing(served) or 'none'}",
            param="source" if any(pair.target == target for pair in served) else "target",
            code="unsupported_language",
        )

    def for_completion(self, name: str | None) -> ServedModel:
        """Unnamed, a decoder: a translation model listed before it would not continue a text."""
        if name is not None:
            return self.find(name, "completion")
        models = sorted(self.models.values(), key=lambda model: model.manifest.kind != "decoder")
        return _first(models, "no served model writes text")

    def for_chat(self, name: str | None) -> ServedModel:
        if name is None:
            return _first(self._able("chat"), "no served model has a chat template")
        if not (model := self.find(name, "chat")).manifest.chat:
            raise InvalidRequestError(
                f"{name} has no chat template; call /v1/completions, "
                f"or one of the models that chat: {self._names('chat')}",
                param="model",
                code="unsupported_task",
            )
        return model

    def check_health(self) -> None:
        if not all(model.engine.running for model in self.models.values()):
            raise EngineStoppedError

    def close(self) -> None:
        for model in self.models.values():
            model.engine.close()

    def _able(self, task: str) -> list[ServedModel]:
        return [model for model in self.models.values() if task in model.tasks]

    def _names(self, task: str) -> str:
        return ", ".join(model.name for model in self._able(task)) or "none"


def _first(models: Sequence[ServedModel], otherwise: str) -> ServedModel:
    if not models:
        raise InvalidRequestError(otherwise, param="model", code="unsupported_task")
    return models[0]
