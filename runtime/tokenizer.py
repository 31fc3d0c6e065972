"""A bundle's tokeniser, which reads all of a user's text as text."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import tokenizers

from attendant.runtime.bundle.transformer import Bundle


@dataclass(frozen=True, slots=True)
class Tokenized:
    ids: list[int]
    unknown: str
    """The characters that the vocabulary lacks."""
    altered: str
    """The characters whose meaning normalisation changes: 10⁶ is read as 106."""


class Tokenizer:
    """It encodes what the model reads, and decodes what the model writes."""

    def __init__(self, bundle: Bundle, *, target: bool = False) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_file(str(bundle.tokenizer_file(target=target)))
        self._tokenizer.encode_special_tokens = True
        has_two = bundle.manifest.target_tokenizer and not target
        self.target: Tokenizer = Tokenizer(bundle, target=True) if has_two else self
        """The one to encode a text as the model would write it."""
        self.unknown_token = bundle.manifest.unknown_token
        """In what the model writes."""
        self._own_unknown = self.unknown_token
        if has_two and self.unknown_token is not None:
            (name,) = self.target.pieces([self.unknown_token])
            self._own_unknown = self._tokenizer.token_to_id(name)
        # A Unigram vocabulary lists "</s>" as an ordinary piece too, and so finds it in a text even
        # with the setting above. Cut in two, it is spelled from other pieces.
        self._spellings = {
            token: [
                piece.id
                for part in (added.content[:1], added.content[1:])
                for piece in self._tokenizer.model.tokenize(part)
            ]
            for token, added in self._tokenizer.get_added_tokens_decoder().items()
            if added.special
        }
        self.reads = lru_cache(maxsize=8192)(self._reads)

    def encode(self, text: str) -> Tokenized:
        """The model's input for a text, with the marks that the model expects around it."""
        encoding = self._encode(text)
        ids: list[int] = []
        unknown: list[str] = []
        for token, is_mark, (start, stop) in zip(
            encoding.ids, encoding.special_tokens_mask, encoding.offsets, strict=True
        ):
            if is_mark or token not in self._spellings:
                ids.append(token)
            elif token == self._own_unknown and text[start:stop] != self._piece(token):
                ids.append(token)
                unknown.append(text[start:stop])
            else:
                ids += self._spellings[token]
                unknown += filter(self._lacks, text[start:stop])
        altered = "" if text.isascii() else "".join(filter(self._alters, dict.fromkeys(text)))
        return Tokenized(ids, "".join(unknown), altered)

    def starts(self, text: str) -> list[int]:
        """Where in the text each of its tokens begins."""
        encoding = self._encode(text)
        marks = encoding.special_tokens_mask
        return [start for (start, _), mark in zip(encoding.offsets, marks, strict=True) if not mark]

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where each token of `encode` lies, if the text spells no special token."""
        return list(self._encode(text).offsets)

    def ends(self, ids: Sequence[int]) -> list[int]:
        """Where in the text of `decode` each token ends."""
        heads = [list(ids[: count + 1]) for count in range(len(ids))]
        return list(map(len, self.target._tokenizer.decode_batch(heads, skip_special_tokens=True)))

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self.target._tokenizer.decode(list(ids), skip_special_tokens=True)
        return text

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Tokens of `encode`, as the vocabulary spells them."""
        return [self._piece(token) or "" for token in ids]

    def _reads(self, text: str) -> bool:
        """Whether a character, with its accents, reaches the model with its meaning."""
        tokenized = self.encode(text)
        return not (tokenized.unknown or tokenized.altered)

    def _encode(self, text: str) -> tokenizers.Encoding:
        # Unlike `encode`, this lets other threads run meanwhile.
        return self._tokenizer.encode_batch([text])[0]

    def _piece(self, token: int) -> str | None:
        piece: str | None = self._tokenizer.id_to_token(token)
        return piece

    def _lacks(self, character: str) -> bool:
        return self._tokenizer.token_to_id(character) is None

    def _alters(self, character: str) -> bool:
        """True of a raised digit or a fraction that changes, and of a sign that vanishes."""
        category, normalizer = unicodedata.category(character), self._tokenizer.normalizer
        if normalizer is None or category[0] not in "NPS":
            return False
        normal: str = normalizer.normalize_str(character)
        return normal != character if category == "No" else not normal.strip()
