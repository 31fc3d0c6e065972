"""How each of these services takes a key, and words an error."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel


class LibreTranslateError(BaseModel):
    error: str


class DeepLError(BaseModel):
    message: str


@dataclass(frozen=True)
class Dialect:
    paths: tuple[str, ...]
    """One that ends in a slash stands for all below it."""
    error: type[BaseModel]
    key_field: str
    """A request without a header may have its key here."""
    key_advice: str

    def refusal(self, status: int, message: str) -> tuple[int, BaseModel]:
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
