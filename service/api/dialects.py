"""How the compat APIs, DeepL's and LibreTranslate's, take an API key and format an error."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel


class LibreTranslateError(BaseModel):
    error: str


class DeepLError(BaseModel):
    message: str


@dataclass(frozen=True)
class Dialect:
    """The paths of a compat API, its error body, and where it takes an API key."""

    paths: tuple[str, ...]
    """A path that ends in a slash stands for all paths below it."""
    error: type[BaseModel]
    key_field: str
    """The field that may hold the key, in a request without an Authorization header."""
    key_advice: str

    def format_error(self, status: int, message: str) -> tuple[int, BaseModel]:
        """The status and the body. Both services answer a bad key with 403."""
        (field,) = self.error.model_fields
        return 403 if status == 401 else status, self.error.model_validate({field: message})

    @property
    def responses(self) -> dict[int | str, dict[str, Any]]:
        kinds = {"4XX": "A fault of the request.", "5XX": "The model cannot answer now."}
        return {key: {"model": self.error, "description": text} for key, text in kinds.items()}


LIBRETRANSLATE = Dialect(
    ("/translate", "/detect", "/translate_file", "/download_file/", "/languages", "/frontend/"),
    LibreTranslateError,
    "api_key",
    "send one as api_key",
)
DEEPL = Dialect(
    ("/v2/",), DeepLError, "auth_key", "send one as 'Authorization: DeepL-Auth-Key KEY'"
)


def dialect_of(path: str) -> Dialect | None:
    for dialect in (LIBRETRANSLATE, DEEPL):
        if any(path.startswith(own) if own[-1] == "/" else path == own for own in dialect.paths):
            return dialect
    return None
