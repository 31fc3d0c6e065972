"""The check stage: quality checks of a translation. One that fails is decoded again (`retry.py`).

Most checks read only the text. Those for invented and omitted words are contrastive: the model
scores its own output against another source. That costs a forced decoding, so they run only on
suspects, which the search's scores and cross-attention point out for free.

The thresholds were set on t5-small. A chat model has its own test for invented text, in
`chat_checks.py`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cache

import numpy as np
import regex

from attendant.core.errors import shorten
from attendant.core.warnings import ResultWarning
from attendant.runtime.engine.engine import Engine
from attendant.service.tasks.translation.detection import detect
from attendant.service.tasks.translation.formality import wrong_address
from attendant.service.tasks.translation.prompts import PairModel
from attendant.service.tasks.translation.restoration import Candidate
from attendant.service.tasks.translation.results import TranslationChunk
from attendant.service.tasks.translation.segmentation import Segment
from attendant.service.tasks.translation.sentences import Span

LOOP_NGRAM = 4
"""A loop repeats an n-gram of this many tokens at least twice more than its source repeats any."""
LEAST_SHARE = 0.6
"""A complete translation has this share of its source's tokens, less `SHORT_ALLOWANCE`."""
SHORT_ALLOWANCE = 3

SUSPECT_SCORE = -0.55
"""An output whose mean log-probability is lower may be invented."""
UNSURE_TOKEN = -1.7
"""A long output is suspect only if its first token scores this low too, as an invention's does."""
LONG_SUSPECT_SCORE, UNSURE_START = -0.45, -1.2
"""It is also suspect below these means, for all of it and for its first four tokens."""
LEAST_GAIN = 1.3
"""Less gain is an invention. Gain is the mean log-probability, less that given an empty source."""
SAFE_GAIN = 2.5
OPENING_TOKENS = 8
LEAST_OPENING_GAIN, SAFE_OPENING_GAIN = 1.5, 3.0
"""The same for the opening of a long output, which may invent only its first clause."""
UNEXPLAINED_SHARE = 0.08
"""Between the least and the safe gain, an output with this share of unexplained words fails."""
UNSURE_WORD = -1.0
"""An unexplained word has a lower log-probability, and next to no gain or attention."""
LEAST_WORD_GAIN = 0.7
LEAST_WORD_ATTENTION = 0.33

UNREAD = 0.05
"""A source word is suspect if no token of the output gave it this much attention."""
SOUGHT = 0.33
"""It must also have drawn this much while a token was chosen, unless the output is far shorter."""
MESSAGE_WORDS = 8
"""In a sentence with more words, a retry for one omitted word does harm as often as good."""
LEAST_LOSS = 2.0
"""Taking a translated word out of the source lowers the output's log-probability by this much."""
LEAST_TOKEN_LOSS = 1.5
"""For a negation, one token must lose this much, since small losses add up in a long sentence."""

SURE_NAME = -0.15
"""At this mean log-probability, a capitalised word that comes back is a name, or a shared word."""
COPIED_RUN = 4
"""This many copied words in a row, nearly all in lower case, cannot be a name."""

_WORD = regex.compile(r"[\p{L}\p{M}]++")
_QUOTATION = regex.compile(r'(?<=\w.*)["“„«][^"“”»]*+["“”»]')
_WHOLE_WORD = regex.compile(r"(?<![\w'’])[\p{L}\p{M}]++(?!['’])")

