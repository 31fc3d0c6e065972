"""The routes for a tenant's translation memory."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from attendant.core import errors
from attendant.core.warnings import ResultWarning
from attendant.graphs.options import Encoding
from attendant.graphs.readers.files import File
from attendant.service.api.errors import FAULTS, documented
from attendant.service.api.fields import StrictBody
from attendant.service.api.forms import request_form
from attendant.service.api.openapi import file_body
from attendant.service.api.responses import attachment
from attendant.service.api.state import Services, services_of
from attendant.service.tasks.documents.formats import decode_file, locating_errors
from attendant.service.tasks.documents.tmx import read_tmx, write_tmx
from attendant.service.tasks.translation.memory import Unit

TMX = "application/x-tmx+xml"
TAG_BYTES = 16
"""The bytes of `limits.translation_memory_bytes` for each tag of a file, which takes memory too."""

router = APIRouter(
    prefix="/v1/translation-memory",
    tags=["Translation"],
    responses=FAULTS | documented(errors.ConflictError),
)


class ImportFields(StrictBody):
    encoding: Encoding | None = Field(default=None, description="By default, the file's own.")


class MemoryInfo(BaseModel):
    unit_count: int
    languages: dict[str, int] = Field(description="How many of the units have each.")
    warnings: list[ResultWarning]


@router.post("", openapi_extra=file_body(ImportFields, {"file": "A TMX file."}))
async def import_memory(request: Request) -> MemoryInfo:
    """Add the units of a TMX file. An exact match is then used in place of the model."""
    services = services_of(request)
    with services.files.slot():
        async with request_form(request) as form:
            encoding = form.validated(ImportFields).encoding
            return await asyncio.to_thread(_import, services, form.required_file(), encoding)


@router.get("", response_model=str, responses={200: {"content": {TMX: {}}}})
def export_memory(request: Request) -> Response:
    """The whole translation memory, as TMX."""
    services = services_of(request)
    return attachment("memory.tmx", TMX, write_tmx(services.memories.units(services.store)))


@router.delete("")
def clear_memory(request: Request) -> MemoryInfo:
    """Delete all units."""
    services = services_of(request)
    services.memories.clear(services.store)
    return _info((), ())


def _import(services: Services, file: File, encoding: str | None) -> MemoryInfo:
    with locating_errors(errors.quote(file.name), "file"):
        decoded = decode_file(file.path.read_bytes(), "tmx", encoding, None)
        if decoded.text.count("<") > (most := services.memories.max_bytes // TAG_BYTES):
            fault = f"the file has over {most:,} tags; send it in parts"
            raise errors.TooLargeError(fault, param="file", code="too_much_markup")
        units, warnings = read_tmx(decoded.text)
    return _info(services.memories.add(services.store, units), [*decoded.warnings, *warnings])


def _info(units: Sequence[Unit], warnings: Sequence[ResultWarning]) -> MemoryInfo:
    languages = Counter(code for unit in units for code in unit)
    return MemoryInfo(unit_count=len(units), languages=languages, warnings=list(warnings))
