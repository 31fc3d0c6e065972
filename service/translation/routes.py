"""Which models take a text from its language into another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from attendant.service.errors import InvalidRequestError, QueueFullError
from attendant.service.text_models import TextModel
from attendant.service.translation.detection import detect
from attendant.service.translation.languages import Pair, among, listing, name_of

PIVOT = "en"


@dataclass(frozen=True)
class Leg:
    model: TextModel = field(compare=False)
    pair: Pair


@dataclass(frozen=True)
class Route:
    source: str
    legs: Sequence[Leg]
    """Two through English, and none for a text that is in the target language."""
    certainty: float = field(default=1.0, compare=False)
    """The detector's, about the source."""


class Routes:
    def __init__(self, models: Iterable[TextModel], name: str | None = None) -> None:
        """Where two models have a pair, the first answers. `name` is the one that was asked for."""
        self._name = name
        self._models: dict[Pair, TextModel] = {}
        self._sources: dict[str, dict[str, None]] = {}
        for model in models:
            for pair in model.pairs:
                self._models.setdefault(pair, model)
                self._sources.setdefault(pair.target, {})[pair.source] = None

    @property
    def targets(self) -> list[str]:
        return list(self._sources)

    @cached_property
    def reach(self) -> dict[str, list[str]]:
        """Every language, with those that it is translated into."""
        reach: dict[str, list[str]] = {target: [] for target in self._sources}
        for target in sorted(self._sources):
            for source in self.sources_into(target):
                reach.setdefault(source, []).append(target)
        return dict(sorted(reach.items()))

    def sources_into(self, target: str) -> list[str]:
        """Those with a model for the pair come first."""
        direct = self._sources.get(among(target, self._sources), {})
        through = self._sources.get(PIVOT, {}) if PIVOT in direct else {}
        return [*direct, *(code for code in through if code not in direct and code != target)]

    def find(self, source: str | None, target: str) -> Route:
        """Without a source, from the first language that reaches the target."""
        target, sources = among(target, self._sources), self.sources_into(target)
        is_same = source is not None and among(source, [*sources, target]) == target
        if is_same and sources and target not in sources:
            return Route(target, ())
        if not sources or (code := among(source or sources[0], sources)) not in sources:
            way = f"from {source} into {target}" if source else f"into {target}"
            raise self._refusal(way, "source" if sources else "target")
        pairs = [Pair(code, target)]
        if pairs[0] not in self._models:
            pairs = [Pair(code, PIVOT), Pair(PIVOT, target)]
        return Route(code, tuple(Leg(self._models[pair], pair) for pair in pairs))

    def check_room(self, target: str) -> None:
        """Raise `QueueFullError` if every model that writes the target is full."""
        target, refusal = among(target, self._sources), None
        for source in self._sources.get(target, {}):
            try:
                self._models[Pair(source, target)].check_room()
                return
            except QueueFullError as error:
                refusal = error
        if refusal:
            raise refusal

    def detect(self, text: str, target: str, what: str) -> Route:
        """A text that is short or unclear is taken to be in the likeliest served language."""
        sources = self.sources_into(target)
        if not sources:
            raise self._refusal(f"into {target}", "target")
        detected = detect(text)
        if not detected.is_none_of(sources):
            source = max(sources, key=detected.share_of)
        elif not detected.is_none_of([target]):
            source = target
        else:
            way, name = f"from {detected.language} into {target}", name_of(detected.language or "")
            raise self._refusal(way, "source", f"{what} is in {name}, and ")
        return replace(self.find(source, target), certainty=detected.share_of(source))

    def _refusal(self, way: str, param: str, cause: str = "") -> InvalidRequestError:
        subject = f"{self._name} does not translate" if self._name else "no served model translates"
        way_out = "; if it is in another language, set source" if cause else ""
        return InvalidRequestError(
            f"{cause}{subject} {way}; served pairs: {listing(self._models) or 'none'}{way_out}",
            param=param,
            code="unsupported_language",
        )