_NEGATIONS = {
    "en": r"\b(?:not(?! only| until)|no(?! matter| doubt|\. ?\d)|never|nothing(?! but)|nobody"
    r"|none(?! other)|nowhere|neither|without(?! (?:an?y? )?(?:doubt|question|fail|delay)))\b"
    r"|(?<=\bcan)(?:not|['’]t)\b|n['’]t\b",
    "de": r"\b(?:nichts?|nie(?:mals|mand\w*)?|kein\w*|nein|nirgend\w+|weder|ohne)\b",
    "fr": r"\b(?:pas|non|jamais|rien|aucune?|nulle?|sans|ni|ne)\b|\bn['’]",
    "ro": r"\b(?:nu|nici\w*|nimic|nimeni|fără)\b|\bn-",
    "es": r"\b(?:no|nunca|jamás|nada|nadie|ning[uú]n[oa]?|ni|sin|tampoco)\b",
    "pt": r"\b(?:não|nunca|jamais|nada|ninguém|nenhuma?|nem|sem)\b",
    "it": r"\b(?:non|no|mai|niente|nulla|nessun[oa]?|né|senza)\b",
    "nl": r"\b(?:niets?|geen|nee|nooit|niemand|nergens|zonder)\b",
    "sv": r"\b(?:inte|ej|nej|aldrig|ing(?:en|et|a|enting)|utan)\b",
    "da": r"\b(?:ikke|nej|aldrig|ingen|intet|uden)\b",
    "no": r"\b(?:ikke|nei|aldri|ingen|ingenting|uten)\b",
    "pl": r"\b(?:nie|nigdy|nic|nikt|bez)\b",
    "ru": r"\b(?:нет?|ни|нельзя|никогда|ничего|никто|без)\b",
    "uk": r"\b(?:не|ні|немає|ніколи|нічого|ніхто|без)\b",
    "id": r"\b(?:tidak|tak|bukan|belum|jangan|tanpa)\b",
    "zh": "[不没沒无無未非别別]",
}
"""The words with which each language negates. They only pick suspects for the model to score.

Phrases such as `without doubt` are left out, since other languages often say them in one word.
"""
_NEGATING_PREFIXES = {
    "en": regex.compile(
        r"\b(?:un(?!der|i[cfoqstv]|less|anim|cle\b)(?=[a-z]{4})"
        r"|im(?=pol|poss|pat|perf|prop|prac|prec|mor[at]|mat|mob)"
        r"|in(?=valid|corre|comp|cons|conv|ac[tc]|adeq|appr|suff|secu|visi|eli|eff|edi)"
        r"|dis(?=abl|agr|allow|appr|comf|conn|cont|hon|lik|obe|resp|sat|trus))",
        regex.I,
    ),
    "de": regex.compile(r"\bun(?!ter|ser|i)(?=\w{4})", regex.I),
}


class Fault(IntEnum):
    """What is wrong with a translation, from the least harm to the most."""

    NONE = auto()
    UNKNOWN_CHARACTER = auto()
    OMITTED_WORD = auto()
    PARTLY_COPIED = auto()
    TOO_SHORT = auto()
    LOOP = auto()
    LOST_NEGATION = auto()
    CHANGED_FACT = auto()
    LOST_SPAN = auto()
    """A placeholder is missing, or the tags could not be projected."""
    COPIED = auto()
    INVENTED = auto()
    EMPTY = auto()

    @property
    def is_fatal(self) -> bool:
        """Whether such a translation is never returned. Any other may be, with a warning."""
        return self >= Fault.LOST_NEGATION


@dataclass(frozen=True, slots=True)
class Verdict:
    """A candidate with the worst fault that the checks found in it."""

    candidate: Candidate
    fault: Fault
    words: str = ""
    """The source words that were omitted or copied."""


