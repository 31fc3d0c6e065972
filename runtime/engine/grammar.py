"""Hold a reply to a JSON schema or a Lark grammar: llguidance says which tokens may come next."""

import json
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence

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

Schema = Mapping[str, object]


class UnenforceableError(InvalidRequestError):
    """llguidance cannot hold a reply to a schema."""

    def __init__(self, cause: str) -> None:
        # After these come the parser's state and the grammar.
        told = " ".join(re.split("<state>|<non-verbose/>", cause)[0].split())
        told = "no reply can satisfy the schema" if told.startswith("NoExtension") else told
        self.cause = shorten(told, 300)
        super().__init__(
            f"response_format cannot be enforced: {self.cause}",
            param="response_format",
            code="invalid_json_schema",
        )


class Grammar:
    """Compiled grammars, of which a reply has to match one, and how far it has come in each."""

    def __init__(
        self, matchers: Sequence[LLMatcher], vocabulary: int, stop_tokens: Collection[int] = ()
    ) -> None:
        self._matchers = matchers
        self._vocabulary = vocabulary
        self._stop_tokens = list(stop_tokens)

    def copy(self) -> "Grammar":
        return self.stopping_at(self._stop_tokens)

    def stopping_at(self, tokens: Collection[int]) -> "Grammar":
        """A copy in which these tokens may come wherever an end token may."""
        return Grammar([each.deep_copy() for each in self._matchers], self._vocabulary, tokens)

    def allowed(self) -> NDArray[np.bool_]:
        """A mask over the vocabulary: the tokens that may come next."""
        masks = [np.frombuffer(each.compute_bitmask(), np.uint8) for each in self._matchers]
        self._check()
        bits = np.bitwise_or.reduce(masks)
        allowed = np.unpackbits(bits, count=self._vocabulary, bitorder="little").view(bool)
        if self._stop_tokens and any(each.is_accepting() for each in self._matchers):
            allowed[self._stop_tokens] = True
        return allowed

    def completes_with(self, token: int) -> bool:
        """Consume a token. True if nothing can follow it."""
        if token in self._stop_tokens:
            return True
        self._matchers = [m for m in self._matchers if m.consume_token(token)] or self._matchers
        self._check()
        return all(each.is_stopped() for each in self._matchers)

    def _check(self) -> None:
        for matcher in self._matchers:
            if matcher.is_error():
                raise UnenforceableError(matcher.get_error())


class Grammars:
    """Compiles schemas for one vocabulary. Making one takes a while, as may a schema."""

    def __init__(self, vocabulary: Vocabulary, end_tokens: Collection[int]) -> None:
        if lacking := [chr(byte) for byte in JSON_CHARACTERS if byte in vocabulary.lacking]:
            raise UnenforceableError(f"the model's vocabulary lacks {' '.join(lacking)}")
        self._size = vocabulary.size
        wrapper = TokenizerWrapper(_TokenizerAdapter(vocabulary, end_tokens))
        self._tokenizer = LLTokenizer(wrapper, eos_token=list(end_tokens))

    def compile(self, schema: Schema, *, lenient: bool = False) -> Grammar:
        """Raises what is wrong with the schema. `lenient` passes over unknown keywords."""
        return self._compile([LLMatcher.grammar_from_json_schema(schema_text(schema, lenient))])

    def compile_lark(self, alternatives: Sequence[str]) -> Grammar:
        return self._compile(list(map(LLMatcher.grammar_from_lark, alternatives)))

    def reader(self, schema: str) -> Callable[[str], bool]:
        """For a `schema_text`: a function that consumes a text if it may come next, and says so."""
        matcher = LLMatcher(
            self._tokenizer, LLMatcher.grammar_from_json_schema(schema), log_level=0
        )

        def consume(text: str) -> bool:
            tokens = self._tokenizer.greedy_tokenize(text)
            fits = bool(tokens) and matcher.validate_tokens(tokens) == len(tokens)
            return fits and matcher.consume_tokens(tokens)

        return consume

    def _compile(self, definitions: Sequence[str]) -> Grammar:
        matchers = [LLMatcher(self._tokenizer, each, log_level=0) for each in definitions]
        grammar = Grammar(matchers, self._size)
        grammar.allowed()  # Some faults show only in the first mask.
        return grammar


def schema_text(schema: Schema, lenient: bool = False) -> str:
    """A schema in JSON, with our options for llguidance in place of any of its own."""
    options = {
        "whitespace_pattern": WHITE_SPACE,
        "item_separator": ",",
        "key_separator": ":",
        # Either lets a reply through that the schema does not.
        "lenient": lenient,
        "coerce_one_of": lenient,
    }
    try:
        return json.dumps(_in_doubles({**schema, "x-guidance": options}), allow_nan=False)
    except (ValueError, OverflowError) as error:
        raise UnenforceableError(str(error)) from None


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
