"""Decide which language a text is in, from the detector's evidence and what is likely beforehand.

The detector holds all of its languages equally likely, so it takes `Yes` for Kabyle. Its shares are
therefore weighed by a prior: how much each language is written, and what the rest of the request
is in.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import regex

from attendant.core.languages import canonical
from attendant.service.tasks.translation.detection import (
    CLEAR,
    LEAST_LETTERS,
    SAMPLE,
    Detected,
    detect,
)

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
"""Anything shorter may be borrowed, as `Café au lait` is."""
NAME_WORDS = 12
"""A longer text is never taken for names alone."""

_WORD = regex.compile(r"[\p{L}\p{M}]+(?:['’-][\p{L}\p{M}]+)*")
_NAME_PARTICLE = regex.compile(r"\p{Ll}{1,3}|della|degli|delle")


class Candidates:
    """The languages that a text for one target may be taken to be in: the sources, and itself."""

    def __init__(self, sources: Iterable[str], target: str) -> None:
        self._priors = {language: _prior(language) for language in map(canonical, sources)}
        self._target, self._sources = canonical(target), list(self._priors)
        cap = TARGET_PRIOR_FOR_EACH_SOURCE * len(self._priors)
        self._priors.setdefault(self._target, min(_prior(self._target), cap))

    def language_of(self, text: str, detected: Detected, context: Mapping[str, float]) -> str:
        """A candidate, unless the evidence for some other language is good."""
        if detected.language in self._priors and is_clear(detected):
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


def with_prior(detected: Detected) -> dict[str, float]:
    """Each language's probability whatever is served, the likeliest first."""
    weights = {language: share * _prior(language) for language, share in detected.shares.items()}
    total = sum(weights.values())
    return {each: weights[each] / total for each in sorted(weights, key=lambda k: -weights[k])}


def is_clear(detected: Detected) -> bool:
    return detected.letters >= LEAST_LETTERS and max(detected.shares.values(), default=0) >= CLEAR


def context_of(texts: Sequence[str], detections: Sequence[Detected]) -> dict[str, float]:
    """The part of a request that is in each language, by its clear texts, or else all as one."""
    if len(texts) < 2 or len(clear := list(filter(is_clear, detections))) == len(texts):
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


def _is_long_enough(text: str, detected: Detected) -> bool:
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
