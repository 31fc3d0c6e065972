"""The quality checks of a translation. One that fails is decoded again (`retry.py`).

Most checks read only the text. Those for invented and omitted words are contrastive: the model
scores its own output against another source. That costs a forced decoding, so they run only on
suspects, which the search's scores and cross-attention point out for free.

The thresholds were set on t5-small.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np
import regex

from attendant.runtime.engine.engine import Engine
from attendant.service.tasks.translation.detection import detect
from attendant.service.tasks.translation.frames import BARE
from attendant.service.tasks.translation.negation import negating_prefixes, negations
from attendant.service.tasks.translation.plan import Planner
from attendant.service.tasks.translation.rendering import Draft
from attendant.service.tasks.translation.segments import Span

RUN = 4
"""Tokens. A loop repeats such a run at least twice more than its source repeats any."""
LEAST_SHARE = 0.6
"""Of its source's tokens, less a few, that a whole translation has."""
SPARE_TOKENS = 3

SUSPECT_SCORE = -0.55
"""An output whose mean log-probability is lower may be invented."""
UNSURE_TOKEN = -1.7
"""A long one only if its first token's is this low too: that is how an invention begins."""
LONG_SUSPECT_SCORE, UNSURE_START = -0.45, -1.2
"""Or if these hold for all of it and for its first four tokens."""
LEAST_GAIN = 1.3
"""An output's gain is its mean log-probability, less the same given an empty source."""
SAFE_GAIN = 2.5
OPENING_TOKENS = 8
LEAST_OPENING_GAIN, SAFE_OPENING_GAIN = 1.5, 3.0
"""Of a long output, which may invent its first clause and translate the rest."""
UNEXPLAINED_SHARE = 0.08
"""Between those two gains, an output is invented if so many of its words are unexplained."""
UNSURE_WORD = -1.0
"""An unexplained word has a lower log-probability, and next to no gain or attention."""
LEAST_WORD_GAIN = 0.7
LEAST_WORD_ATTENTION = 0.33

UNREAD = 0.05
"""A source word is suspect if no token of the output gave it this much attention."""
SOUGHT = 0.33
"""And if the decoder looked at it so much to choose a token, or the output is far shorter."""
MESSAGE_WORDS = 8
"""In a longer sentence, a retry for one word does harm as often as good."""
LEAST_LOSS = 2.0
"""Taking a translated word out of the source lowers the output's log-probability by this much."""
LEAST_TOKEN_LOSS = 1.5
"""And for a negation, one token's by this much. Small losses add up over a long sentence."""

SURE_NAME = -0.15
"""At this mean log-probability, a capitalised word that comes back is a name, or a shared word."""
COPIED_RUN = 4
"""So many words in a row, nearly all in lower case, are no name."""

_WORD = regex.compile(r"[\p{L}\p{M}]++")
_QUOTATION = regex.compile(r'(?<=\w.*)["“„«][^"“”»]*+["“”»]')
_WHOLE_WORD = regex.compile(r"(?<![\w'’])[\p{L}\p{M}]++(?!['’])")


class Fault(IntEnum):
    """From the least harm to the most."""

    NONE = auto()
    UNKNOWN_CHARACTER = auto()
    OMITTED_WORD = auto()
    PARTLY_COPIED = auto()
    TOO_SHORT = auto()
    LOOP = auto()
    LOST_NEGATION = auto()
    CHANGED_FACT = auto()
    LOST_MARK = auto()
    """A placeholder is missing, or the tags have no room."""
    COPIED = auto()
    INVENTED = auto()
    EMPTY = auto()

    @property
    def is_fatal(self) -> bool:
        """Such a translation is never returned. Any other may be, with a warning."""
        return self >= Fault.LOST_NEGATION


@dataclass(frozen=True, slots=True)
class Verdict:
    draft: Draft
    fault: Fault
    words: str = ""
    """Those of the source that were omitted or copied."""