@dataclass(frozen=True)
class Checker:
    """Runs the quality checks for one request."""

    engine: Engine
    model: PairModel
    deadline: float
    split_sentences: bool

    def screen(self, candidates: Iterable[Candidate]) -> list[Verdict] | None:
        """Run the checks that cost no decoding. None if any candidate fails, or needs `check`."""
        verdicts = []
        for candidate in candidates:
            verdicts.append(verdict := self._check_text(candidate))
            if not self.passes(verdict) or self._needs_decoding(candidate):
                return None
        return verdicts

    def passes(self, verdict: Verdict) -> bool:
        """Whether no retry is needed. A text that must stay whole is not cut for a lesser fault."""
        if verdict.fault in (Fault.UNKNOWN_CHARACTER, Fault.TOO_SHORT):
            return not self.split_sentences
        if verdict.fault == Fault.LOOP:
            return not (self.split_sentences or self.model.checks)
        return verdict.fault == Fault.NONE

    async def check(self, candidate: Candidate) -> Verdict:
        """Run every check, with forced decoding where the candidate is suspect."""
        verdict = self._check_text(candidate)
        if verdict.fault >= Fault.COPIED or not self.model.checks:
            return verdict
        if self._is_suspect(candidate):
            if self._is_in_source_language(candidate.output):
                return Verdict(candidate, Fault.COPIED)
            if await self._is_invented(candidate):
                return Verdict(candidate, Fault.INVENTED)
        source, perturbation = candidate.segment.masked.text, candidate.segment.perturbation
        for fault, (start, stop) in self._possibly_lost(candidate):
            if fault > verdict.fault:
                without = " ".join((source[:start] + source[stop:]).split())
                scores = await self._forced_scores(
                    candidate.hypothesis.tokens, perturbation.apply(without)
                )
                losses = np.diff(candidate.hypothesis.totals, prepend=0) - scores
                is_spread = fault == Fault.LOST_NEGATION and losses.max() < LEAST_TOKEN_LOSS
                if losses.sum() < LEAST_LOSS or is_spread:
                    verdict = Verdict(candidate, fault, _whole_word(source, start, stop))
        return verdict

    def _check_text(self, candidate: Candidate) -> Verdict:
        tokens = candidate.hypothesis.tokens
        source = candidate.segment.tokenized.ids[self.model.prefix_length :]
        if not candidate.output:
            return Verdict(candidate, Fault.EMPTY)
        copy = self._copy(candidate) if self.model.checks else None
        if copy and copy.fault.is_fatal:
            return copy
        if not candidate.text:
            return Verdict(candidate, Fault.LOST_SPAN)
        if candidate.facts.is_changed:
            return Verdict(candidate, Fault.CHANGED_FACT)
        if not candidate.hypothesis.ended or _loops(source, tokens):
            return Verdict(candidate, Fault.LOOP)
        if len(tokens) < LEAST_SHARE * self.model.expected_length(source) - SHORT_ALLOWANCE:
            return Verdict(candidate, Fault.TOO_SHORT)
        has_unknown = self.model.writes_unknown(tokens)
        return copy or Verdict(candidate, Fault.UNKNOWN_CHARACTER if has_unknown else Fault.NONE)

    def _copy(self, candidate: Candidate) -> Verdict | None:
        """A verdict if the output repeats the source's words, wholly or in part."""
        if len({each.language for each in self.model.conventions}) == 1:
            return None
        shown = {each.word.lower() for each in candidate.segment.masked.placeholders}
        kept = {word for each in shown for word in _WORD.findall(each)}
        src = [
            word
            for word in _WORD.findall(candidate.segment.masked.text)
            if word.lower() not in kept
        ]
        tgt = [word for word in _WORD.findall(candidate.output.lower()) if word not in kept]
        written = set(tgt)
        same = [word for word in src if word.lower() in written]
        if not same:
            return None
        if written <= {word.lower() for word in same}:
            is_name = len(same) == len(src) <= 3 and not any(map(str.islower, src))
            is_symbol = len(same) == len(src) and _are_symbols(
                candidate.segment.masked.text, self.model
            )
            # Within quotation marks, a model is sure of any single word.
            is_sure = candidate.score > SURE_NAME and (
                not candidate.segment.is_perturbed or len(src) > 1
            )
            is_sound = is_symbol or (is_name and is_sure)
            return None if is_sound else Verdict(candidate, Fault.COPIED)
        if sum(map(str.islower, same)) < 2:
            return None
        is_retry = candidate.segment.is_perturbed
        if 2 * len(same) > len(src) and (is_retry or self._is_in_source_language(candidate.output)):
            return Verdict(candidate, Fault.COPIED)
        run = _copied_run(candidate.segment.masked.text, tgt)
        return Verdict(candidate, Fault.PARTLY_COPIED, run) if run else None

    def _is_in_source_language(self, output: str) -> bool:
        src, tgt = (each.language for each in self.model.conventions)
        detected = detect(output)
        return src != tgt and detected.share_of(src) > 0.5 and detected.is_none_of([tgt])

    def _needs_decoding(self, candidate: Candidate) -> bool:
        """Whether `check` would run a forced decoding."""
        return self.model.checks and (
            self._is_suspect(candidate) or any(self._possibly_lost(candidate))
        )

    def _is_suspect(self, candidate: Candidate) -> bool:
        """Whether `_is_invented` is worth its forced decoding."""
        return _may_be_invented(candidate)

    async def _is_invented(self, candidate: Candidate) -> bool:
        """Whether the output ignores its source. A long one is often settled by its opening."""
        tokens, totals = candidate.hypothesis.tokens, candidate.hypothesis.totals
        if _has_telling_start(candidate):
            opening = await self._forced_scores(tokens[:OPENING_TOKENS], "")
            gain = (totals[OPENING_TOKENS - 1] - sum(opening)) / OPENING_TOKENS
            if not LEAST_OPENING_GAIN <= gain < SAFE_OPENING_GAIN:
                return gain < LEAST_OPENING_GAIN
        return _is_ungrounded(candidate, await self._forced_scores(tokens, ""))

    def _possibly_lost(self, candidate: Candidate) -> Iterator[tuple[Fault, Span]]:
        """What may be omitted: negations with no counterpart, and a word with no attention."""
        source, (src, tgt) = candidate.segment.masked.text, self.model.conventions
        is_short = self.model.is_short(candidate.segment.tokenized.ids)
        negated = _negations(source, src.language)
        if negated := negated or (_negating_prefixes(source, src.language) if is_short else []):
            kept = len(_negations(candidate.output, tgt.language))
            if not kept:
                yield from ((Fault.LOST_NEGATION, span) for span in negated[:3])
            elif kept < len(negated) and is_short:
                yield from ((Fault.OMITTED_WORD, span) for span in negated)
        words = [word.span() for word in _WHOLE_WORD.finditer(source)]
        if (
            candidate.segment.is_perturbed
            and len(_WORD.findall(candidate.output)) < len(words) <= 3
        ):
            yield from ((Fault.OMITTED_WORD, span) for span in words)
        elif candidate.hypothesis.attention and (span := _unread_word(candidate)):
            yield Fault.OMITTED_WORD, span

    async def _forced_scores(self, tokens: Sequence[int], source: str) -> list[float]:
        """The log-probability of each of an output's tokens, given this source."""
        return await self.engine.score(self.model.encode(source), tokens, self.deadline)


