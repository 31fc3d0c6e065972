"""The retry stage: decode a segment again, in other ways, until it passes the quality checks.

Each step runs only if those before it failed:

1. The search's other hypotheses.
2. A repair for the fault: a changed fact protected, other placeholders, or a wider beam.
3. The same with each perturbation of the source, such as quotation marks around it.
4. The segment in parts.
5. The least faulty translation with a warning, or if every fault is fatal, the source.
"""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import pairwise

from attendant.core.errors import InvalidRequestError, shorten
from attendant.core.languages import name_of
from attendant.core.warnings import ResultWarning
from attendant.runtime.engine.request import Hypothesis, SearchOptions
from attendant.service.tasks.translation.checks import LOOP_NGRAM, Checker, Fault, Verdict, accept
from attendant.service.tasks.translation.detection import detect
from attendant.service.tasks.translation.facts import Protection, protect_all
from attendant.service.tasks.translation.masking import (
    PERTURBATIONS,
    UNPERTURBED,
    Perturbation,
    source_span,
)
from attendant.service.tasks.translation.restoration import restore
from attendant.service.tasks.translation.results import TranslationChunk
from attendant.service.tasks.translation.segmentation import (
    Segment,
    has_words,
    make_segment,
    pass_through,
)
from attendant.service.tasks.translation.sentences import Span, halves, trimmed
from attendant.service.tasks.translation.spans import ProtectedText, SpanKind

WIDER_BEAM = 4
FIRST_PERTURBATIONS = 4
"""How many are tried as a rule. The rest are for a short sentence that would stay untranslated."""
MOST_REPAIRS = 4
"""How many repairs are tried in a row, for one perturbation."""
MOST_CUTS = 2
"""How often a sentence is halved."""
LONGER = 1.2
"""Parts are better than a short whole only if they give this many times its tokens."""
LEAST_CLAUSE_WORDS = 10
"""Without punctuation to cut at, a shorter sentence would be translated word by word."""

UNREADABLE = "the model cannot read {}"
_FAILURES = {
    Fault.LOST_NEGATION: "lost the negation of",
    Fault.CHANGED_FACT: "changed a number, a currency or a unit of",
    Fault.LOST_SPAN: "lost a placeholder, a number or a tag of",
    Fault.COPIED: "only copied",
    Fault.INVENTED: "wrote something else in place of",
    Fault.EMPTY: "gave nothing for",
}
_SEARCH_FAULTS = {
    Fault.UNKNOWN_CHARACTER,
    Fault.TOO_SHORT,
    Fault.LOOP,
    Fault.LOST_SPAN,
    Fault.EMPTY,
}
"""The faults that a wider beam often cures."""


@dataclass(frozen=True, slots=True)
class _Attempt:
    """One search for a segment's translation, with the verdicts on its hypotheses."""

    segment: Segment
    search: SearchOptions
    verdicts: Sequence[Verdict]

    @property
    def faults(self) -> set[Fault]:
        return {verdict.fault for verdict in self.verdicts}


