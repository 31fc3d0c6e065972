"""The translation task: plan the sentences, have the engine decode them, put the texts together."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import islice

from attendant.core.errors import InvalidRequestError
from attendant.core.language_pairs import Pair
from attendant.core.warnings import ResultWarning
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.transformer import Bundle, Manifest
from attendant.runtime.engine.engine import Engine
from attendant.runtime.engine.request import Bans, Hypothesis, SearchOptions
from attendant.runtime.tokenizer import Tokenizer
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.model import (
    Handler,
    LoadedModel,
    Task,
    TaskRequest,
)
from attendant.service.tasks.translation.checks import Checker, Fault
from attendant.service.tasks.translation.glossary import Glossary
from attendant.service.tasks.translation.localization import localized_prices
from attendant.service.tasks.translation.marks import Marked
from attendant.service.tasks.translation.ordered import Later, in_order
from attendant.service.tasks.translation.plan import Planner
from attendant.service.tasks.translation.prompts import prompts_for
from attendant.service.tasks.translation.protection import protect
from attendant.service.tasks.translation.retry import Rendered, Retrier
from attendant.service.tasks.translation.units import Unit, units
from attendant.service.tasks.translation.warnings import unreadable_text

INLINE_CHARACTERS = 1000
"""Up to here, planning takes about as long as handing it to a thread would."""
SLICE_SENTENCES = 200
RETRIED_AT_ONCE = 8


@dataclass(frozen=True, slots=True)
class Piece:
    """A sentence with what stands around it. A text's pieces join to its whole translation."""

    index: int
    versions: Sequence[str]
    """The best translation, then the alternatives."""
    warnings: Sequence[ResultWarning] = ()
    prompt_tokens: int = 0
    completion_tokens: int = 0
    is_last: bool = True


@dataclass(frozen=True, kw_only=True)
class TranslationRequest(TaskRequest[Piece]):
    texts: Sequence[str]
    pair: Pair
    search: SearchOptions
    alternatives: int
    split_sentences: bool
    glossary: Mapping[str, str] = field(default_factory=dict)
    tagged: bool = False
    """Whether the texts are a document's, with its markup as tags."""


@dataclass(frozen=True, slots=True)
class _Slot:
    """A sentence's place in its text. A text without words has one, with no sentence."""

    index: int
    before: str
    unit: Unit | None = None
    after: str | None = None
    """Only in a text's last."""
    warnings: Sequence[ResultWarning] = ()

    def filled(self, rendered: Rendered) -> Piece:
        read = len(self.unit.sentence.prompt.source) if self.unit else 0
        versions = [self.before + version + (self.after or "") for version in rendered.versions]
        is_last = self.after is not None
        return Piece(self.index, versions, rendered.warnings, read, rendered.tokens, is_last)


class Translator:
    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer,
        manifest: Manifest,
        prompts: Mapping[Pair, str],
        *,
        checks: bool = True,
    ) -> None:
        self._engine = engine
        self._bans = Bans(suppressed=manifest.banned_tokens)
        self._planner = lru_cache(maxsize=1024)(
            lambda pair: Planner(
                tokenizer, manifest, pair.source, prompts[pair], pair.target, checks
            )
        )
        self._pairs = prompts.keys()

    async def translate(self, job: TranslationRequest) -> AsyncGenerator[Piece]:
        """At least one piece for each text, in order. Closing the generator cancels the rest."""
        if job.pair not in self._pairs:  # During an update, the caller may know other pairs.
            fault = f"the model does not translate {job.pair}"
            raise InvalidRequestError(fault, param="source", code="unsupported_language")
        with self._engine.queue.slot():
            slots = await self._plan(job)
            async with aclosing(in_order(self._pieces(job, slots), RETRIED_AT_ONCE)) as pieces:
                async for piece in pieces:
                    yield piece

    async def _plan(self, job: TranslationRequest) -> list[_Slot]:
        """A long job goes in slices, so others get turns and it can stop."""
        planned = _slots(self._planner(job.pair), job)

        def next_slice() -> list[_Slot]:
            return list(islice(planned, SLICE_SENTENCES))

        is_short = sum(map(len, [*job.texts, *job.glossary])) <= INLINE_CHARACTERS
        slots: list[_Slot] = []
        while found := next_slice() if is_short else await asyncio.to_thread(next_slice):
            slots += found
        return slots

    async def _pieces(
        self, job: TranslationRequest, slots: list[_Slot]
    ) -> AsyncGenerator[Piece | Later[Piece]]:
        search = replace(job.search, bans=self._bans) if self._bans else job.search
        planner = self._planner(job.pair)
        checker = Checker(self._engine, planner, job.deadline)
        retrier = Retrier(checker, search, job.alternatives, _tolerated(job, planner))
        prompts = [slot.unit.sentence.prompt for slot in slots if slot.unit]
        async with aclosing(self._engine.decode(prompts, search, job.deadline)) as decoded:
            for slot in slots:
                if slot.unit is None:
                    yield slot.filled(Rendered([""], 0, slot.warnings))
                    continue
                hypotheses = await anext(decoded)
                if rendered := retrier.at_once(slot.unit, hypotheses):
                    yield slot.filled(rendered)
                else:
                    yield Later(partial(_settled, retrier, slot, slot.unit, hypotheses))
                if slot.unit.form.anchors:
                    await asyncio.sleep(0)  # Aligning takes a while, and many may be ready.


async def _settled(
    retrier: Retrier, slot: _Slot, unit: Unit, hypotheses: Sequence[Hypothesis]
) -> Piece:
    return slot.filled(await retrier.settle(unit, hypotheses))


def _tolerated(job: TranslationRequest, planner: Planner) -> frozenset[Fault]:
    """A text that is to reach the model whole is not cut up for a lesser fault."""
    if job.split_sentences:
        return frozenset()
    return frozenset(
        [Fault.UNKNOWN_CHARACTER, Fault.TOO_SHORT, *[Fault.LOOP] * (not planner.checks)]
    )


def _slots(planner: Planner, job: TranslationRequest) -> Iterator[_Slot]:
    glossary, split, reads = Glossary(job.glossary), job.split_sentences, planner.tokenizer.reads
    for index, text in enumerate(job.texts):
        marked = Marked.of(text, tagged=job.tagged)
        marked = protect(marked, glossary, reads, has_layout=split)
        if planner.checks and marked.marks:
            marked = localized_prices(marked, *planner.conventions)
        slot, done = _Slot(index, ""), 0
        for unit in units(planner, marked, index, split=split):
            if slot.unit:
                yield slot
            start, stop = unit.sentence.span
            slot, done = _Slot(index, planner.kept(marked[done, start]), unit), stop
        if slot.unit is None and not all(map(reads, filter(str.isalpha, set(text)))):
            slot = replace(slot, warnings=[unreadable_text(marked.plain())])
        yield replace(slot, after=planner.kept(marked[done, len(marked.text)]))


def _names(name: str, config: ModelConfig, bundle: Bundle | EncoderBundle) -> list[str]:
    translates = isinstance(bundle, Bundle) and prompts_for(name, config, bundle.manifest)
    return ["translation"] if translates else []


def _load(model: LoadedModel[Bundle, Engine]) -> Handler:
    manifest, checks = model.bundle.manifest, model.config.quality_checks
    prompts = prompts_for(model.name, model.config, manifest)
    return Translator(
        model.engine, model.shared(Tokenizer), manifest, prompts, checks=checks
    ).translate


TRANSLATION = Task(TranslationRequest, _names, _load)
