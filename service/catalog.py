"""The text models that a replica serves, and which of them answers a request."""

from collections.abc import Mapping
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
from attendant.service.metrics import EngineMetrics, Metrics
from attendant.service.translation.languages import Pair, listing
from attendant.service.translation.prompts import prompts_for
from attendant.service.translation.translator import Translator

MAX_DEFAULT_THREADS = 8
"""A step is hundreds of small operators, and every thread is waited for after each."""


@dataclass(frozen=True)
class ServedModel:
    name: str
    manifest: Manifest
    engine: Engine
    translator: Translator


class Catalog:
    def __init__(
        self, config: Config, bundles: Mapping[str, Bundle], gate: Gate, metrics: Metrics
    ) -> None:
        self.models: dict[str, ServedModel] = {}
        for name, bundle in bundles.items():
            model = config.models[name]
            threads = model.threads or min(usable_cores(), MAX_DEFAULT_THREADS)
            budget = Share(model.max_rows, model.cache_mb * 2**20)
            lanes = make_lanes(bundle, threads, budget, gate, EngineMetrics(metrics, name))
            engine = Engine(lanes, config.limits.queue_requests)
            prompts = prompts_for(name, model, bundle.manifest)
            translator = Translator(engine, Tokenizer(bundle), bundle.manifest, prompts)
            self.models[name] = ServedModel(name, bundle.manifest, engine, translator)

    def find(self, name: str) -> ServedModel:
        if name not in self.models:
            raise NotFoundError(
                f"there is no model {shorten(name)!r} that translates; "
                f"served: {', '.join(self.models) or 'none'}",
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

    def check_health(self) -> None:
        if not all(model.engine.running for model in self.models.values()):
            raise EngineStoppedError

    def close(self) -> None:
        for model in self.models.values():
            model.engine.close()
