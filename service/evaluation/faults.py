"""Find the translations that are invented, copied or have changed numbers, which BLEU hides.

They are judged by the references and a language detector, with no use of the model.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import regex

from attendant.core.languages import language_of
from attendant.service.evaluation.numbers import numbers_changed
from attendant.service.tasks.translation.detection import identifier

FaultKind = Literal["invented", "copied", "not_translated", "changed_numbers"]

STEM = 4
"""The letters in a stem. Shorter words are mostly articles, which any two sentences share."""
LEAST_LETTERS = 20
"""With fewer letters in its unexplained words, an output may only have used a synonym."""
NEXT_TO_NOTHING = 0.12
"""The share of an output that its source and reference account for, below which it is invented."""
RARE = 0.01
"""The share of the references that a rare word stays under."""
LEAST_DICE = 0.2
"""Two words that share the lines of a test set this often are taken to translate each other."""
CLEARLY = 0.9
"""The detector's probability that a text is in the source's language rather than the target's."""

# In a script without spaces, each character stands for a word.
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_WORD = regex.compile(rf"{_UNSPACED.pattern}|[\p{{L}}--{_UNSPACED.pattern}]+|\d+", regex.V1)


@dataclass(frozen=True)
class LineFault:
    """One fault in one line of a test set. A line may have several."""

    line: int
    """Counted from 1."""
    kind: FaultKind
    source: str
    output: str
    reference: str
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class FaultCounts:
    invented: int
    copied: int
    copied_with_warning: int
    copied_without_warning: int
    not_translated: int
    changed_numbers: int


def judge(
    sources: Sequence[str],
    outputs: Sequence[str],
    references: Sequence[str],
    warnings: Sequence[Collection[str]],
    *,
    target: str,
    source: str = "auto",
) -> list[LineFault]:
    """The faults in the order of their lines. `warnings` holds each output's warning codes."""
    if source.strip().lower() == "auto":
        source = _commonest_language(sources)
    inventions = _inventions(sources, outputs, references)
    faults: list[LineFault] = []
    lines = zip(sources, outputs, references, warnings, strict=True)
    for index, (original, output, reference, codes) in enumerate(lines):
        copied = index not in inventions and _is_copy(original, output, reference, source, target)
        # A text left whole is still in the source's language, and its numbers are read so.
        is_intact = copied and output == original
        found: dict[FaultKind, bool] = {
            "invented": index in inventions,
            "copied": copied,
            "not_translated": "not_translated" in codes,
            "changed_numbers": not is_intact
            and numbers_changed(original, output, reference, source, target),
        }
        faults += [
            LineFault(index + 1, kind, original, output, reference, tuple(codes))
            for kind, is_found in found.items()
            if is_found
        ]
    return faults


def count_faults(faults: Sequence[LineFault]) -> FaultCounts:
    kinds = Counter(fault.kind for fault in faults)
    warned = sum(fault.kind == "copied" and "not_translated" in fault.warnings for fault in faults)
    return FaultCounts(
        invented=kinds["invented"],
        copied=kinds["copied"],
        copied_with_warning=warned,
        copied_without_warning=kinds["copied"] - warned,
        not_translated=kinds["not_translated"],
        changed_numbers=kinds["changed_numbers"],
    )


def _is_copy(original: str, output: str, reference: str, source: str, target: str) -> bool:
    """Whether an output is still in the source language, where its reference is not."""
    given, got, wanted = (
        [word for word in _words(text) if not word.isdigit()]
        for text in (original, output, reference)
    )
    to_translate = set(given) - set(wanted)
    if not to_translate or got == wanted:
        return False
    if got == given:
        return True
    # Names, and whatever else the reference keeps, say nothing of the output's language.
    kept = set(given) & set(wanted)
    rest = [word for word in got if word not in kept]
    if 2 * sum(word in to_translate for word in rest) <= len(rest) or len(rest) < 2:
        return False
    shares = dict(identifier().rank(" ".join(rest)))
    as_source, as_target = (shares.get(language_of(tag), 0.0) for tag in (source, target))
    return bool(as_source > CLEARLY * (as_source + as_target))


