"""The Transformers that a replica serves, and which of them answers a request."""

import re
from collections.abc import Mapping, Sequence
from typing import NoReturn, TypeVar

from attendant.export.bundle import Bundle
from attendant.export.encoders.bundle import EncoderBundle
from attendant.models.errors import shorten
from attendant.service.config import Config
from attendant.service.encoding.batcher import Batcher
from attendant.service.encoding.models import (
    EncoderModel,
    RemoteEncoder,
    ServedEncoder,
    load_encoder,
)
from attendant.service.engine.engine import Engine
from attendant.service.engine.gate import Gate
from attendant.service.errors import EngineStoppedError, InvalidRequestError, NotFoundError
from attendant.service.metrics import Metrics
from attendant.service.remote import Remote
from attendant.service.text_models import MAX_DEFAULT_THREADS as MAX_DEFAULT_THREADS
from attendant.service.text_models import ServedModel, TextModel, load_model, remote_model
from attendant.service.translation.languages import Pair
from attendant.service.translation.routes import Routes

EXAMPLES = {
    "embedding": "sentence-transformers/all-MiniLM-L6-v2",
    "classification": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "fill-mask": "distilbert/distilbert-base-uncased",
    "entities": "dslim/bert-base-NER",
    "answer": "distilbert/distilbert-base-cased-distilled-squad",
    "image-classification": "google/vit-base-patch16-224",
}

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")

Model = TypeVar("Model")


class Catalog:
    def __init__(
        self,
        config: Config,
        bundles: Mapping[str, Bundle],
        gate: Gate,
        metrics: Metrics,
        remotes: Mapping[str, Remote] | None = None,
        encoders: Mapping[str, EncoderBundle] | None = None,
    ) -> None:
        self.models: dict[str, TextModel] = {}
        """Those that write text."""
        self.encoders: dict[str, EncoderModel] = {}
        self._routes: dict[str | None, Routes] = {}
        for name, bundle in bundles.items():
            if remotes and name in remotes:
                self.models[name] = remote_model(config, name, bundle, remotes[name])
            else:
                self.models[name] = load_model(config, name, bundle, gate, metrics)
                metrics.replicas.labels(name).set(1)
        for name, encoder in (encoders or {}).items():
            if remotes and name in remotes:
                self.encoders[name] = RemoteEncoder(name, encoder.manifest, remotes[name])
            else:
                self.encoders[name] = load_encoder(config, name, encoder, gate, metrics)
                metrics.replicas.labels(name).set(1)
        loaded: dict[str, TextModel | EncoderModel] = {**self.models, **self.encoders}
        self.all = {name: loaded[name] for name in config.models if name in loaded}
        """In the order of the config."""
        self._aliases = _aliases(config, self.all)

    def resolve(self, name: str) -> str:
        """A model's own name, given that or its hub id, in any letter case."""
        return name if name in self.all else self._aliases.get(name.casefold(), name)

    @property
    def engines(self) -> list[Engine | Batcher]:
        """Those that run in this process."""
        local = (ServedModel, ServedEncoder)
        return [model.engine for model in self.all.values() if isinstance(model, local)]

    def find(self, name: str, task: str = "translation") -> TextModel:
        if (name := self.resolve(name)) not in self.models:
            self._refuse(name, task)
        return self.models[name]

    def routes(self, name: str | None = None) -> Routes:
        """Over every model, or over the named one."""
        name = name and self.resolve(name)
        if name not in self._routes:
            models = self.models.values() if name is None else [self.find(name)]
            self._routes[name] = Routes(models, name)
        return self._routes[name]

    def for_translation(
        self, name: str | None, source: str | None, target: str
    ) -> tuple[TextModel, Pair]:
        """The first model with the pair. Without a source, the first pair into the target."""
        legs = self.routes(name).find(source, target).legs
        if len(legs) != 1:
            raise InvalidRequestError(
                f"no one model translates from {source} into {target}",
                param="source",
                code="unsupported_language",
            )
        return legs[0].model, legs[0].pair

    def for_completion(self, name: str | None) -> TextModel:
        """Unnamed, a decoder: a translation model listed before it would not continue a text."""
        if name is not None:
            return self.find(name, "completion")
        models = sorted(self.models.values(), key=lambda model: model.manifest.kind != "decoder")
        return _first(models, "no served model writes text")

    def for_chat(self, name: str | None) -> TextModel:
        if name is None:
            chatting = [model for model in self.models.values() if model.manifest.chat]
            return _first(chatting, "no served model has a chat template")
        if not (model := self.find(name, "chat")).manifest.chat:
            raise InvalidRequestError(
                f"{name} has no chat template; call /v1/completions, "
                f"or one of the models that chat: {self._names('chat')}",
                param="model",
                code="unsupported_task",
            )
        return model

    def for_encoding(self, name: str | None, task: str) -> EncoderModel:
        able = {key: model for key, model in self.encoders.items() if task in model.tasks}
        if name is None:
            return _first(
                list(able.values()),
                f"no served model does {task}; serve one, such as --model {EXAMPLES[task]}",
            )
        name = self.resolve(name)
        return able.get(name) or self._refuse(name, task)

    def for_attention(self, name: str | None) -> TextModel | EncoderModel:
        if name is None:
            reading = [*self._able("attention"), *self.models.values()]
            model = _first(reading, "no served model shows its attention")
        else:
            model = self.all.get(self.resolve(name)) or self._refuse(name, "attention")
        if model.manifest.attention is None:
            if model.name in self.encoders:
                self._refuse(model.name, "attention")
            raise InvalidRequestError(
                f"the bundle of {model.name} is older than this route; run "
                f"`attendant export {model.manifest.source}`, and restart the server",
                param="model",
                code="unsupported_task",
            )
        return model

    def check_health(self) -> None:
        for engine in self.engines:
            engine.stop_if_broken()
        if not all(engine.running for engine in self.engines):
            raise EngineStoppedError

    def close(self) -> None:
        for engine in self.engines:
            engine.close()

    def _refuse(self, name: str, task: str) -> NoReturn:
        if name in self.all:
            raise InvalidRequestError(
                f"{name} does {', '.join(self.all[name].tasks)}; "
                f"served for {task}: {self._names(task)}",
                param="model",
                code="unsupported_task",
            )
        raise NotFoundError(
            f"there is no model {shorten(name)!r} for {task}; served: {self._names(task)}",
            param="model",
            code="model_not_found",
        )

    def _able(self, task: str) -> list[TextModel | EncoderModel]:
        if task == "attention":
            return [model for model in self.all.values() if model.manifest.attention]
        return [model for model in self.all.values() if task in model.tasks]

    def _names(self, task: str) -> str:
        return ", ".join(model.name for model in self._able(task)) or "none"


def _aliases(config: Config, models: Mapping[str, TextModel | EncoderModel]) -> dict[str, str]:
    """Of two models with one alias, a name counts before a source, and then the first."""
    aliases = {name.casefold(): name for name in reversed(list(models))}
    for name, model in models.items():
        for source in (config.models[name].source, model.manifest.source):
            if _HUB_ID.fullmatch(source):
                aliases.setdefault(source.casefold(), name)
                aliases.setdefault(source.rpartition("/")[2].casefold(), name)
    return aliases


def _first(models: Sequence[Model], otherwise: str) -> Model:
    if not models:
        raise InvalidRequestError(otherwise, param="model", code="unsupported_task")
    return models[0]