def accept(segment: Segment, verdicts: Sequence[Verdict]) -> TranslationChunk:
    """The segment's result: the first candidate with its warnings, and the rest as alternatives."""
    best, *others = (verdict.candidate for verdict in verdicts)
    versions = [best.text, *(each.text for each in others if not _adds_negation(each, best))]
    return segment.translated(versions, len(best.hypothesis.tokens), list(_warnings(verdicts[0])))


def _warnings(verdict: Verdict) -> Iterator[ResultWarning]:
    segment, best = verdict.candidate.segment, verdict.candidate.hypothesis
    tokenized, model = segment.tokenized, verdict.candidate.model
    has_bad_input = segment.is_fragment or tokenized.unknown or tokenized.altered
    address = wrong_address(verdict.candidate.output, model.target, model.formality)
    if verdict.fault == Fault.NONE and not (has_bad_input or address):
        return
    quoted = repr(shorten(segment.source.plain()))
    subject = f"the translation of {quoted}"
    if address:
        yield ResultWarning(
            "formality_ignored", f"{subject} has {address!r}, though formality is {model.formality}"
        )
    if segment.is_fragment:
        yield ResultWarning(
            "long_sentence_split", "a very long sentence was cut up, and its parts translated apart"
        )
    if tokenized.unknown:
        lacking = shorten(" ".join(dict.fromkeys(tokenized.unknown)))
        yield ResultWarning(
            "unknown_characters",
            f"the model cannot read {lacking} in {quoted}, so the translation lacks them",
        )
    elif model.writes_unknown(best.tokens):
        yield ResultWarning(
            "unknown_characters", f"{subject} lacks a character that the model cannot write"
        )
    if tokenized.altered:
        yield ResultWarning(
            "altered_characters",
            f"the model reads {shorten(' '.join(tokenized.altered))} in {quoted} as plain digits "
            "or as nothing, which may change the meaning",
        )
    if not best.ended:
        yield ResultWarning(
            "length_limit", f"{subject} was stopped at {len(best.tokens)} tokens, unfinished"
        )
    elif verdict.fault == Fault.LOOP:
        yield ResultWarning("repetition", f"{subject} repeats itself")
    elif verdict.fault == Fault.TOO_SHORT:
        yield ResultWarning(
            "possibly_incomplete", f"{subject} is so short that it may leave some out"
        )
    elif verdict.fault == Fault.OMITTED_WORD:
        yield ResultWarning("possibly_incomplete", f"{subject} may lack {shorten(verdict.words)!r}")
    elif verdict.fault == Fault.PARTLY_COPIED:
        yield ResultWarning(
            "partly_translated", f"{subject} has {shorten(verdict.words)!r} as it was"
        )


