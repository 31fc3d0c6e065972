"""Hold a reply to a JSON schema, by asking llguidance which tokens may come next."""

import json
import math
import re
from collections.abc import Collection, Mapping

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from attendant.core.errors import InvalidRequestError, shorten
from attendant.runtime.vocabulary import Vocabulary

JSON_CHARACTERS = b'{}[]":,\\'
WHITE_SPACE = r" |\n {0,24}"
"""A model writes worse without the layout that it knows. Unbounded, it may write nothing else."""
INWARDS = dict.fromkeys(("minimum", "exclusiveMinimum"), math.inf) | dict.fromkeys(
    ("maximum", "exclusiveMaximum"), -math.inf
)


class Grammar:
    """A compiled JSON schema, and how far one reply has come through it."""

    def __init__(self, matcher: LLMatcher, vocabulary: int) -> None:
        self._matcher = matcher
        self._vocabulary = vocabulary

    def copy(self) -> "Grammar":
        return Grammar(self._matcher.deep_copy(), self._vocabulary)

    def allowed(self) -> NDArray[np.bool_]:
        """A mask over the vocabulary: the tokens that may come next."""
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(bits, count=self._vocabulary, bitorder="little").view(bool)

    def completes_with(self, token: int) -> bool:
        """Consume a token. True if nothing can follow it."""
        self._matcher.consume_token(token)
        self._check()
        return self._matcher.is_stopped()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise _unenforceable(self._matcher.get_error())


class Grammars:
    """Compiles schemas for one vocabulary. Making one takes a while, as may a schema."""

    def __init__(self, vocabulary: Vocabulary, end_tokens: Collection[int]) -> None:
        if lacking := [chr(byte) for byte in JSON_CHARACTERS if byte in vocabulary.lacking]:
            raise _unenforceable(f"the model's vocabulary lacks {' '.join(lacking)}")
        self._size = vocabulary.size
        wrapper = TokenizerWrapper(_TokenizerAdapter(vocabulary, end_tokens))
        self._tokenizer = LLTokenizer(wrapper, eos_token=list(end_tokens))

    def compile(self, schema: Mapping[str, object]) -> Grammar:
        try:
            definition = LLMatcher.grammar_from_json_schema(
                json.dumps(_in_doubles(schema), allow_nan=False),
                overrides={
                    "whitespace_pattern": WHITE_SPACE,
                    "item_separator": ",",
                    "key_separator": ":",
                    # Either would let a reply through that the schema does not.
                    "lenient": False,
                    "coerce_one_of": False,
                },
            )
        except (ValueError, OverflowError) as error:
            raise _unenforceable(str(error)) from None
        grammar = Grammar(LLMatcher(self._tokenizer, definition, log_level=0), self._size)
        grammar.allowed()  # Raises what is wrong with the schema.
        return grammar


class _TokenizerAdapter:
    """A vocabulary, as llguidance asks for one."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary, end_tokens: Collection[int]) -> None:
        self.tokens = vocabulary.spellings
        self.eos_token_id = min(end_tokens)
        self.special_token_ids = sorted(
            {*vocabulary.special, *end_tokens} & {*range(vocabulary.size)}
        )
        self._vocabulary = vocabulary

    def __call__(self, text: str) -> list[int]:
        return self._vocabulary.encode_plain(text)


def _in_doubles(node: object, key: str = "", is_literal: bool = False) -> object:
    """llguidance rounds a schema's numbers to doubles. A bound can be rounded inwards instead."""
    is_literal = is_literal or key in ("const", "enum")
    if isinstance(node, Mapping):
        return {name: _in_doubles(inner, name, is_literal) for name, inner in node.items()}
    if isinstance(node, list):
        return [_in_doubles(inner, "", is_literal) for inner in node]
    if not isinstance(node, int) or float(node) == node:
        return node
    if is_literal:
        raise ValueError(f"the number {node} has too many digits; make it a string")
    return math.nextafter(float(node), INWARDS[key]) if key in INWARDS else node


def _unenforceable(cause: str) -> InvalidRequestError:
    # After these come the parser's state and the grammar.
    told = " ".join(re.split("<state>|<non-verbose/>", cause)[0].split())
    told = "no reply can satisfy the schema" if told.startswith("NoExtension") else told
    return InvalidRequestError(
        f"response_format cannot be enforced: {shorten(told, 300)}",
        param="response_format",
        code="invalid_json_schema",
    )