@dataclass(frozen=True)
class Checker:
    engine: Engine
    planner: Planner
    deadline: float

    def screen(self, draft: Draft) -> Verdict | None:
        """The checks that cost nothing. None for a suspect, which needs `check`."""
        verdict = self._by_text(draft)
        if verdict.fault >= Fault.COPIED or not self.planner.checks:
            return verdict
        is_suspect = _may_be_invented(draft) or any(self._possibly_lost(draft))
        return None if is_suspect else verdict

    async def check(self, draft: Draft) -> Verdict:
        verdict = self._by_text(draft)
        if verdict.fault >= Fault.COPIED or not self.planner.checks:
            return verdict
        if _may_be_invented(draft):
            if self._is_in_source_language(draft.output):
                return Verdict(draft, Fault.COPIED)
            if await self._is_invented(draft):
                return Verdict(draft, Fault.INVENTED)
        source, frame = draft.unit.form.text, draft.unit.frame
        for fault, (start, stop) in self._possibly_lost(draft):
            if fault > verdict.fault:
                without = " ".join((source[:start] + source[stop:]).split())
                scores = await self._scores(draft.hypothesis.tokens, frame.around(without))
                losses = np.diff(draft.hypothesis.totals, prepend=0) - scores
                is_spread = fault == Fault.LOST_NEGATION and losses.max() < LEAST_TOKEN_LOSS
                if losses.sum() < LEAST_LOSS or is_spread:
                    verdict = Verdict(draft, fault, _whole_word(source, start, stop))
        return verdict

    def _by_text(self, draft: Draft) -> Verdict:
        tokens = draft.hypothesis.tokens
        source = draft.unit.sentence.prompt.source_ids[self.planner.own_tokens :]
        if not draft.output:
            return Verdict(draft, Fault.EMPTY)
        copy = self._copy(draft) if self.planner.checks else None
        if copy and copy.fault.is_fatal:
            return copy
        if not draft.text:
            return Verdict(draft, Fault.LOST_MARK)
        if draft.facts.is_changed:
            return Verdict(draft, Fault.CHANGED_FACT)
        if not draft.hypothesis.ended or _loops(source, tokens):
            return Verdict(draft, Fault.LOOP)
        if len(tokens) < LEAST_SHARE * len(source) - SPARE_TOKENS:
            return Verdict(draft, Fault.TOO_SHORT)
        has_unknown = self.planner.manifest.unknown_token in tokens
        return copy or Verdict(draft, Fault.UNKNOWN_CHARACTER if has_unknown else Fault.NONE)

    def _copy(self, draft: Draft) -> Verdict | None:
        """Whether the output has the source's own words, wholly or for a stretch."""
        if len({each.language for each in self.planner.conventions}) == 1:
            return None
        stand_ins = {atom.stand_in.lower() for atom in draft.unit.form.atoms}
        kept = {word for stand_in in stand_ins for word in _WORD.findall(stand_in)}
        ours = [word for word in _WORD.findall(draft.unit.form.text) if word.lower() not in kept]
        theirs = [word for word in _WORD.findall(draft.output.lower()) if word not in kept]
        written = set(theirs)
        same = [word for word in ours if word.lower() in written]
        if not same:
            return None
        if written <= {word.lower() for word in same}:
            is_name = len(same) == len(ours) <= 3 and not any(map(str.islower, ours))
            is_symbol = len(same) == len(ours) and _are_symbols(draft.unit.form.text, self.planner)
            # Within quotation marks, a model is sure of any single word.
            is_sure = draft.score > SURE_NAME and (draft.unit.frame == BARE or len(ours) > 1)
            is_sound = is_symbol or (is_name and is_sure)
            return None if is_sound else Verdict(draft, Fault.COPIED)
        if sum(map(str.islower, same)) < 2:
            return None
        is_retry = draft.unit.frame != BARE
        if 2 * len(same) > len(ours) and (is_retry or self._is_in_source_language(draft.output)):
            return Verdict(draft, Fault.COPIED)
        run = _copied_run(draft.unit.form.text, theirs)
        return Verdict(draft, Fault.PARTLY_COPIED, run) if run else None

    def _is_in_source_language(self, output: str) -> bool:
        ours, theirs = (each.language for each in self.planner.conventions)
        detected = detect(output)
        return ours != theirs and detected.share_of(ours) > 0.5 and detected.is_none_of([theirs])

    async def _is_invented(self, draft: Draft) -> bool:
        """An output that sets out from its source is spared the cost of scoring the rest."""
        tokens, totals = draft.hypothesis.tokens, draft.hypothesis.totals
        if _has_telling_start(draft):
            opening = await self._scores(tokens[:OPENING_TOKENS], "")
            gain = (totals[OPENING_TOKENS - 1] - sum(opening)) / OPENING_TOKENS
            if not LEAST_OPENING_GAIN <= gain < SAFE_OPENING_GAIN:
                return gain < LEAST_OPENING_GAIN
        return _is_ungrounded(draft, await self._scores(tokens, ""))

    def _possibly_lost(self, draft: Draft) -> Iterator[tuple[Fault, Span]]:
        """Negations with no counterpart, and a word that the decoder passed over."""
        source, (ours, theirs) = draft.unit.form.text, self.planner.conventions
        is_short = self.planner.is_short(draft.unit.sentence.prompt.source_ids)
        negated = negations(source, ours.language)
        if negated := negated or (negating_prefixes(source, ours.language) if is_short else []):
            kept = len(negations(draft.output, theirs.language))
            if not kept:
                yield from ((Fault.LOST_NEGATION, span) for span in negated[:3])
            elif kept < len(negated) and is_short:
                yield from ((Fault.OMITTED_WORD, span) for span in negated)
        words = [word.span() for word in _WHOLE_WORD.finditer(source)]
        if draft.unit.frame != BARE and len(_WORD.findall(draft.output)) < len(words) <= 3:
            yield from ((Fault.OMITTED_WORD, span) for span in words)
        elif draft.hypothesis.attention and (span := _unread_word(draft)):
            yield Fault.OMITTED_WORD, span

    async def _scores(self, tokens: Sequence[int], source: str) -> list[float]:
        """The log-probability of each of an output's tokens, had it this source."""
        prompt = self.planner.exactly(source).prompt
        return await self.engine.score(prompt, tokens, self.deadline)


