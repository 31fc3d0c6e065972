"""Decode a sentence again, with other settings, until its translation passes the quality checks.

The steps, of which each runs only if those before it failed:

1. The search's other hypotheses.
2. What the fault calls for: a changed fact protected, other placeholders, or a wider beam.
3. The same within each frame (`frames.py`).
4. The sentence in parts.
5. The least faulty translation with a warning, or if every fault is fatal, the source.
"""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import pairwise

from attendant.core.errors import InvalidRequestError
from attendant.core.warnings import ResultWarning
from attendant.runtime.engine.request import Hypothesis, SearchOptions
from attendant.service.tasks.translation import warnings
from attendant.service.tasks.translation.checks import RUN, Checker, Fault, Verdict, adds_negation
from attendant.service.tasks.translation.detection import detect
from attendant.service.tasks.translation.forms import own_span
from attendant.service.tasks.translation.frames import BARE, FRAMES, Frame
from attendant.service.tasks.translation.localization import Protection, protect_all
from attendant.service.tasks.translation.marks import Marked
from attendant.service.tasks.translation.plan import has_words
from attendant.service.tasks.translation.rendering import render
from attendant.service.tasks.translation.segments import Span, halves, trimmed
from attendant.service.tasks.translation.tags import Kind
from attendant.service.tasks.translation.units import Unit, fits, unit_of

WIDER_BEAM = 4
FIRST_FRAMES = 4
"""The others are only for a short sentence that would be left untranslated."""
MOST_REPAIRS = 4
"""In a row, within one frame."""
MOST_CUTS = 2
"""How often a sentence is halved."""
LONGER = 1.2
"""Parts are better than a short whole only if they give this many times its tokens."""
LEAST_CLAUSE_WORDS = 10
"""Without punctuation to cut at, a shorter sentence would be translated word by word."""

_OF_THE_SEARCH = {
    Fault.UNKNOWN_CHARACTER,
    Fault.TOO_SHORT,
    Fault.LOOP,
    Fault.LOST_MARK,
    Fault.EMPTY,
}
"""What a wider beam often mends."""


@dataclass(frozen=True, slots=True)
class Rendered:
    versions: Sequence[str]
    tokens: int
    warnings: Sequence[ResultWarning] = ()


@dataclass(frozen=True, slots=True)
class _Try:
    """One search for a sentence's translation, and what the checks made of its hypotheses."""

    unit: Unit
    search: SearchOptions
    verdicts: Sequence[Verdict]

    @property
    def faults(self) -> set[Fault]:
        return {verdict.fault for verdict in self.verdicts}


