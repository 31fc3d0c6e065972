"""A model's vocabulary as bytes, for incremental detokenization and for grammars."""

import json
import re
import secrets
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import tokenizers

from attendant.runtime.bundle.transformer import Bundle

# Byte-level BPE writes a printable byte as itself, and numbers the others from U+0100.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_TO_BYTE = dict(enumerate(sorted(set(range(256)).difference(_PRINTABLE)), start=256))
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_NO_SPACE = {"prepend_scheme": "never", "add_prefix_space": False, "prepend": ""}


class Vocabulary:
    """Maps each token to its bytes, and encodes the prompts of decoder-only models.

    Unlike `Tokenizer`, `encode` turns a special token's name in a text into that token.
    """

    def __init__(self, bundle: Bundle, *, source: bool = False) -> None:
        """Load the decoder's vocabulary, or with `source` the encoder's."""
        shape = bundle.manifest.shape
        definition = bundle.tokenizer_file(target=not source).read_text(encoding="utf-8")
        self._tokenizer = tokenizers.Tokenizer.from_str(definition)
        added = self._tokenizer.get_added_tokens_decoder()
        self.added = {token: each.content for token, each in added.items()}
        """The tokens that are matched by name before the rest of a text is split."""
        self.special = {token: each.content for token, each in added.items() if each.special}
        self._decoders = {step["type"] for step in _steps(json.loads(definition)["decoder"])}
        self.size = (shape.source_vocabulary if source else None) or shape.vocabulary
        self.opens_with_space = bool(self._decoders & {"Metaspace", "Strip"})
        """Whether the tokenizer adds a space before a text's first word, as SentencePiece does."""
        self.spellings = [self._bytes_of(token) for token in range(self.size)]
        """Each token's bytes, by id. A special token has its name, and an unused id has none."""
        self._known = set(self.spellings)
        self.lacking = set(range(256)) - {each[0] for each in self.spellings if len(each) == 1}
        """The bytes without a token of their own. Even byte-level vocabularies lack some."""

    def text_of(self, token: int) -> bytes:
        """The bytes that a token adds to a completion. A special token adds none."""
        return b"" if token in self.special else self.spellings[token]

    def unknown_in(self, text: str) -> str:
        """The distinct characters of a text that the tokenizer would drop or map to `<unk>`."""
        doubtful = (
            each for each in dict.fromkeys(text) if self.lacking.intersection(each.encode())
        )
        return "".join(each for each in doubtful if each.encode() not in self._known)

    def encode(self, text: str, *, marks: bool) -> list[int]:
        return _encode(self._tokenizer, text, marks)

    def encode_plain(self, text: str) -> list[int]:
        """Encode a part of a longer text: it gets no prefix space and no special tokens."""
        return _encode(self._plain, text, marks=False)

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of the tokens, with the names of special tokens."""
        return str(self._tokenizer.decode_batch([list(tokens)], skip_special_tokens=False)[0])

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """Each token's string in the vocabulary, such as `Ġhouse`."""
        return [self._tokenizer.id_to_token(token) or "" for token in tokens]

    def aliased(self, names: Collection[str]) -> "AliasedTokenizer":
        return AliasedTokenizer(json.loads(self._tokenizer.to_str()), names)

    @cached_property
    def _plain(self) -> tokenizers.Tokenizer:
        definition = json.loads(self._tokenizer.to_str())
        for stage in ("normalizer", "pre_tokenizer"):
            for step in _steps(definition[stage]):
                step.update((key, value) for key, value in _NO_SPACE.items() if key in step)
        plain = tokenizers.Tokenizer.from_str(json.dumps(definition))
        plain.encode_special_tokens = True
        return plain

    def _bytes_of(self, token: int) -> bytes:
        piece: str = self._tokenizer.id_to_token(token) or ""
        if token in self.added:
            return piece.encode()
        if "ByteLevel" in self._decoders:
            return piece.translate(_TO_BYTE).encode("latin-1", errors="replace")
        if "ByteFallback" in self._decoders and (byte := _BYTE_PIECE.fullmatch(piece)):
            return bytes.fromhex(byte[1])
        return piece.replace("▁", " ").encode()


class AliasedTokenizer:
    """A tokenizer that knows some added tokens only by secret aliases, and their names as text.

    In all else it is the original, down to the spaces that it adds or strips beside such a token.
    """

    def __init__(self, definition: dict[str, Any], names: Collection[str]) -> None:
        self.aliases = {name: f"<{secrets.token_hex(12)}>" for name in names}
        for token in definition["added_tokens"]:
            token["content"] = self.aliases.get(token["content"], token["content"])
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(definition))
        # Loading numbers the added tokens anew.
        self._original_ids = {
            self._tokenizer.token_to_id(token["content"]): token["id"]
            for token in definition["added_tokens"]
        }

    def encode(self, text: str) -> list[int]:
        tokens = _encode(self._tokenizer, text, marks=False)
        return [self._original_ids.get(token, token) for token in tokens]


def _encode(tokenizer: tokenizers.Tokenizer, text: str, marks: bool) -> list[int]:
    # Unlike `encode`, the batch method releases the GIL.
    return list(tokenizer.encode_batch_fast([text], add_special_tokens=marks)[0].ids)


def _steps(stage: Any) -> Iterator[dict[str, Any]]:
    """Flatten a stage of `tokenizer.json`, which is null, one step, or a sequence of stages."""
    if stage is not None:
        yield stage
        for key in ("normalizers", "pretokenizers", "decoders"):
            for inner in stage.get(key, ()):
                yield from _steps(inner)
