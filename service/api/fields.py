"""The base class, field types and size checks that the text routes' request bodies share."""

import json
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from attendant.core.errors import InvalidRequestError, TooLargeError
from attendant.service.config.schema import Limits


class StrictBody(BaseModel):
    """A request body that refuses unknown fields and wrong types, and takes null as left out."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, body: object) -> object:
        """Drop nulls, and all unknown fields but the first: only one error is reported."""
        if not isinstance(body, dict):
            return body
        known = {field.alias or name for name, field in cls.model_fields.items()}
        given = {name: value for name, value in body.items() if value is not None}
        unknown = next((name for name in given if name not in known), None)
        return {name: value for name, value in given.items() if name in known or name == unknown}


def whole_characters(text: str, name: str = "it") -> str:
    """Refuse a lone surrogate, which JSON can escape but UTF-8 cannot encode."""
    if half := re.search("[\ud800-\udfff]", text):
        raise ValueError(f"{name} holds {half[0]!a}, which is half of a character")
    return text


def _whole_number(number: object) -> object:
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _whole_json(value: dict[str, Any]) -> dict[str, Any]:
    whole_characters(json.dumps(value, ensure_ascii=False))
    return value


JsonObject = Annotated[dict[str, Any], AfterValidator(_whole_json)]
Text = Annotated[str, AfterValidator(lambda text: whole_characters(text))]
Whole = BeforeValidator(_whole_number)
"""Lets an integer field take 4.0, which JSON does not tell from 4."""


def check_sizes(limits: Limits, field: str, texts: int, characters: int) -> None:
    sizes = (("texts", texts, limits.texts), ("characters", characters, limits.characters))
    for unit, size, most in sizes:
        if size > most:
            raise TooLargeError(
                f"the request has {size:,} {unit}, and the limit is {most:,}; send it in parts",
                param=field,
                code=f"too_many_{unit}",
            )


def check_beam_size(limits: Limits, beam_size: int) -> None:
    if beam_size > limits.beam_size:
        raise InvalidRequestError(f"beam_size may be at most {limits.beam_size}", param="beam_size")