@dataclass(frozen=True)
class Retrier:
    checker: Checker
    search: SearchOptions
    alternatives: int = 0
    tolerated: frozenset[Fault] = frozenset()
    """Faults that are only warned of."""

    def at_once(self, unit: Unit, hypotheses: Sequence[Hypothesis]) -> Rendered | None:
        """The translation, if the hypotheses that are wanted pass with no more decoding."""
        verdicts = []
        for hypothesis in hypotheses[: self.alternatives + 1]:
            verdict = self.checker.screen(render(self.checker.planner, unit, hypothesis))
            if verdict is None or not self._passes(verdict):
                return None
            verdicts.append(verdict)
        return self._accepted(verdicts)

    async def settle(self, unit: Unit, hypotheses: Sequence[Hypothesis], cuts: int = 0) -> Rendered:
        """The best translation that any try gives. `hypotheses` are the first search's."""
        tries = await self._repaired(await self._judged(unit, self.search, hypotheses))
        if not self._passing(tries) and (language := self._other_language(tries[0])):
            return _untranslated(unit, warnings.other_language(unit.marked.plain(), language))
        for frames in self._rounds(tries, cuts):
            if not self._passing(tries):
                tries += await self._in_frames(unit, frames)
        if not self._passing(tries) and not cuts and (plainer := self._without_numbers(tries[0])):
            tries += await self._in_frames(plainer, [BARE, *self._frames(plainer)[:1]])
        if passing := self._passing(tries):
            return self._accepted(passing)

        verdicts = [verdict for each in tries for verdict in each.verdicts]
        if Fault.COPIED in tries[0].faults and _may_be_a_name(unit):
            verdicts = list(tries[0].verdicts)
        best = min(verdicts, key=_badness)
        if spans := _parts(unit, verdicts, best.fault, cuts):
            joined = await self._in_parts(unit, spans, cuts + 1)
            if _is_better(joined, best):
                return joined
        if best.fault.is_fatal:
            return _untranslated(unit, warnings.not_translated(unit.marked.plain(), best.fault))
        return self._accepted([best])

    def _passes(self, verdict: Verdict) -> bool:
        return verdict.fault == Fault.NONE or verdict.fault in self.tolerated

    def _passing(self, tries: Sequence[_Try]) -> list[Verdict]:
        """Those of the try that the model is surest of."""
        found = [passing for each in tries if (passing := [*filter(self._passes, each.verdicts)])]
        if Fault.COPIED in tries[0].faults and _may_be_a_name(tries[0].unit):
            found = [each for each in found if _is_confirmed(each[0], [best for best, *_ in found])]
        return max(found, key=lambda each: each[0].draft.score, default=[])

    def _accepted(self, verdicts: Sequence[Verdict]) -> Rendered:
        best, unknown = verdicts[0], self.checker.planner.manifest.unknown_token
        others = (each.draft for each in verdicts[1:])
        versions = [best.draft.text, *(d.text for d in others if not adds_negation(d, best.draft))]
        return Rendered(versions, len(best.draft.hypothesis.tokens), warnings.about(best, unknown))

    async def _judged(
        self, unit: Unit, search: SearchOptions, hypotheses: Sequence[Hypothesis]
    ) -> _Try:
        """Only as many as are needed. What ranks below an invention or a copy is much like it."""
        verdicts: list[Verdict] = []
        for hypothesis in hypotheses:
            verdicts.append(
                await self.checker.check(render(self.checker.planner, unit, hypothesis))
            )
            has_enough = sum(map(self._passes, verdicts)) > self.alternatives
            if has_enough or verdicts[0].fault in (Fault.INVENTED, Fault.COPIED):
                break
        return _Try(unit, search, verdicts)

    async def _decode(self, unit: Unit, search: SearchOptions) -> Sequence[Hypothesis]:
        checker = self.checker
        if not fits(checker.planner, unit):
            return ()
        decoded = checker.engine.decode([unit.sentence.prompt], search, checker.deadline)
        try:
            async with aclosing(decoded):
                return await anext(decoded)
        except InvalidRequestError:  # The cache has no room for the wider beam.
            return ()

    async def _repaired(self, first: _Try) -> list[_Try]:
        """A try, and those that follow from its faults."""
        tries = [first]
        while len(tries) <= MOST_REPAIRS and not self._passing(tries):
            if (repair := self._repair(tries[0].unit, tries[-1])) is None:
                break
            tries.append(await self._judged(*repair, await self._decode(*repair)))
        return tries

    def _repair(self, first: Unit, failed: _Try) -> tuple[Unit, SearchOptions] | None:
        """What to decode next. Facts are protected in `first`: those that changed, then all."""
        unit, search, faults = failed.unit, failed.search, failed.faults
        if faults <= {Fault.INVENTED, Fault.COPIED}:
            return None
        if Fault.LOST_MARK in faults:
            for atoms in (_least_lost(failed.verdicts), None):
                if (insisting := unit.marked.insisting(atoms)).marks != list(unit.marked.marks):
                    return self._varied(unit, insisting), search
        changed = (each.draft.facts for each in failed.verdicts if each.fault == Fault.CHANGED_FACT)
        if facts := next(changed, None):
            is_first = unit.marked.text == first.marked.text
            everything = protect_all(first.form.text, *self.checker.planner.conventions)
            marked = _protected(first, (is_first and facts.protections) or everything)
            if marked and marked.text != unit.marked.text:
                return self._varied(unit, marked), search
        if unit.form.atoms and not unit.attempt and faults - {Fault.UNKNOWN_CHARACTER}:
            return self._varied(replace(unit, attempt=1), unit.marked), search
        if not faults & _OF_THE_SEARCH or unit.marked.text != first.marked.text:
            return None
        wider = self._widened(search, faults)
        return None if wider == search else (unit, wider)

    def _widened(self, search: SearchOptions, faults: set[Fault]) -> SearchOptions:
        rows, unknown = self.checker.engine.rows, self.checker.planner.manifest.unknown_token
        search = replace(search, beam_size=max(search.beam_size, min(WIDER_BEAM, rows)))
        if Fault.LOOP in faults:
            search = replace(search, bans=replace(search.bans, no_repeat_ngram_size=RUN))
        if Fault.UNKNOWN_CHARACTER in faults and unknown is not None:
            suppressed = tuple(dict.fromkeys((*search.bans.suppressed, unknown)))
            search = replace(search, bans=replace(search.bans, suppressed=suppressed))
        return search

    def _varied(self, unit: Unit, marked: Marked) -> Unit:
        span, planner = (0, len(marked.text)), self.checker.planner
        return unit_of(
            planner, marked, span, unit.attempt, unit.frame, is_fragment=unit.sentence.is_fragment
        )

    def _rounds(self, tries: Sequence[_Try], cuts: int) -> list[Sequence[Frame]]:
        """A short sentence is tried in several frames at once, and a long one in each in turn."""
        planner, unit = self.checker.planner, tries[0].unit
        least = min(fault for each in tries for fault in each.faults)
        if not planner.checks or least == Fault.UNKNOWN_CHARACTER:
            return []
        frames, is_short = self._frames(unit), planner.is_short(unit.sentence.prompt.source_ids)
        if not (is_short or cuts) and least in (Fault.CHANGED_FACT, Fault.LOST_MARK):
            return []  # The model has left a clause out, and parts mend that.
        if cuts == MOST_CUTS or not (least.is_fatal or (is_short and not cuts)):
            return [frames[:1]]
        if is_short and not cuts:
            return [frames[:FIRST_FRAMES], frames[FIRST_FRAMES:] * least.is_fatal]
        return [[frame] for frame in frames[:FIRST_FRAMES]]

    def _frames(self, unit: Unit) -> list[Frame]:
        reads, text = self.checker.planner.tokenizer.reads, unit.form.text
        return [each for each in FRAMES if each.suits(text) and all(map(reads, each.around("")))]

    def _without_numbers(self, first: _Try) -> Unit | None:
        """With all of them protected. A price alone can set a model inventing."""
        if not first.faults & {Fault.INVENTED, Fault.COPIED}:
            return None
        unit = first.unit
        marked = _protected(unit, protect_all(unit.form.text, *self.checker.planner.conventions))
        return self._varied(unit, marked) if marked else None

    async def _in_frames(self, unit: Unit, frames: Sequence[Frame]) -> list[_Try]:
        async def tried(frame: Frame) -> list[_Try]:
            framed = self._varied(replace(unit, frame=frame), unit.marked)
            hypotheses = await self._decode(framed, self.search)
            return await self._repaired(await self._judged(framed, self.search, hypotheses))

        tasks = [asyncio.create_task(tried(frame)) for frame in frames]
        try:
            return [each for tries in await asyncio.gather(*tasks) for each in tries]
        finally:
            for task in tasks:
                task.cancel()

    def _other_language(self, first: _Try) -> str | None:
        """A model copies a language that it does not know, and no retry helps."""
        if Fault.COPIED not in first.faults:
            return None
        detected = detect(first.unit.marked.plain())
        return detected.language if detected.is_none_of([self.checker.planner.language]) else None

    async def _in_parts(self, unit: Unit, spans: Sequence[Span], cuts: int) -> Rendered:
        marked, view, planner = unit.marked, unit.marked.view(), self.checker.planner
        texts, done, tokens = list[str](), 0, 0
        found = [warnings.in_parts(marked.plain())]
        for span in (trimmed(view, span) for span in spans):
            if not has_words(view[slice(*span)]):
                continue
            part = unit_of(planner, marked, span)
            if hypotheses := await self._decode(part, self.search):
                rendered = await self.settle(part, hypotheses, cuts)
            else:
                rendered = _untranslated(part, warnings.unreadable_text(part.marked.plain()))
            start, stop = part.sentence.span
            ending = view[stop:].strip()
            texts += planner.kept(marked[done, start]), _unended(rendered.versions[0], part, ending)
            found += (warning for warning in rendered.warnings if warning.code != found[0].code)
            done, tokens = stop, tokens + rendered.tokens
        return Rendered(["".join(texts) + planner.kept(marked[done, len(view)])], tokens, found)


