"""What the bodies that imitate OpenAI's have in common."""

import secrets
from collections.abc import Mapping, Sequence
from typing import ClassVar

from pydantic import model_validator

from attendant.core.errors import InvalidRequestError
from attendant.service.api.fields import StrictBody


class OpenAIBody(StrictBody):
    """An object of OpenAI's API, which may have fields that Attendant does not implement."""

    IGNORED: ClassVar[Sequence[str]] = ()
    """Fields that cannot change the result. Any value is accepted."""
    UNSUPPORTED: ClassVar[Mapping[str, Sequence[object]]] = {}
    """Fields that would change it, each with the values, besides null, that ask for nothing."""

    @model_validator(mode="before")
    @classmethod
    def _drop_unimplemented_fields(cls, body: object) -> object:
        if not isinstance(body, dict):
            return body
        for name, accepted in cls.UNSUPPORTED.items():
            if body.get(name) not in (None, *accepted):
                raise unsupported(name, name)
        return {k: v for k, v in body.items() if k not in cls.IGNORED and k not in cls.UNSUPPORTED}


def unsupported(param: str, what: str, advice: str = "leave it out") -> InvalidRequestError:
    return InvalidRequestError(
        f"{what} is not supported; {advice}", param=param, code="unsupported_parameter"
    )


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def is_absent(value: object) -> bool:
    return value is None or value == []