def _adds_negation(alternative: Candidate, best: Candidate) -> bool:
    """Whether a runner-up negates, though neither its source nor the best translation does."""
    src, tgt = (each.language for each in best.model.conventions)
    is_plain = not (_negations(best.segment.masked.text, src) or _negations(best.output, tgt))
    return best.model.checks and is_plain and bool(_negations(alternative.output, tgt))


def _may_be_invented(candidate: Candidate) -> bool:
    if not _has_telling_start(candidate):
        return candidate.score < SUSPECT_SCORE
    first, _, _, fourth, *_ = candidate.hypothesis.totals
    if candidate.score < SUSPECT_SCORE and first < UNSURE_TOKEN:
        return True
    return candidate.score < LONG_SUSPECT_SCORE and fourth / 4 < UNSURE_START


def _has_telling_start(candidate: Candidate) -> bool:
    """Whether an output can be judged by its first tokens: it is long, and not perturbed."""
    is_long = not candidate.model.is_short(candidate.segment.tokenized.ids)
    return (
        is_long
        and len(candidate.hypothesis.tokens) > 3 * OPENING_TOKENS
        and not candidate.segment.is_perturbed
    )


def _is_ungrounded(candidate: Candidate, unconditional: Sequence[float]) -> bool:
    """Whether an output gains too little over `unconditional`, its scores for an empty source."""
    own = np.diff(candidate.hypothesis.totals, prepend=0)
    gains = own - unconditional
    if (
        not LEAST_GAIN <= gains.mean() < SAFE_GAIN
        or len(_WORD.findall(candidate.segment.masked.text)) < 2
    ):
        return bool(gains.mean() < LEAST_GAIN)
    starts, stops = np.array(candidate.target_spans).T
    on_text = [start < stop for start, stop in candidate.source_spans]

    def is_unexplained(word: regex.Match[str]) -> bool:
        tokens = (starts < word.end()) & (stops > word.start())
        if len(word[0]) < 5 or own[tokens].sum() > UNSURE_WORD:
            return False
        if candidate.attention is not None:
            attention = candidate.attention[:, tokens][..., on_text].sum(-1).max(-1).sum()
            if attention < LEAST_WORD_ATTENTION:
                return True
        return bool(gains[tokens].sum() < LEAST_WORD_GAIN)

    words = list(_WORD.finditer(candidate.output))
    return sum(map(is_unexplained, words)) > UNEXPLAINED_SHARE * len(words)


