"""What an encoder reads: a text or a pair, as tokens that know where they came from."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import tokenizers
from numpy.typing import NDArray

from attendant.runtime.bundle.files import TOKENIZER

Integers = NDArray[np.int32]
Text = str | tuple[str, str]
MARK = -1
"""Where `sides` has a token of the model's own, such as `[CLS]`."""


class Origins:
    """Where a whole text's tokens came from. Few tasks ask, so it is fetched only if one does."""

    def __init__(self, encoding: tokenizers.Encoding) -> None:
        self._encoding = encoding

    @cached_property
    def sides(self) -> Integers:
        return np.array([MARK if s is None else s for s in self._encoding.sequence_ids], np.int32)

    @cached_property
    def spans(self) -> Integers:
        return np.array(self._encoding.offsets, np.int32).reshape(-1, 2)

    @cached_property
    def words(self) -> Integers:
        return np.array([MARK if w is None else w for w in self._encoding.word_ids], np.int32)


class Framed:
    """The origins of bare ids: so many special tokens, a text's own, and special ones again."""

    def __init__(self, before: int, own: int, after: int) -> None:
        self.sides: Integers = np.repeat(np.array([MARK, 0, MARK], np.int32), [before, own, after])
        self.words: Integers = np.arange(len(self.sides), dtype=np.int32)


@dataclass(frozen=True)
class TokenizedText:
    ids: Integers
    segments: Integers
    origins: Origins | Framed | None = None
    kept: NDArray[np.intp] | None = None
    """Which of the whole text's tokens these are, if not all."""
    unpooled: int = 0
    """How many of its first tokens an embedding leaves out of its pooling."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def sides(self) -> Integers:
        """For each token, 0 or 1 for the text that it is of, or `MARK`."""
        return self._own(self.origins.sides) if self.origins else np.zeros_like(self.ids)

    @property
    def spans(self) -> Integers:
        """[tokens, 2]: where each starts and ends in its text, in code points."""
        assert isinstance(self.origins, Origins)
        return self._own(self.origins.spans)

    @property
    def words(self) -> Integers:
        """For each token, its word's number. Of bare ids, each counts as a word."""
        assert self.origins is not None
        return self._own(self.origins.words)

    def take(self, places: NDArray[np.intp]) -> Self:
        kept = places if self.kept is None else self.kept[places]
        return replace(self, ids=self.ids[places], segments=self.segments[places], kept=kept)

    def truncated(self, most: int) -> Self:
        """Of a pair, the longer text loses its end first."""
        sides = self.sides
        ranks = np.where(sides == 0, (sides == 0).cumsum(), (sides == 1).cumsum()) * (sides != MARK)
        return self.take(np.sort(np.argsort(ranks, kind="stable")[:most]))

    def _own(self, values: Integers) -> Integers:
        return values if self.kept is None else values[self.kept]


class PassageReader:
    """A special token in a text, such as `[SEP]`, is read as transformers reads it: as that token.

    With `as_text` it is spelled out instead.
    """

    def __init__(self, folder: Path, *, as_text: bool = False) -> None:
        definition = (folder / TOKENIZER).read_text(encoding="utf-8")
        self.tokenizer = tokenizers.Tokenizer.from_str(definition)
        self.tokenizer.encode_special_tokens = as_text
        name = getattr(self.tokenizer.model, "unk_token", None)
        self.unknown_token: int | None = (
            self.tokenizer.token_to_id(name)
            if name
            else json.loads(definition)["model"].get("unk_id")
        )

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The special tokens that the tokeniser puts before a text, and those after it."""
        (sample,) = self.read(["a"])
        ids, own = sample.ids.tolist(), np.flatnonzero(sample.sides != MARK)
        return (ids[: own[0]], ids[own[-1] + 1 :]) if len(own) else ([], [])

    def read(self, texts: Sequence[Text], *, hold_lock: bool = False) -> list[TokenizedText]:
        """With `hold_lock`, no other thread runs meanwhile: quicker, if the texts are short."""
        if hold_lock:
            pairs = ((text, None) if isinstance(text, str) else text for text in texts)
            encodings = [self.tokenizer.encode(*pair) for pair in pairs]
        else:
            encodings = self.tokenizer.encode_batch(list(texts))
        return [
            TokenizedText(
                np.array(each.ids, np.int32), np.array(each.type_ids, np.int32), Origins(each)
            )
            for each in encodings
        ]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """The tokens as the vocabulary spells them."""
        return [self.tokenizer.id_to_token(token) or "" for token in ids]
