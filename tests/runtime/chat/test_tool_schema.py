import datetime
import json
import uuid
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from attendant.runtime.chat.arguments import Arguments
from attendant.runtime.chat.tool_schema import argument_schema
from attendant.runtime.engine.grammar import Grammars
from attendant.service.tasks.generation.constraints import ConstraintCompiler
from tests.tiny_decoders import END


class Cat(BaseModel):
    kind: Literal["cat"]
    kittens: list["Cat"] = []


class Dog(BaseModel):
    kind: Literal["dög"]
    born: datetime.date


class Visit(BaseModel):
    note: str = Field(min_length=3)
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    id: uuid.UUID
    mail: str = Field(pattern=r"^[a-z]+@[a-z]+$")
    weights: list[float] = Field(min_length=2)
    visits: int = Field(ge=12, le=40)
    room: tuple[int, bool] | None = None


VISIT = {
    "note": 'a "b"\\ é',
    "pet": {"kind": "dög", "born": "2020-02-29"},
    "id": str(uuid.UUID(int=7)),
    "mail": "an@na",
    "weights": [1.5, -2e-07],
    "visits": 25,
    "room": [1, True],
}


@pytest.fixture(scope="module")
def grammars(vocabulary):
    return Grammars(vocabulary, [END])


def allows(grammars, schema, arguments):
    return grammars.reader(schema.text)(json.dumps(arguments, ensure_ascii=False))


def test_pydantics_schema_is_enforced_whole(grammars):
    schema = argument_schema(grammars, Visit.model_json_schema())
    assert schema.fault is None
    assert allows(grammars, schema, VISIT)
    for wrong in ({"visits": 41}, {"pet": {"kind": "cow"}}, {"invented": 1}):
        assert not allows(grammars, schema, VISIT | wrong)


@pytest.mark.parametrize(
    ("odd", "value", "fault"),
    [
        ({"type": "array", "uniqueItems": True}, [1], "uniqueItems"),
        ({"type": "string", "format": "file-path"}, "a", "file-path"),
        ({"type": "string", "pattern": "(?=a)b"}, "a", "look-around"),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, 1.5, "oneOf"),
        ({"not": {"type": "null"}}, 1, "not"),
        ({"$ref": "#/$defs/Missing"}, 1, "Missing"),
        ({"$ref": "other.json"}, 1, "other.json"),
        ({"type": "str"}, "a", "str"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, 1, ""),
        ({"type": "string", "required": True}, "a", ""),
        ({"enum": [2**60 + 1]}, 2**60 + 1, "digits"),
        ("string", "a", ""),
    ],
)
def test_what_cannot_be_enforced_costs_only_its_own_property(grammars, odd, value, fault):
    properties = {"odd": odd, "days": {"type": "integer", "maximum": 9}}
    schema = argument_schema(grammars, {"properties": properties, "required": ["odd", "days"]})
    assert schema.fault is None or fault in schema.fault
    assert schema.fault or not fault
    assert allows(grammars, schema, {"odd": value, "days": 9})
    assert not allows(grammars, schema, {"odd": value, "days": 10})


@pytest.mark.parametrize(
    "parameters", [{"$ref": "#"}, {"properties": 3}, {"required": "a"}, {"type": "string"}]
)
def test_a_schema_that_makes_no_sense_allows_an_object(grammars, parameters):
    assert allows(grammars, argument_schema(grammars, parameters), {})


def test_the_parts_of_an_all_of_stay_open(grammars):
    parts = [{"properties": {name: {"type": "integer"}}, "required": [name]} for name in "ab"]
    schema = argument_schema(grammars, {"allOf": parts})
    assert (schema.fault, allows(grammars, schema, {"a": 1, "b": 2})) == (None, True)


def test_arguments_that_are_cut_anywhere_are_closed_to_fit(vocabulary, grammars, thorough):
    compiler, own = ConstraintCompiler(vocabulary, [END]), Visit.model_json_schema()
    schema, text = argument_schema(grammars, own), json.dumps(VISIT, ensure_ascii=False)
    for cut in range(0, len(text), 1 if thorough else 7):
        (arguments := Arguments()).read(text[:cut])
        jsonschema.validate(json.loads(text[:cut] + compiler.close(arguments, schema)), own)


def test_only_a_long_repetition_is_a_loop():
    def loops(text):
        (arguments := Arguments()).read('{"a": [' + text)
        return arguments.loops

    assert loops('"Paris", ' * 120)
    assert not loops('"Paris", ' * 100)
    assert not loops(", ".join(map(str, range(999))))