def _copied_run(source: str, written: Sequence[str]) -> str:
    """The first run of copied words, outside quotations, which may be titles or foreign."""
    words, joined = _WORD.findall(_QUOTATION.sub(" x ", source)), f" {' '.join(written)} "
    for run in zip(*(words[start:] for start in range(COPIED_RUN)), strict=False):
        is_prose = sum(word.islower() and len(word) > 1 for word in run) >= COPIED_RUN - 1
        if is_prose and f" {' '.join(run).lower()} " in joined:
            return " ".join(run)
    return ""


def _unread_word(candidate: Candidate) -> Span | None:
    """A source word that got next to no attention, if the output has fewer words than the source.

    Short words, such as `the`, often have no counterpart and do not count.
    """
    source = candidate.segment.masked.text
    count = len(_WORD.findall(source))
    share, shortest = len(_WORD.findall(candidate.output)) / max(count, 1), 3 if count <= 3 else 4
    words = [word.span() for word in _WHOLE_WORD.finditer(source) if len(word[0]) >= shortest]
    if share >= 1 or not words or candidate.attention is None:
        return None
    (starts, stops), (first, last) = np.array(candidate.source_spans).T, np.array(words).T
    owners = (starts[:, None] < last) & (stops[:, None] > first)
    read, sought = (candidate.attention @ owners.astype(np.float32)).max(1)
    least = int(read.argmin())
    if share < LEAST_SHARE:
        return words[least] if read[least] < 2 * UNREAD else None
    is_unread = read[least] < UNREAD and sought[least] > SOUGHT
    return words[least] if is_unread and count <= MESSAGE_WORDS else None


def _are_symbols(text: str, model: PairModel) -> bool:
    """Whether its only letters are units and the like, as in `5 kg`, `A4` or `PDF`."""
    for (start, stop), _ in model.conventions[1].measures(text):
        text = text[:start] + " " * (stop - start) + text[stop:]
    return not regex.search(r"(?<!\p{L})(?!\p{Lu}{2,3}\b)\p{L}{2,}+(?!-?\d)", text)


def _whole_word(text: str, start: int, stop: int) -> str:
    """Extend a range to its word: `doesn't` for `n't`."""
    return (
        regex.split(r"\s", text[:start])[-1] + text[start:stop] + regex.split(r"\W", text[stop:])[0]
    )


def _loops(source: Sequence[int], tokens: Sequence[int]) -> bool:
    """Whether the output repeats itself. Repeats must fill much of it, unlike a recurring word."""
    runs = _runs(tokens)
    if 3 * (runs.total() - len(runs)) <= len(tokens):
        return False
    return max(runs.values()) >= max(_runs(source).values(), default=1) + 2


def _runs(tokens: Sequence[int]) -> Counter[tuple[int, ...]]:
    return Counter(zip(*(tokens[start:] for start in range(LOOP_NGRAM)), strict=False))


def _negating_prefixes(text: str, language: str) -> list[Span]:
    """Prefixes as in `impolite`. Not `distance`: a model reads `tance` as the same word."""
    pattern = _NEGATING_PREFIXES.get(language)
    return [found.span() for found in pattern.finditer(text)] if pattern else []


def _negations(text: str, language: str) -> list[Span]:
    """The ranges of a text's negating words. Empty for a language that is not listed."""
    pattern = _negation_pattern(language)
    return [found.span() for found in pattern.finditer(text)] if pattern else []


@cache
def _negation_pattern(language: str) -> regex.Pattern[str] | None:
    return regex.compile(_NEGATIONS[language], regex.I) if language in _NEGATIONS else None
