"""Compiles what a request demands of its replies, a JSON schema or tool calls, into a grammar."""

import json
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from attendant.runtime.chat.arguments import Arguments
from attendant.runtime.chat.reply_format import ReplyFormat
from attendant.runtime.chat.reply_grammar import reply_grammars
from attendant.runtime.chat.tool_format import Tool
from attendant.runtime.chat.tool_schema import ArgumentSchema, argument_schema
from attendant.runtime.engine.grammar import (
    Grammar,
    Grammars,
    Schema,
    UnenforceableError,
    schema_text,
)
from attendant.runtime.vocabulary import Vocabulary

CACHED_SCHEMAS = 256
"""An agent sends the same tools at every turn."""
MAX_CACHED_CHARACTERS = 2**15


@dataclass(frozen=True)
class Constraint:
    grammar: Grammar | None = None
    arguments: Mapping[str, ArgumentSchema] = field(default_factory=dict)
    """For each tool that may be called."""


class ConstraintCompiler:
    """Serves one model. Compiling blocks, so call it from a thread."""

    def __init__(self, vocabulary: Vocabulary, end_tokens: Collection[int]) -> None:
        self._vocabulary, self._end_tokens = vocabulary, end_tokens
        self._loaded: Grammars | None = None
        self._lock = threading.Lock()
        self._cached_schema = lru_cache(CACHED_SCHEMAS)(self._schema)

    def compile(
        self, schema: Schema | None, form: ReplyFormat | None, tools: Sequence[Tool]
    ) -> Constraint:
        """Without a `form`, the whole reply is the JSON that `schema` describes."""
        # Alone even where it becomes part of a grammar, so that an error speaks only of the schema.
        plain = None if schema is None else self._grammars.compile(schema)
        if form is None:
            return Constraint(plain)
        parameters = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
        arguments = {name: self._arguments(parameters[name]) for name in form.choice.names}
        try:
            return self._constraint(form, arguments, schema)
        except UnenforceableError as error:  # Schemas that compile alone may be too large together.
            any_object = ArgumentSchema(schema_text({"type": "object"}), error.cause)
            return self._constraint(form, dict.fromkeys(arguments, any_object), schema)

    def close(self, arguments: Arguments, schema: ArgumentSchema) -> str | None:
        """What makes unfinished arguments fit their schema, if that can be found."""
        consume = self._grammars.reader(schema.text)
        if arguments.text and not consume(arguments.text):
            return None
        return arguments.close(consume, json.dumps(json.loads(schema.text), ensure_ascii=False))

    @property
    def _grammars(self) -> Grammars:
        with self._lock:
            self._loaded = self._loaded or Grammars(self._vocabulary, self._end_tokens)
            return self._loaded

    def _constraint(
        self, form: ReplyFormat, arguments: Mapping[str, ArgumentSchema], schema: Schema | None
    ) -> Constraint:
        texts = {name: each.text for name, each in arguments.items()}
        answer = None if schema is None else schema_text(schema)
        grammars = reply_grammars(form, texts, answer, self._vocabulary.special)
        return Constraint(self._grammars.compile_lark(grammars), arguments)

    def _arguments(self, parameters: Schema) -> ArgumentSchema:
        text = json.dumps(parameters)
        return (self._schema if len(text) > MAX_CACHED_CHARACTERS else self._cached_schema)(text)

    def _schema(self, parameters: str) -> ArgumentSchema:
        return argument_schema(self._grammars, json.loads(parameters))
