"""The language pairs that are served, and the route of models that takes one language to another.

A pair that no one model serves goes through English, the pivot language.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from attendant.core.errors import InvalidRequestError, QueueFullError
from attendant.core.languages import (
    PIVOT,
    Pair,
    among,
    are_written_alike,
    canonical,
    code_of,
    is_known,
    listing,
    name_of,
)
from attendant.runtime.bundle.transformer import Bundle
from attendant.service.tasks.model import Model
from attendant.service.tasks.translation.detection import (
    SourceChooser,
    context_of,
    detect,
    with_script,
)
from attendant.service.tasks.translation.prompts import prompts_for


@dataclass(frozen=True)
class ServedPair:
    """A language pair, and a model that translates it."""

    model: Model[Bundle] = field(compare=False)
    pair: Pair

    @property
    def is_chat(self) -> bool:
        """Whether it is a chat model, which can be told a context and a formality."""
        return self.model.bundle.manifest.kind == "decoder"


@dataclass(frozen=True)
class Route:
    """How a text gets from its source language into the target."""

    source: str
    steps: Sequence[ServedPair]
    """One for a direct pair, two for a pivot, and none if the text is in the target language."""
    certainty: float = field(default=1.0, compare=False)
    """The detector's probability for the source language."""
    refusal: str = ""
    """Why there are no steps, if no model translates the text."""


def served_pairs(model: Model[Bundle]) -> list[ServedPair]:
    """The language pairs that a model serves."""
    if "translation" not in model.tasks:
        return []
    return [
        ServedPair(model, pair)
        for pair in prompts_for(model.name, model.config, model.bundle.manifest)
    ]


class Router:
    """Finds routes over the served pairs. Where two models have a pair, the first answers."""

    def __init__(self, served: Sequence[ServedPair], name: str | None = None) -> None:
        """`name` is the model that the user asked for, if any."""
        self._name = name
        self._models: dict[Pair, Model[Bundle]] = {}
        self._sources: dict[str, dict[str, None]] = {}
        self.served = served
        for each in served:
            self._models.setdefault(each.pair, each.model)
            self._sources.setdefault(each.pair.target, {})[each.pair.source] = None
        self._codes = dict.fromkeys(code for pair in self._models for code in pair)
        self._sources_into = lru_cache(maxsize=1024)(self._find_sources)
        self._chooser = lru_cache(maxsize=1024)(
            lambda target: SourceChooser(self._sources_into(target), target)
        )

    @property
    def targets(self) -> list[str]:
        return list(self._sources)

    @cached_property
    def reach(self) -> dict[str, list[str]]:
        """Every language, with those that it is translated into."""
        reach: dict[str, list[str]] = {target: [] for target in self._sources}
        for target in sorted(self._sources):
            for source in self._sources_into(target):
                reach.setdefault(source, []).append(target)
        return dict(sorted(reach.items()))

    def simplest(self, tag: str) -> str:
        """Drop subtags that change nothing here: `de` for `de-AT`, unless a model has both."""
        if tag in self._codes or (short := code_of(tag)) == tag:
            return tag
        meant = {among(code, self._codes) for code in (tag, short)}
        return tag if len(meant) > 1 and meant & self._codes.keys() else short

    def find(self, source: str | None, target: str) -> Route:
        """The route for a pair, or a refusal. Without a source, any route into the target."""
        target = among(target, self._sources)
        if not (sources := self._sources_into(target)):
            raise self._refusal(source, target, "target")
        code = source or sources[0]
        if code not in sources:
            code = among(code, [*sources, target], any_script=True)
        if code not in sources:
            if source and are_written_alike(source, target):
                return Route(target, ())
            raise self._refusal(source, target, "source")
        pairs = [Pair(code, target)]
        if pairs[0] not in self._models:
            pairs = [Pair(code, PIVOT), Pair(PIVOT, target)]
        return Route(code, tuple(ServedPair(self._models[pair], pair) for pair in pairs))

    def takes_formality(self, target: str) -> bool:
        """Whether every route into a served target ends in a model that takes a formality."""
        pairs = (Pair(source, target) for source in self._sources[target])
        return all(ServedPair(self._models[pair], pair).is_chat for pair in pairs)

    def check_capacity(self, target: str) -> None:
        """Raise `QueueFullError` if every model that writes the target is full."""
        target, refusal = among(target, self._sources), None
        for source in self._sources.get(target, {}):
            try:
                self._models[Pair(source, target)].host.check_capacity()
                return
            except QueueFullError as error:
                refusal = error
        if refusal:
            raise refusal

    def detect(self, texts: Sequence[str], target: str) -> list[Route]:
        """A route for each of a request's texts, from the language that it is likeliest in.

        A text in a language that is not served gets a `refusal`. If all do, that is raised.
        """
        target = among(target, self._sources)
        if not self._sources_into(target):
            raise self._refusal(None, target, "target")
        chooser, detections = self._chooser(target), [detect(text) for text in texts]
        context, routes = context_of(texts, detections), []
        refusals = []
        for text, detected in zip(texts, detections, strict=True):
            language = chooser.language_of(text, detected, context)
            source = with_script(language, text)
            try:
                route = self.find(source, target)
            except InvalidRequestError:
                cause = f"the text is in {name_of(code_of(source))}, and "
                refusals.append(self._refusal(code_of(source), target, "source", cause))
                route = Route(code_of(source), (), refusal=str(refusals[-1]))
            certainty = detected.share_of(language)
            routes.append(Route(route.source, route.steps, certainty, route.refusal))
        if refusals and len(refusals) == len(texts):
            raise refusals[0]
        return routes

    def _find_sources(self, target: str) -> list[str]:
        """The languages that reach a target: directly, and then through the pivot."""
        direct = self._sources.get(target, {})
        through = self._sources.get(PIVOT, {}) if PIVOT in direct else {}
        others = (code for code in through if not are_written_alike(code, target))
        return list(dict.fromkeys([*direct, *others]))

    def _refusal(
        self, source: str | None, target: str, param: str, cause: str = ""
    ) -> InvalidRequestError:
        subject = f"{self._name} does not translate" if self._name else "no served model translates"
        way = f"from {source} into {target}" if source else f"into {target}"
        parts = [f"{cause}{subject} {way}", f"served pairs: {listing(self._models) or 'none'}"]
        if cause:
            parts.append("if it is in another language, set source")
        if not self._name and (pair := _to_serve(source or PIVOT, target)):
            parts.append(f"to serve this pair, run `attendant serve --languages {pair}`")
        return InvalidRequestError("; ".join(parts), param=param, code="unsupported_language")


def _to_serve(source: str, target: str) -> str | None:
    """The value of `serve --languages` that would add this pair, if it is a pair of languages."""
    if not (is_known(source) and is_known(target)):
        return None
    if canonical(source) == canonical(target) == PIVOT:
        return f"SOURCE-{PIVOT}"
    return None if are_written_alike(source, target) else f"{code_of(source)}-{code_of(target)}"