def _commonest_language(texts: Sequence[str]) -> str:
    return str(identifier().classify(" ".join(texts[:: len(texts) // 100 + 1]))[0])


@dataclass(frozen=True)
class _Coverage:
    """An output's longer words, and those of them that nothing accounts for."""

    words: frozenset[str]
    unexplained: frozenset[str]

    @property
    def is_next_to_nothing(self) -> bool:
        explained = _letters(self.words - self.unexplained)
        is_long = _letters(self.unexplained) >= LEAST_LETTERS
        return is_long and explained < NEXT_TO_NOTHING * _letters(self.words)


class _Lexicon:
    """Which words translate which, learnt from pairs of sentences by the Dice coefficient."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._in_sources = defaultdict[str, set[int]](set)
        self._in_targets = defaultdict[str, set[int]](set)
        for index, (source, target) in enumerate(pairs):
            for word in _words(source):
                self._in_sources[word].add(index)
            for word in _words(target):
                self._in_targets[word].add(index)

    def explain(self, coverage: _Coverage, source: str) -> _Coverage:
        """Count as explained the words that usually translate a word of this source."""
        lines = [self._in_sources[word] for word in _words(source)]
        rest = (word for word in coverage.unexplained if not self._goes_with(word, lines))
        return _Coverage(coverage.words, frozenset(rest))

    def _goes_with(self, word: str, lines_of_source_words: Iterable[set[int]]) -> bool:
        lines = self._in_targets[word]
        return any(
            (both := len(lines & others)) > 1
            and 2 * both / (len(lines) + len(others)) >= LEAST_DICE
            for others in lines_of_source_words
        )


def _inventions(
    sources: Sequence[str], outputs: Sequence[str], references: Sequence[str]
) -> set[int]:
    """Find hallucinations: outputs with few words from their source or reference, or stock ones."""
    lines_with = Counter(word for reference in references for word in set(_words(reference)))
    rare = {word for word, count in lines_with.items() if count < RARE * len(references)}
    overlaps = [_overlap(*line, rare) for line in zip(sources, outputs, references, strict=True)]
    # The other lines show how an output may be literal where its reference is free.
    sound = [index for index, each in enumerate(overlaps) if not each.is_next_to_nothing]
    lexicon = _Lexicon(
        [*zip(sources, references, strict=True), *((sources[i], outputs[i]) for i in sound)]
    )
    lines = list(map(lexicon.explain, overlaps, sources))
    plain = {index for index, line in enumerate(lines) if line.is_next_to_nothing}
    # A model has a few stock inventions, and one of them may share a word with its line by chance.
    uses = Counter(word for index in plain for word in lines[index].words)
    stock = {word for word, count in uses.items() if count > 1}
    return plain | {
        index
        for index, line in enumerate(lines)
        if len(line.unexplained & stock) > 1
        and 2 * _letters(line.unexplained & stock) > _letters(line.words)
    }


def _overlap(source: str, output: str, reference: str, rare: set[str]) -> _Coverage:
    given, wanted = set(_words(source)), set(_words(reference))
    # A short word tells something too if it is rare, or a name that both languages share.
    short = {word for word in wanted if len(word) > 2 and (word in rare or word in given)}
    words = frozenset(word for word in _words(output) if _is_telling(word) or word in short)
    known = {stem for word in given | wanted for stem in _stems(word)}
    return _Coverage(words, frozenset(word for word in words if not _is_akin(word, known)))


def _is_akin(word: str, known: set[str]) -> bool:
    """Whether a third of its stems are known, or three, as in one part of a long compound."""
    stems = _stems(word)
    return len(stems & known) >= min(len(stems) / 3, 3)


def _words(text: str) -> list[str]:
    return _WORD.findall(regex.sub(r"\p{M}", "", unicodedata.normalize("NFKD", text.casefold())))


def _stems(word: str) -> set[str]:
    """Character n-grams, which an inflected form or a compound shares with its root."""
    return {word[start : start + STEM] for start in range(max(len(word) - STEM, 0) + 1)}


def _is_telling(word: str) -> bool:
    return len(word) >= STEM or word.isdigit() or bool(_UNSPACED.match(word))


def _letters(words: Iterable[str]) -> int:
    """The weight of words in letters. A Chinese character counts as two, a short word as `STEM`."""
    return sum(2 if _UNSPACED.match(word) else max(len(word), STEM) for word in words)