def adds_negation(alternative: Draft, best: Draft) -> bool:
    """Whether a runner-up negates, though neither its source nor the best translation does."""
    ours, theirs = (each.language for each in best.planner.conventions)
    is_plain = not (negations(best.unit.form.text, ours) or negations(best.output, theirs))
    return best.planner.checks and is_plain and bool(negations(alternative.output, theirs))


def _may_be_invented(draft: Draft) -> bool:
    if not _has_telling_start(draft):
        return draft.score < SUSPECT_SCORE
    first, _, _, fourth, *_ = draft.hypothesis.totals
    if draft.score < SUSPECT_SCORE and first < UNSURE_TOKEN:
        return True
    return draft.score < LONG_SUSPECT_SCORE and fourth / 4 < UNSURE_START


def _has_telling_start(draft: Draft) -> bool:
    """Whether it is long enough to be judged by its first tokens. A frame's say nothing."""
    is_long = not draft.planner.is_short(draft.unit.sentence.prompt.source_ids)
    return (
        is_long and len(draft.hypothesis.tokens) > 3 * OPENING_TOKENS and draft.unit.frame == BARE
    )


def _is_ungrounded(draft: Draft, unconditional: Sequence[float]) -> bool:
    """`unconditional` are the output's log-probabilities given an empty source."""
    own = np.diff(draft.hypothesis.totals, prepend=0)
    gains = own - unconditional
    if not LEAST_GAIN <= gains.mean() < SAFE_GAIN or len(_WORD.findall(draft.unit.form.text)) < 2:
        return bool(gains.mean() < LEAST_GAIN)
    starts, stops = np.array(draft.target_spans).T
    on_text = [start < stop for start, stop in draft.source_spans]

    def is_unexplained(word: regex.Match[str]) -> bool:
        tokens = (starts < word.end()) & (stops > word.start())
        if len(word[0]) < 5 or own[tokens].sum() > UNSURE_WORD:
            return False
        if draft.attention is not None:
            attention = draft.attention[:, tokens][..., on_text].sum(-1).max(-1).sum()
            if attention < LEAST_WORD_ATTENTION:
                return True
        return bool(gains[tokens].sum() < LEAST_WORD_GAIN)

    words = list(_WORD.finditer(draft.output))
    return sum(map(is_unexplained, words)) > UNEXPLAINED_SHARE * len(words)


def _copied_run(source: str, written: Sequence[str]) -> str:
    """A quotation may be a title, or in another language."""
    words, joined = _WORD.findall(_QUOTATION.sub(" x ", source)), f" {' '.join(written)} "
    for run in zip(*(words[start:] for start in range(COPIED_RUN)), strict=False):
        is_prose = sum(word.islower() and len(word) > 1 for word in run) >= COPIED_RUN - 1
        if is_prose and f" {' '.join(run).lower()} " in joined:
            return " ".join(run)
    return ""


def _unread_word(draft: Draft) -> Span | None:
    """Only where the output has fewer words. Short words, such as `the`, often have no match."""
    source = draft.unit.form.text
    count = len(_WORD.findall(source))
    share, shortest = len(_WORD.findall(draft.output)) / max(count, 1), 3 if count <= 3 else 4
    words = [word.span() for word in _WHOLE_WORD.finditer(source) if len(word[0]) >= shortest]
    if share >= 1 or not words or draft.attention is None:
        return None
    (starts, stops), (first, last) = np.array(draft.source_spans).T, np.array(words).T
    owners = (starts[:, None] < last) & (stops[:, None] > first)
    read, sought = (draft.attention @ owners.astype(np.float32)).max(1)
    least = int(read.argmin())
    if share < LEAST_SHARE:
        return words[least] if read[least] < 2 * UNREAD else None
    is_unread = read[least] < UNREAD and sought[least] > SOUGHT
    return words[least] if is_unread and count <= MESSAGE_WORDS else None


def _are_symbols(text: str, planner: Planner) -> bool:
    """Whether its only letters are units and the like, as in `5 kg`, `A4` or `PDF`."""
    for (start, stop), _ in planner.conventions[1].measures(text):
        text = text[:start] + " " * (stop - start) + text[stop:]
    return not regex.search(r"(?<!\p{L})(?!\p{Lu}{2,3}\b)\p{L}{2,}+(?!-?\d)", text)


def _whole_word(text: str, start: int, stop: int) -> str:
    """`doesn't` for `n't`."""
    return (
        regex.split(r"\s", text[:start])[-1] + text[start:stop] + regex.split(r"\W", text[stop:])[0]
    )


def _loops(source: Sequence[int], tokens: Sequence[int]) -> bool:
    """A long word that comes three times is no loop, so the repeats must also fill much of it."""
    runs = _runs(tokens)
    if 3 * (runs.total() - len(runs)) <= len(tokens):
        return False
    return max(runs.values()) >= max(_runs(source).values(), default=1) + 2


def _runs(tokens: Sequence[int]) -> Counter[tuple[int, ...]]:
    return Counter(zip(*(tokens[start:] for start in range(RUN)), strict=False))
