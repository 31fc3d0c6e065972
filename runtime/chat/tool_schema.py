"""Makes a tool's `parameters` into a schema that llguidance can enforce, whatever they hold.

Frameworks send schemas that their users never see, so a fault in one must not fail the chat.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from attendant.runtime.engine.grammar import Grammars, Schema, UnenforceableError, schema_text

NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
INNER_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
OPEN_ENDED = ("additionalProperties", "patternProperties", "anyOf", "oneOf", "allOf", "$ref")
STRUCTURE = (*NAMED_SCHEMAS, *INNER_SCHEMAS, "type", "required", "enum", "const", "$ref")
Node = dict[str, Any]


@dataclass(frozen=True)
class ArgumentSchema:
    text: str
    """In JSON, for `%json`."""
    fault: str | None = None
    """Why it lets arguments through that the tool's own schema does not."""


def argument_schema(grammars: Grammars, parameters: Schema) -> ArgumentSchema:
    """The strictest form of the schema that compiles."""
    schema: Node = {**parameters, "type": "object"}
    closed = _rewritten(schema, _closed)
    for exact in (closed, schema):  # Closing can make the parts of an `allOf` contradict.
        if (fault := _fault(grammars, exact)) is None:
            return ArgumentSchema(schema_text(exact))

    def compiles(node: Node) -> bool:
        return _fault(grammars, node, lenient=True) is None

    usable = next(filter(compiles, _looser(closed, compiles)), {"type": "object"})
    return ArgumentSchema(schema_text(usable, lenient=True), fault)


def _looser(schema: Node, compiles: Callable[[Node], bool]) -> Iterator[Node]:
    """Forms of a schema that give up more and more of it."""
    yield schema
    bare = _rewritten(schema, _structure)
    definitions = {key: bare[key] for key in ("$defs", "definitions") if key in bare}

    def mended(inner: object) -> object:
        forms = (inner, _rewritten(inner, _structure))
        return next((each for each in forms if compiles({**definitions, "anyOf": [each]})), {})

    if isinstance(properties := schema.get("properties"), Mapping):
        yield bare | {"properties": {name: mended(inner) for name, inner in properties.items()}}
    yield bare


def _fault(grammars: Grammars, schema: Schema, lenient: bool = False) -> str | None:
    try:
        grammars.compile(schema, lenient=lenient)
    except UnenforceableError as error:
        return error.cause
    return None


def _rewritten(schema: Any, change: Callable[[Node], Node]) -> Any:
    """A schema with a change made to it and to each schema inside it."""
    if isinstance(schema, list):
        return [_rewritten(each, change) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    node = dict(schema)
    for key, inner in schema.items():
        if key in INNER_SCHEMAS:
            node[key] = _rewritten(inner, change)
        elif key in NAMED_SCHEMAS and isinstance(inner, Mapping):
            node[key] = {name: _rewritten(each, change) for name, each in inner.items()}
    return change(node)


def _closed(node: Node) -> Node:
    """Allow only the listed properties. A function takes no others, and a model invents them."""
    listed, required = node.get("properties"), node.get("required", [])
    if not isinstance(listed, Mapping) or any(key in node for key in OPEN_ENDED):
        return node
    lists_all = isinstance(required, list) and all(str(name) in listed for name in required)
    return node | {"additionalProperties": False} if lists_all else node


def _structure(node: Node) -> Node:
    """Keep the types and the names, and drop patterns, bounds and the like."""
    kept = {key: inner for key, inner in node.items() if key in STRUCTURE}
    if not isinstance(kept.get("required", []), list):  # Draft 3 has a boolean here.
        del kept["required"]
    return kept
