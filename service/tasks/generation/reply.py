"""A reply's text, built from its tokens. What is given out is final."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from attendant.runtime.engine.request import SampledToken
from attendant.runtime.vocabulary import Vocabulary


@dataclass(frozen=True, slots=True)
class Placed:
    token: SampledToken
    offset: int
    """Where it begins, in characters from the start of the prompt."""


class Speller:
    """Keeps the bytes of a character until it is whole. One that never is, is never given out."""

    def __init__(self, *, drops_first_space: bool) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._drops_space = drops_first_space
        self.length = 0

    @property
    def unfinished(self) -> bytes:
        return self._decoder.getstate()[0]

    def add(self, spelling: bytes) -> str:
        if spelling and self._drops_space:
            spelling, self._drops_space = spelling.removeprefix(b" "), False
        text = self._decoder.decode(spelling)
        self.length += len(text)
        return text


class Reply:
    """Holds back what may be the beginning of a stop string, and the tokens that spell it."""

    def __init__(self, vocabulary: Vocabulary, speller: Speller, stops: Sequence[str]) -> None:
        self._vocabulary = vocabulary
        self._speller = speller
        self._stops = stops
        self._held = ""
        self._held_tokens: list[Placed] = []
        self._given = speller.length
        self.stopped = False

    def add(self, token: SampledToken, *, may_stop: bool = True) -> None:
        self._held_tokens.append(Placed(token, self._speller.length))
        searched = len(self._held)
        self._held += self._speller.add(self._vocabulary.text_of(token.id))
        starts = (self._held.find(stop, max(searched - len(stop) + 1, 0)) for stop in self._stops)
        if may_stop and (found := [start for start in starts if start >= 0]):
            self._held, self.stopped = self._held[: min(found)], True

    def take(self, *, is_last: bool) -> tuple[str, list[Placed]]:
        """The text that is now certain, and the tokens that begin in it."""
        held = self._held
        certain = len(held) if is_last else self._before_possible_stop()
        text, self._held = held[:certain], held[certain:]
        self._given += certain
        count = len(self._held_tokens)
        in_doubt = not is_last and (self._held or self._speller.unfinished)
        if self.stopped or in_doubt:
            count = sum(placed.offset < self._given for placed in self._held_tokens)
        tokens, self._held_tokens = self._held_tokens[:count], self._held_tokens[count:]
        return text, tokens

    def _before_possible_stop(self) -> int:
        held = self._held
        for start in range(len(held) if self._stops else 0):
            if any(stop.startswith(held[start:]) for stop in self._stops):
                return start
        return len(held)