@dataclass(frozen=True)
class Retrier:
    """Retries the failed segments of one request."""

    checker: Checker
    search: SearchOptions
    alternatives: int

    async def retry(
        self, segment: Segment, hypotheses: Sequence[Hypothesis], cuts: int = 0
    ) -> TranslationChunk:
        """The best translation that any attempt gives. `hypotheses` are the first search's.

        `cuts` is how many times the sentence has been split to get this segment.
        """
        attempts = await self._repaired(await self._checked(segment, self.search, hypotheses))
        if not self._passing(attempts) and (language := self._other_language(attempts[0])):
            return _untranslated(segment, f"{{}} seems to be in {name_of(language)}")
        for perturbations in self._rounds(attempts, cuts):
            if not self._passing(attempts):
                attempts += await self._perturbed(segment, perturbations)
        if not (self._passing(attempts) or cuts):
            attempts += await self._without_numbers(attempts[0])
        if passing := self._passing(attempts):
            return accept(segment, passing)

        verdicts = [verdict for each in attempts for verdict in each.verdicts]
        if Fault.COPIED in attempts[0].faults and _may_be_a_name(segment):
            verdicts = list(attempts[0].verdicts)
        best = min(verdicts, key=_badness)
        if spans := _parts(segment, verdicts, best.fault, cuts):
            joined = await self._in_parts(segment, spans, cuts + 1)
            if _is_better(joined, best):
                return joined
        if best.fault.is_fatal:
            return _untranslated(segment, f"the model {_FAILURES[best.fault]} {{}}")
        return accept(segment, [best])

    def _passing(self, attempts: Sequence[_Attempt]) -> list[Verdict]:
        """The passing verdicts of the attempt with the best score. Empty if none passed."""
        passing = (list(filter(self.checker.passes, each.verdicts)) for each in attempts)
        found = list(filter(None, passing))
        if Fault.COPIED in attempts[0].faults and _may_be_a_name(attempts[0].segment):
            found = [each for each in found if _is_confirmed(each[0], [best for best, *_ in found])]
        return max(found, key=lambda each: each[0].candidate.score, default=[])

    async def _checked(
        self, segment: Segment, search: SearchOptions, hypotheses: Sequence[Hypothesis]
    ) -> _Attempt:
        """Check hypotheses until enough pass. Those below an invention or a copy resemble it."""
        verdicts: list[Verdict] = []
        for hypothesis in hypotheses:
            candidate = restore(self.checker.model, segment, hypothesis)
            verdicts.append(await self.checker.check(candidate))
            has_enough = sum(map(self.checker.passes, verdicts)) > self.alternatives
            if has_enough or verdicts[0].fault in (Fault.INVENTED, Fault.COPIED):
                break
        return _Attempt(segment, search, verdicts)

    async def _decode(self, segment: Segment, search: SearchOptions) -> Sequence[Hypothesis]:
        """Search again. Empty if the segment does not fit the model, or the beam its KV cache."""
        checker = self.checker
        if not checker.model.fits(segment.tokenized.ids):
            return ()
        decoded = checker.engine.decode([segment.prompt], search, checker.deadline)
        try:
            async with aclosing(decoded):
                return await anext(decoded)
        except InvalidRequestError:  # The cache has no room for the wider beam.
            return ()

    async def _repaired(self, first: _Attempt) -> list[_Attempt]:
        """An attempt, followed by the repairs that its faults call for."""
        attempts = [first]
        while len(attempts) <= MOST_REPAIRS and not self._passing(attempts):
            if (repair := self._repair(attempts[0].segment, attempts[-1])) is None:
                break
            attempts.append(await self._checked(*repair, await self._decode(*repair)))
        return attempts

    def _repair(self, first: Segment, failed: _Attempt) -> tuple[Segment, SearchOptions] | None:
        """What to decode after a failure, if anything.

        Facts are protected in `first`, the segment before any repair: the changed ones, then all.
        """
        segment, search, faults = failed.segment, failed.search, failed.faults
        if faults <= {Fault.INVENTED, Fault.COPIED}:
            return None
        if Fault.LOST_SPAN in faults:
            for placeholders in (_least_lost(failed.verdicts), None):
                forced = segment.source.forcing_terms(placeholders)
                if forced.spans != list(segment.source.spans):
                    return self._remasked(segment, forced), search
        changed = (
            each.candidate.facts for each in failed.verdicts if each.fault == Fault.CHANGED_FACT
        )
        if facts := next(changed, None):
            is_first = segment.source.text == first.source.text
            everything = protect_all(first.masked.text, *self.checker.model.conventions)
            source = _with_protections(first, (is_first and facts.protections) or everything)
            if source and source.text != segment.source.text:
                return self._remasked(segment, source), search
        has_other_placeholders = segment.masked.placeholders and not segment.placeholder_set
        if has_other_placeholders and faults - {Fault.UNKNOWN_CHARACTER}:
            return self._remasked(replace(segment, placeholder_set=1), segment.source), search
        if not faults & _SEARCH_FAULTS or segment.source.text != first.source.text:
            return None
        wider = self._widened(search, faults)
        return None if wider == search else (segment, wider)

    def _widened(self, search: SearchOptions, faults: set[Fault]) -> SearchOptions:
        """A wider beam, which also bans repeats or the unknown token if those were the fault."""
        rows, unknown = self.checker.engine.rows, self.checker.model.unknown_token
        search = replace(search, beam_size=max(search.beam_size, min(WIDER_BEAM, rows)))
        if Fault.LOOP in faults:
            search = replace(search, bans=replace(search.bans, no_repeat_ngram_size=LOOP_NGRAM))
        if Fault.UNKNOWN_CHARACTER in faults and unknown is not None:
            suppressed = tuple(dict.fromkeys((*search.bans.suppressed, unknown)))
            search = replace(search, bans=replace(search.bans, suppressed=suppressed))
        return search

    def _remasked(self, segment: Segment, source: ProtectedText) -> Segment:
        """A segment for `source`, with the placeholder set and the perturbation of `segment`."""
        span, model = (0, len(source.text)), self.checker.model
        return make_segment(
            model,
            source,
            span,
            segment.placeholder_set,
            segment.perturbation,
            is_fragment=segment.is_fragment,
        )

    def _rounds(self, attempts: Sequence[_Attempt], cuts: int) -> list[Sequence[Perturbation]]:
        """The perturbations to try, in rounds: several at once only for a short sentence."""
        model, segment = self.checker.model, attempts[0].segment
        least = min(fault for each in attempts for fault in each.faults)
        if not model.checks or least == Fault.UNKNOWN_CHARACTER:
            return []
        suited, is_short = self._perturbations(segment), model.is_short(segment.tokenized.ids)
        if not (is_short or cuts) and least in (Fault.CHANGED_FACT, Fault.LOST_SPAN):
            return []  # The model has left a clause out, and translating in parts brings it back.
        if cuts == MOST_CUTS or not (least.is_fatal or (is_short and not cuts)):
            return [suited[:1]]
        if is_short and not cuts:
            return [suited[:FIRST_PERTURBATIONS], suited[FIRST_PERTURBATIONS:] * least.is_fatal]
        return [[each] for each in suited[:FIRST_PERTURBATIONS]]

    def _perturbations(self, segment: Segment) -> list[Perturbation]:
        reads, text = self.checker.model.reads, segment.masked.text
        return [
            each for each in PERTURBATIONS if each.suits(text) and all(map(reads, each.apply("")))
        ]

    async def _without_numbers(self, first: _Attempt) -> list[_Attempt]:
        """Try with all the numbers protected, since a price alone can set a model inventing."""
        if not first.faults & {Fault.INVENTED, Fault.COPIED}:
            return []
        numbers = protect_all(first.segment.masked.text, *self.checker.model.conventions)
        if not (source := _with_protections(first.segment, numbers)):
            return []
        segment = self._remasked(first.segment, source)
        return await self._perturbed(segment, [UNPERTURBED, *self._perturbations(segment)[:1]])

    async def _perturbed(
        self, segment: Segment, perturbations: Sequence[Perturbation]
    ) -> list[_Attempt]:
        """Decode and repair the segment under each perturbation, all at once."""

        async def tried(perturbation: Perturbation) -> list[_Attempt]:
            changed = self._remasked(replace(segment, perturbation=perturbation), segment.source)
            hypotheses = await self._decode(changed, self.search)
            return await self._repaired(await self._checked(changed, self.search, hypotheses))

        tasks = [asyncio.create_task(tried(each)) for each in perturbations]
        try:
            return [each for attempts in await asyncio.gather(*tasks) for each in attempts]
        finally:
            for task in tasks:
                task.cancel()

    def _other_language(self, first: _Attempt) -> str | None:
        """The language of a copied source, if it is not the one asked for. No retry helps then."""
        if Fault.COPIED not in first.faults:
            return None
        detected = detect(first.segment.source.plain())
        return detected.language if detected.is_none_of([self.checker.model.source]) else None

    async def _in_parts(
        self, segment: Segment, spans: Sequence[Span], cuts: int
    ) -> TranslationChunk:
        """Translate each range of the segment apart, and join the results."""
        source, view, model = segment.source, segment.source.view(), self.checker.model
        texts, done, tokens = list[str](), 0, 0
        quoted = repr(shorten(source.plain()))
        message = f"no translation of all of {quoted} was sound, so it was translated in parts"
        found = [ResultWarning("translated_in_parts", message)]
        for span in (trimmed(view, span) for span in spans):
            if not has_words(view[slice(*span)]):
                continue
            part = make_segment(model, source, span)
            if hypotheses := await self._decode(part, self.search):
                chunk = await self.retry(part, hypotheses, cuts)
            else:
                chunk = _untranslated(part, UNREADABLE)
            start, stop = part.span
            translated = _unended(chunk.versions[0], part, view[stop:].strip())
            texts += pass_through(model, source[done, start]), translated
            found += (warning for warning in chunk.warnings if warning.code != found[0].code)
            done, tokens = stop, tokens + chunk.completion_tokens
        texts.append(pass_through(model, source[done, len(view)]))
        return segment.translated(["".join(texts)], tokens, found)


