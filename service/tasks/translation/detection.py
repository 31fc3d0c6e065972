"""Tell a text's language, offline."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import regex

from attendant.core.languages import canonical
from attendant.service.tasks.translation.placeholders import PROTECTED

SAMPLE = 3000
"""Characters. A longer text is judged by its start, middle and end."""
CLEAR = 0.9
LIKELY = 0.5
NEGLIGIBLE = 1e-4
LEAST_LETTERS = 20
"""Fewer are never clear. A letter of a script that writes syllables counts three times."""

_SYLLABLE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_AKIN = {"wuu": "zh", "yue": "zh", "nn": "no", "ary": "ar", "arz": "ar", "pcm": "en"}
"""The detector often takes the second for the first."""
_LATIN_OR_CYRILLIC = ("sr", "uz")
_LATIN, _CYRILLIC = regex.compile(r"\p{Latin}"), regex.compile(r"\p{Cyrillic}")
_NO_LANGUAGE = "zxx"
_loading = threading.Lock()


@dataclass(frozen=True)
class Detected:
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


def detect(text: str) -> Detected:
    if len(text) > SAMPLE:
        third = SAMPLE // 3
        text = " ".join(text[at : at + third] for at in (0, len(text) // 2, len(text) - third))
    words = PROTECTED.sub(" ", text)
    syllables = 0 if words.isascii() else len(_SYLLABLE.findall(words))
    letters = sum(map(str.isalpha, words)) + 2 * syllables
    if not letters:
        return Detected({}, 0)
    shares = Counter[str]()
    for language, share in identifier().rank(words.lower() if words.isupper() else words):
        if share < NEGLIGIBLE:
            break
        if language != _NO_LANGUAGE:
            shares[_AKIN.get(language) or canonical(language)] += share
    return Detected(dict(shares.most_common()), letters)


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
    """The first call takes a while."""
    with _loading:
        return _load()


@cache
def _load() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
