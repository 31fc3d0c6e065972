"""Language identification, offline.

The detector holds all of its languages equally likely, so it takes `Yes` for Kabyle. To choose a
source language, its probabilities are weighed by a prior: how much each language is written, and
what the rest of the request is in.
"""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import regex

from attendant.core.languages import canonical
from attendant.service.tasks.translation.patterns import PROTECTED

SAMPLE = 3000
"""A text with more characters than this is judged by its start, middle and end."""
CLEAR = 0.9
LIKELY = 0.5
NEGLIGIBLE = 1e-4
LEAST_LETTERS = 20
"""A text with fewer letters is never clear. A letter that writes a syllable counts as three."""

_SYLLABLE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_AKIN = {"wuu": "zh", "yue": "zh", "nn": "no", "ary": "ar", "arz": "ar", "pcm": "en"}
"""Languages that the detector often reports by mistake, each with the one that is meant."""
_LATIN_OR_CYRILLIC = ("sr", "uz")
_LATIN, _CYRILLIC = regex.compile(r"\p{Latin}"), regex.compile(r"\p{Cyrillic}")
_NO_LANGUAGE = "zxx"
_loading = threading.Lock()

_WIDESPREAD = "ar de es fa fr hi id it ja ko nl pl pt ru tr uk vi zh"
_COMMON = "bg bn ca cs da el et fi fil he hr hu lt lv ms no ro sk sl sr sv sw ta th ur"
PRIOR = {
    "en": 4.0,
    **dict.fromkeys(_WIDESPREAD.split(), 1.0),
    **dict.fromkeys(_COMMON.split(), 0.3),
}
RARE = 0.1
"""The prior of any other language."""
TARGET_PRIOR_FOR_EACH_SOURCE = 0.01
"""Few send a text in the target language, so it competes only as one language among many."""
CONTEXT = 50
"""How many times likelier a language is if the rest of the request is in it."""
CONTEXT_SHARE = 1 / 3
"""What a language needs of the short texts together, to count as the request's."""
ODDS_TO_REFUSE = 12
"""How many times likelier an unserved language has to be than the likeliest served one."""
SHARE_TO_REFUSE = 0.35
PHRASE_WORDS, PHRASE_LETTERS = 3, 11
"""A shorter text is never refused, since it may be a loan such as `Café au lait`."""
NAME_WORDS = 12
"""A longer text is never taken for names alone."""

_WORD = regex.compile(r"[\p{L}\p{M}]+(?:['’-][\p{L}\p{M}]+)*")
_NAME_PARTICLE = regex.compile(r"\p{Ll}{1,3}|della|degli|delle")


@dataclass(frozen=True)
class Detection:
    """What the detector says of one text."""

    shares: Mapping[str, float]
    """Each language's probability, the likeliest first. Empty if there are no letters."""
    letters: int

    @property
    def language(self) -> str | None:
        return next(iter(self.shares), None)

    def is_none_of(self, codes: Iterable[str]) -> bool:
        """Whether it is clearly in another language, though perhaps in Russian or Bulgarian."""
        best, theirs = max(self.shares.values(), default=0), max(map(self.share_of, codes))
        is_clear = best >= CLEAR or (best >= LIKELY and not theirs)
        return self.letters >= LEAST_LETTERS and is_clear and theirs < best

    def share_of(self, code: str) -> float:
        return self.shares.get(canonical(code), 0.0)