def not_translated(source: ProtectedText, reason: str) -> ResultWarning:
    """The warning for a text that is left as it is. `reason` has `{}` where the text is quoted."""
    reason = reason.format(repr(shorten(source.plain())))
    return ResultWarning("not_translated", f"{reason}, so it is left as is")


def _untranslated(segment: Segment, reason: str) -> TranslationChunk:
    warning = not_translated(segment.source, reason)
    return segment.translated([segment.source.written()], 0, [warning])


def _may_be_a_name(segment: Segment) -> bool:
    return segment.masked.text[0].isupper() and len(segment.masked.text.split()) == 1


def _is_confirmed(verdict: Verdict, others: Sequence[Verdict]) -> bool:
    """Whether two perturbations agree. Pressed to translate a name, a model writes anything."""
    text = verdict.candidate.text.lower()
    agreeing = [each.candidate.segment for each in others if each.candidate.text.lower() == text]
    return len(agreeing) > 1 and not all(each.perturbation.lowers for each in agreeing)


def _with_protections(segment: Segment, protections: Sequence[Protection]) -> ProtectedText | None:
    """The source with these ranges of its masked text protected. None if none can be."""
    found, done = [], 0
    for span, protected in sorted(protections, key=lambda each: (each[0][0], -each[0][1])):
        if (own := source_span(segment.source, segment.masked, span)) and own[0] >= done:
            found.append((own, segment.source[own].around(protected)))
            done = own[1]
    return segment.source.replace(found) if found else None