def _untranslated(unit: Unit, warning: ResultWarning) -> Rendered:
    return Rendered([unit.marked.written()], 0, [warning])


def _may_be_a_name(unit: Unit) -> bool:
    return unit.form.text[0].isupper() and len(unit.form.text.split()) == 1


def _is_confirmed(verdict: Verdict, others: Sequence[Verdict]) -> bool:
    """Pressed to translate a name, a model writes anything: `Pilot` for `peter`."""
    text = verdict.draft.text.lower()
    frames = [each.draft.unit.frame for each in others if each.draft.text.lower() == text]
    return len(frames) > 1 and not all(frame.lowers for frame in frames)


def _protected(unit: Unit, protections: Sequence[Protection]) -> Marked | None:
    """The sentence with these spans of its masked source protected. None if none can be."""
    found, done = [], 0
    for span, mark in sorted(protections, key=lambda each: (each[0][0], -each[0][1])):
        if (own := own_span(unit.marked, unit.form, span)) and own[0] >= done:
            found.append((own, unit.marked[own].around(mark)))
            done = own[1]
    return unit.marked.replace(found) if found else None


def _parts(unit: Unit, verdicts: Sequence[Verdict], least: Fault, cuts: int) -> list[Span]:
    """Around the protected spans that get lost, or around every mark, or else in half."""
    marked, view = unit.marked, unit.marked.view()
    if least in (Fault.LOST_MARK, Fault.EMPTY) and marked.marks:
        offsets = marked.offsets
        own = [verdict for verdict in verdicts if verdict.draft.unit.marked.text == marked.text]
        if (lost := _least_lost(own)) and cuts < MOST_CUTS:
            atoms = [at for at in offsets if marked.text[at] == Kind.ATOM]
            offsets = [atoms[index] for index in lost]
        return [(start + 1, stop) for start, stop in pairwise([-1, *offsets, len(marked.text)])]
    if cuts >= MOST_CUTS or least < Fault.TOO_SHORT or not (spans := halves(view)):
        return []
    is_clause = not view[slice(*spans[0])].rstrip()[-1:].isalnum()
    is_worth_it = is_clause or len(view.split()) >= LEAST_CLAUSE_WORDS
    return spans if is_worth_it or least in (Fault.TOO_SHORT, Fault.LOOP, Fault.EMPTY) else []


def _least_lost(verdicts: Sequence[Verdict]) -> Sequence[int]:
    return min((each.draft.lost for each in verdicts if each.draft.lost), key=len, default=())


def _badness(verdict: Verdict) -> tuple[Fault, int]:
    """The shortest of loops, the longest of what is too short, and otherwise the first."""
    sign = {Fault.LOOP: 1, Fault.TOO_SHORT: -1}.get(verdict.fault, 0)
    return verdict.fault, sign * len(verdict.draft.hypothesis.tokens)


def _is_better(joined: Rendered, whole: Verdict) -> bool:
    if whole.fault.is_fatal or whole.fault == Fault.LOOP:
        return joined.tokens > 0
    return joined.tokens >= LONGER * len(whole.draft.hypothesis.tokens)


def _unended(translated: str, part: Unit, following: str) -> str:
    """Models end what they take for a sentence."""
    is_added = following and not part.form.text.endswith(".")
    return translated.removesuffix(".") if is_added and not part.marked.marks else translated
