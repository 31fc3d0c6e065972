"""The tokenizer of an encoder-decoder model, which encodes sources and decodes outputs."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import tokenizers

from attendant.runtime.bundle.transformer import Bundle


@dataclass(frozen=True, slots=True)
class Tokenized:
    """A text's token ids, and the characters that do not reach the model intact."""

    ids: list[int]
    unknown: str
    """The characters that the vocabulary lacks."""
    altered: str
    """The characters whose meaning normalization changes: 10⁶ is read as 106."""


class Tokenizer:
    """Wraps a bundle's `tokenizer.json`. A special token's name in a text stays plain text."""

    def __init__(self, bundle: Bundle, *, target: bool = False) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_file(str(bundle.tokenizer_file(target=target)))
        self._tokenizer.encode_special_tokens = True
        has_target = bundle.manifest.target_tokenizer and not target
        self.target: Tokenizer = Tokenizer(bundle, target=True) if has_target else self
        """The tokenizer of the decoder's text. Most models have one for both sides."""
        self.unknown_token = bundle.manifest.unknown_token
        """The id of `<unk>` in the decoder's vocabulary."""
        self._own_unknown = self.unknown_token
        if has_target and self.unknown_token is not None:
            (name,) = self.target.pieces([self.unknown_token])
            self._own_unknown = self._tokenizer.token_to_id(name)
        # A Unigram vocabulary lists "</s>" as an ordinary piece too, and so finds it in a text even
        # with the setting above. Cut in two, it is made of other pieces.
        self._plain_ids = {
            token: [
                piece.id
                for part in (added.content[:1], added.content[1:])
                for piece in self._tokenizer.model.tokenize(part)
            ]
            for token, added in self._tokenizer.get_added_tokens_decoder().items()
            if added.special
        }
        self.reads = lru_cache(maxsize=8192)(self._reads)

    @property
    def added(self) -> dict[int, str]:
        """The names of the tokens that were added to the vocabulary, special or not."""
        tokens = self._tokenizer.get_added_tokens_decoder()
        return {token: each.content for token, each in tokens.items()}

    def encode(self, text: str) -> Tokenized:
        """Tokenize a text, and add the special tokens that the model expects around it."""
        encoding = self._encode(text)
        ids: list[int] = []
        unknown: list[str] = []
        for token, is_special, (start, stop) in zip(
            encoding.ids, encoding.special_tokens_mask, encoding.offsets, strict=True
        ):
            if is_special or token not in self._plain_ids:
                ids.append(token)
            elif token == self._own_unknown and text[start:stop] != self._piece(token):
                ids.append(token)
                unknown.append(text[start:stop])
            else:
                ids += self._plain_ids[token]
                unknown += filter(self._lacks, text[start:stop])
        altered = "" if text.isascii() else "".join(filter(self._alters, dict.fromkeys(text)))
        return Tokenized(ids, "".join(unknown), altered)

    def starts(self, text: str) -> list[int]:
        """The character offset at which each token begins, without the added special tokens."""
        encoding = self._encode(text)
        tokens = zip(encoding.offsets, encoding.special_tokens_mask, strict=True)
        return [start for (start, _), is_special in tokens if not is_special]

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The character offsets of each token of `encode`, if the text names no special token."""
        return list(self._encode(text).offsets)

    def ends(self, ids: Sequence[int]) -> list[int]:
        """The character offset in `decode(ids)` at which each token ends."""
        prefixes = [list(ids[: count + 1]) for count in range(len(ids))]
        texts = self.target._tokenizer.decode_batch(prefixes, skip_special_tokens=True)
        return list(map(len, texts))

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self.target._tokenizer.decode(list(ids), skip_special_tokens=True)
        return text

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Each token's string in the vocabulary, such as `▁house`."""
        return [self._piece(token) or "" for token in ids]

    def _reads(self, text: str) -> bool:
        """Whether a character, with its accents, survives tokenization with its meaning."""
        tokenized = self.encode(text)
        return not (tokenized.unknown or tokenized.altered)

    def _encode(self, text: str) -> tokenizers.Encoding:
        # Unlike `encode`, the batch method releases the GIL.
        return self._tokenizer.encode_batch([text])[0]

    def _piece(self, token: int) -> str | None:
        piece: str | None = self._tokenizer.id_to_token(token)
        return piece

    def _lacks(self, character: str) -> bool:
        return self._tokenizer.token_to_id(character) is None

    def _alters(self, character: str) -> bool:
        """Whether normalization rewrites this superscript or fraction, or deletes this sign."""
        category, normalizer = unicodedata.category(character), self._tokenizer.normalizer
        if normalizer is None or category[0] not in "NPS":
            return False
        normal: str = normalizer.normalize_str(character)
        return normal != character if category == "No" else not normal.strip()