def _parts(segment: Segment, verdicts: Sequence[Verdict], least: Fault, cuts: int) -> list[Span]:
    """Where to split a segment: around its lost spans, or around all spans, or else in half."""
    source, view = segment.source, segment.source.view()
    if least in (Fault.LOST_SPAN, Fault.EMPTY) and source.spans:
        offsets = source.offsets
        own = [each for each in verdicts if each.candidate.segment.source.text == source.text]
        if (lost := _least_lost(own)) and cuts < MOST_CUTS:
            placeholders = [at for at in offsets if source.text[at] == SpanKind.PLACEHOLDER]
            offsets = [placeholders[index] for index in lost]
        return [(start + 1, stop) for start, stop in pairwise([-1, *offsets, len(source.text)])]
    if cuts >= MOST_CUTS or least < Fault.TOO_SHORT or not (spans := halves(view)):
        return []
    is_clause = not view[slice(*spans[0])].rstrip()[-1:].isalnum()
    is_worth_it = is_clause or len(view.split()) >= LEAST_CLAUSE_WORDS
    return spans if is_worth_it or least in (Fault.TOO_SHORT, Fault.LOOP, Fault.EMPTY) else []


def _least_lost(verdicts: Sequence[Verdict]) -> Sequence[int]:
    """The lost placeholders of the candidate that lost the fewest."""
    return min(filter(None, (each.candidate.lost for each in verdicts)), key=len, default=())


def _badness(verdict: Verdict) -> tuple[Fault, int]:
    """A sort key: by fault, then the shortest of loops or the longest of what is too short."""
    sign = {Fault.LOOP: 1, Fault.TOO_SHORT: -1}.get(verdict.fault, 0)
    return verdict.fault, sign * len(verdict.candidate.hypothesis.tokens)


def _is_better(joined: TranslationChunk, whole: Verdict) -> bool:
    if whole.fault.is_fatal or whole.fault == Fault.LOOP:
        return joined.completion_tokens > 0
    return joined.completion_tokens >= LONGER * len(whole.candidate.hypothesis.tokens)


def _unended(translated: str, part: Segment, following: str) -> str:
    """Remove the full stop that a model adds to a part in the middle of a sentence."""
    is_added = following and not part.masked.text.endswith(".")
    return translated.removesuffix(".") if is_added and not part.source.spans else translated
