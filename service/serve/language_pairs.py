"""`serve --languages`: add a model to the config for each pair that its own models lack."""

from collections.abc import Callable, Iterable, Sequence

from attendant.core.errors import StartupError, shorten
from attendant.core.languages import (
    PIVOT,
    Pair,
    are_written_alike,
    canonical,
    is_known,
    name_of,
    pair_among,
    parse_pair,
)
from attendant.export.process import say
from attendant.runtime.bundle.files import Precision
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.bundles import Bundles
from attendant.service.config.schema import Config, ModelConfig, default_name
from attendant.service.serve.bundles import is_exported
from attendant.service.serve.opus_mt import HubUnavailableError, find_model, usual_model
from attendant.service.store.records import Versioned
from attendant.service.store.store import open_store
from attendant.service.tasks.translation.prompts import prompts_for


class PairRecord(Versioned):
    """What the hub has for a pair, kept in the store so that a later start need not ask."""

    source: str | None
    """The model's hub id, or None if no one model translates the pair."""


def parse_pairs(flags: Iterable[str]) -> list[Pair]:
    """Parse the values of `--languages`, each a pair or several with commas between them."""
    pairs = []
    for text in (part.strip() for flag in flags for part in flag.split(",")):
        try:
            pairs.append(pair := parse_pair(text))
        except ValueError:
            raise StartupError(
                f"--languages takes pairs such as de-en,en-es, and {shorten(text)!r} is not one"
            ) from None
        if unknown := [code for code in pair if not is_known(code)]:
            raise StartupError(f"--languages {text}: {unknown[0]} is not the code of a language")
        if are_written_alike(*pair):
            raise StartupError(f"--languages {text} names one language twice")
    return list(dict.fromkeys(pairs))


def with_pairs(
    config: Config,
    pairs: Sequence[Pair],
    provide: Callable[[Config], Bundles],
    precision: Precision | None = None,
) -> tuple[Config, Bundles]:
    """The config with the models that the pairs need, and the bundles of all its models."""
    bundles = provide(config)
    if not pairs:
        return config, bundles
    chooser = _Chooser(config, bundles, precision)
    for pair in pairs:
        chooser.add(pair)
    changed = {name: new for name, new in chooser.models.items() if new != config.models.get(name)}
    added = provide(config.model_copy(update={"models": changed}))
    return config.model_copy(update={"models": chooser.models}), bundles | added


class _Chooser:
    """Adds OPUS-MT models to `models`, a copy of the config's, for one pair after another."""

    def __init__(self, config: Config, bundles: Bundles, precision: Precision | None) -> None:
        self.models = dict(config.models)
        self._config, self._precision, self._store = config, precision, open_store(config)
        self._served = {
            name: list(prompts_for(name, config.models[name], bundle.manifest))
            for name, bundle in bundles.of_kind(Bundle).items()
        }

    def add(self, pair: Pair) -> None:
        """Serve a pair with one model, or else with two that pivot through English."""
        steps = [Pair(pair.source, PIVOT), Pair(PIVOT, pair.target)]
        has_english = PIVOT in map(canonical, pair)
        try:
            if self._add_directly(pair):
                return
        except HubUnavailableError as error:
            if has_english or not all(map(self._is_served, steps)):
                raise
            say(f"{pair} goes through English: {error}")
            return
        if has_english:
            raise _no_model(pair, pair)
        for step in steps:
            if not self._add_directly(step):
                raise _no_model(pair, step)
        self._remember(pair, None)
        say(f"OPUS-MT has no model for {pair}, so it goes through English")

    def _add_directly(self, pair: Pair) -> bool:
        """Serve a pair with one model. False if there is none."""
        if self._is_served(pair):
            return True
        if (source := self._source_for(pair)) is None:
            return False
        having = (n for n, m in self.models.items() if m.source == source and m.prompt is None)
        name = next(having, None) or self._free_name(source)
        self._served.setdefault(name, []).append(pair)
        model = self.models.get(name) or ModelConfig(source=source, precision=self._precision)
        languages = [str(each) for each in self._served[name]]
        self.models[name] = model.model_copy(update={"languages": languages})
        return True

    def _is_served(self, pair: Pair) -> bool:
        return any(pair_among(pair, pairs) in pairs for pairs in self._served.values())

    def _source_for(self, pair: Pair) -> str | None:
        """The pair's hub id: from the store, the hub, or offline from an earlier export."""
        if record := self._store.read(PairRecord, _key(pair)):
            return record.source
        try:
            source = find_model(pair)
        except HubUnavailableError:
            usual = ModelConfig(source=usual_model(pair), precision=self._precision)
            if is_exported(self._config.model_copy(update={"models": {"usual": usual}}), "usual"):
                return usual.source
            raise
        if source:
            self._remember(pair, source)
        return source

    def _remember(self, pair: Pair, source: str | None) -> None:
        self._store.objects.create(_key(pair), PairRecord(source=source).model_dump_json().encode())

    def _free_name(self, source: str) -> str:
        name = default_name(source)
        while name in self.models:
            name += "-hub"
        return name


def _key(pair: Pair) -> str:
    return f"pairs/{pair}.json"


def _no_model(pair: Pair, missing: Pair) -> StartupError:
    return StartupError(
        f"--languages {pair}: OPUS-MT has no model from {name_of(missing.source)} into "
        f"{name_of(missing.target)}; serve one with many languages, such as "
        "--model facebook/m2m100_418M"
    )
