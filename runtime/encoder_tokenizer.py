"""The tokenizer of encoder-only models, which keeps each token's position in the text."""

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
SPECIAL = -1
"""In `sides` and `word_ids`: a special token that the tokenizer adds, such as `[CLS]`."""


class TextOrigins:
    """Maps tokens back to their text. Few tasks need this, so each array is built on first use."""

    def __init__(self, encoding: tokenizers.Encoding) -> None:
        self._encoding = encoding

    @cached_property
    def sides(self) -> Integers:
        ids = self._encoding.sequence_ids
        return np.array([SPECIAL if each is None else each for each in ids], np.int32)

    @cached_property
    def offsets(self) -> Integers:
        return np.array(self._encoding.offsets, np.int32).reshape(-1, 2)

    @cached_property
    def word_ids(self) -> Integers:
        return np.array([SPECIAL if w is None else w for w in self._encoding.word_ids], np.int32)


class IdOrigins:
    """Replaces `TextOrigins` for an input of token ids, in which each token counts as a word."""

    def __init__(self, before: int, content: int, after: int) -> None:
        parts = np.array([SPECIAL, 0, SPECIAL], np.int32)
        self.sides: Integers = np.repeat(parts, [before, content, after])
        self.word_ids: Integers = np.arange(len(self.sides), dtype=np.int32)


@dataclass(frozen=True)
class TokenizedText:
    """The tokens of a text or of a pair of texts, or a selection of those tokens."""

    ids: Integers
    segments: Integers
    """BERT's segment ids, which transformers calls `token_type_ids`."""
    origins: TextOrigins | IdOrigins | None = None
    kept: NDArray[np.intp] | None = None
    """For a selection: the positions of its tokens in the whole text."""
    unpooled: int = 0
    """How many of its first tokens an embedding leaves out of its pooling."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def sides(self) -> Integers:
        """For each token: 0 if it is from the first text, 1 if from the second, or `SPECIAL`."""
        return self._select(self.origins.sides) if self.origins else np.zeros_like(self.ids)

    @property
    def offsets(self) -> Integers:
        """[tokens, 2]: where each token starts and ends in its text, in code points."""
        assert isinstance(self.origins, TextOrigins)
        return self._select(self.origins.offsets)

    @property
    def word_ids(self) -> Integers:
        """For each token, the index of the word that it is part of."""
        assert self.origins is not None
        return self._select(self.origins.word_ids)

    def take(self, positions: NDArray[np.intp]) -> Self:
        kept = positions if self.kept is None else self.kept[positions]
        return replace(self, ids=self.ids[positions], segments=self.segments[positions], kept=kept)

    def truncated(self, max_tokens: int) -> Self:
        """Cut to `max_tokens`, keeping special tokens. In a pair, the longer text is cut first."""
        sides = self.sides
        ranks = np.where(sides == 0, (sides == 0).cumsum(), (sides == 1).cumsum())
        ranks[sides == SPECIAL] = 0
        return self.take(np.sort(np.argsort(ranks, kind="stable")[:max_tokens]))

    def _select(self, values: Integers) -> Integers:
        return values if self.kept is None else values[self.kept]


class EncoderTokenizer:
    """Wraps an encoder's `tokenizer.json`.

    As in transformers, a name such as `[SEP]` in a text becomes that special token. With `as_text`
    it stays plain text.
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
    def special_tokens(self) -> tuple[list[int], list[int]]:
        """The special tokens that the tokenizer puts before a text, and those after it."""
        (sample,) = self.read(["a"])
        ids, content = sample.ids.tolist(), np.flatnonzero(sample.sides != SPECIAL)
        return (ids[: content[0]], ids[content[-1] + 1 :]) if len(content) else ([], [])

    def read(self, texts: Sequence[Text], *, hold_gil: bool = False) -> list[TokenizedText]:
        """Tokenize texts. `hold_gil` is faster for short ones, but blocks other threads."""
        if hold_gil:
            pairs = ((text, None) if isinstance(text, str) else text for text in texts)
            encodings = [self.tokenizer.encode(*pair) for pair in pairs]
        else:
            encodings = self.tokenizer.encode_batch(list(texts))
        return [
            TokenizedText(
                np.array(each.ids, np.int32), np.array(each.type_ids, np.int32), TextOrigins(each)
            )
            for each in encodings
        ]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Each token's string in the vocabulary, such as `##ing`."""
        return [self.tokenizer.id_to_token(token) or "" for token in ids]

    def decode_token(self, token: int) -> str:
        return str(self.tokenizer.decode([token], skip_special_tokens=False)).strip()