def detect(text: str) -> Detection:
    """Identify a text's language from its prose, without URLs, code and the like."""
    if len(text) > SAMPLE:
        third = SAMPLE // 3
        text = " ".join(text[at : at + third] for at in (0, len(text) // 2, len(text) - third))
    words = PROTECTED.sub(" ", text)
    syllables = 0 if words.isascii() else len(_SYLLABLE.findall(words))
    letters = sum(map(str.isalpha, words)) + 2 * syllables
    if not letters:
        return Detection({}, 0)
    shares = Counter[str]()
    for language, share in identifier().rank(words.lower() if words.isupper() else words):
        if share < NEGLIGIBLE:
            break
        if language != _NO_LANGUAGE:
            shares[_AKIN.get(language) or canonical(language)] += share
    return Detection(dict(shares.most_common()), letters)


def with_script(language: str, text: str) -> str:
    """`zh-Hant` or `sr-Latn`, where the detector knows the language in two scripts."""
    sample = text[:SAMPLE]
    if language == "zh":
        # Each of these two encodings lacks the characters that only the other script has.
        simplified, traditional = (
            len(sample.encode(name, "ignore")) for name in ("gb2312", "big5")
        )
        return "zh-Hant" if traditional > simplified else language
    if language in _LATIN_OR_CYRILLIC:
        words = PROTECTED.sub(" ", sample)
        is_latin = len(_LATIN.findall(words)) > len(_CYRILLIC.findall(words))
        return f"{language}-{'Latn' if is_latin else 'Cyrl'}"
    return language


def identifier() -> Any:
    """The py3langid model, which the first call loads."""
    with _loading:
        return _load()


@cache
def _load() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


class SourceChooser:
    """Decides which language a text is in, favouring the served sources of one target."""

    def __init__(self, sources: Iterable[str], target: str) -> None:
        self._priors = {language: _prior(language) for language in map(canonical, sources)}
        self._target, self._sources = canonical(target), list(self._priors)
        cap = TARGET_PRIOR_FOR_EACH_SOURCE * len(self._priors)
        self._priors.setdefault(self._target, min(_prior(self._target), cap))

    def language_of(self, text: str, detected: Detection, context: Mapping[str, float]) -> str:
        """A served source or the target, unless the evidence for another language is good."""
        if detected.language in self._priors and _is_clear(detected):
            return detected.language

        def prior(language: str) -> float:
            own = self._priors.get(language) or _prior(language)
            return own * (1 + CONTEXT * context.get(language, 0))

        def weight(language: str) -> float:
            return detected.shares.get(language, 0) * prior(language)

        best = max(self._priors, key=weight)
        if not weight(best):
            best = max(self._sources, key=prior)
        other = max(detected.shares, key=weight, default=best)
        if other in self._priors:
            return best
        # However seldom a text is sent in the target language, that is no reason to refuse it.
        as_target = detected.shares.get(self._target, 0) * _prior(self._target)
        is_evident = (
            _is_long_enough(text, detected)
            and max(detected.shares.values()) >= SHARE_TO_REFUSE
            and weight(other) > ODDS_TO_REFUSE * max(weight(best), as_target)
        )
        return other if is_evident and not _is_only_names(text, best) else best


def with_prior(detected: Detection) -> dict[str, float]:
    """Each language's probability whatever is served, the likeliest first."""
    weights = {language: share * _prior(language) for language, share in detected.shares.items()}
    total = sum(weights.values())
    return {each: weights[each] / total for each in sorted(weights, key=lambda k: -weights[k])}


def _is_clear(detected: Detection) -> bool:
    return detected.letters >= LEAST_LETTERS and max(detected.shares.values(), default=0) >= CLEAR


def context_of(texts: Sequence[str], detections: Sequence[Detection]) -> dict[str, float]:
    """The part of a request that is in each language, by its clear texts, or else all as one."""
    if len(texts) < 2 or len(clear := list(filter(_is_clear, detections))) == len(texts):
        return {}
    if not clear:
        together = with_prior(detect(" ".join(texts)))
        return {language: share for language, share in together.items() if share >= CONTEXT_SHARE}
    letters = Counter[str]()
    for detected in clear:
        letters[detected.language or ""] += detected.letters
    return {language: count / letters.total() for language, count in letters.items()}


def _prior(language: str) -> float:
    return PRIOR.get(language, RARE)


def _is_long_enough(text: str, detected: Detection) -> bool:
    if detected.letters >= LEAST_LETTERS:
        return True
    return detected.letters >= PHRASE_LETTERS and len(_WORD.findall(text)) >= PHRASE_WORDS


def _is_only_names(text: str, served: str) -> bool:
    """Whether all that is foreign in a text may be names, as in `Call Alejandro Gutiérrez`."""
    words = _WORD.findall(text[:SAMPLE])
    if len(words) > NAME_WORDS:
        return False
    plain = [word for word in words if not word[0].isupper() or word.isupper()]
    if len(plain) == len(words) or not any(word.istitle() for word in words[1:]):
        return False
    if all(map(_NAME_PARTICLE.fullmatch, plain)):
        return True
    rest = detect(" ".join(plain))
    return rest.share_of(served) * _prior(served) >= max(rest.shares.values(), default=0)
