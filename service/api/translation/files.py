"""The route that translates a file."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from attendant.service.api.errors import FAULTS
from attendant.service.api.forms import Form, FormSpec, request_form
from attendant.service.api.openapi import file_body
from attendant.service.api.responses import EventStream, attachment, warning_header
from attendant.service.api.state import Services, limits_of, services_of
from attendant.service.api.translation import schemas
from attendant.service.api.translation.routes import options_of
from attendant.service.tasks.documents.formats import FORMATS, DocumentFile, format_of
from attendant.service.tasks.documents.translation import TranslatedFile, translate_file
from attendant.service.tasks.translation.routing import TranslationOptions

router = APIRouter(prefix="/v1", tags=["Translation"])

MEDIA_TYPES: dict[str, dict[str, object]] = {each.media_type: {} for each in FORMATS.values()}


@router.post(
    "/translate/file",
    response_model=schemas.TranslatedFileResponse | object,
    responses={200: {"content": {**MEDIA_TYPES, EventStream.media_type: {}}}, **FAULTS},
    openapi_extra=file_body(schemas.FileFields),
)
async def translate_a_file(request: Request) -> Response:
    """Translate a file, and get it back in its own format. `X-Warnings` lists any warnings' codes.

    With `stream`, the events are `{"progress"}`, then what `output=json` gives, then `[DONE]`.
    """
    services = services_of(request)
    with services.files.slot():
        async with request_form(request, spec=FormSpec(json_fields=["glossary"])) as form:
            fields = form.validated(schemas.FileFields)
            file = await read_upload(form, fields.format, fields.encoding)
        options = options_of(request, fields)
        if fields.stream:
            return EventStream(_events(services, options, file))
        result = await translate_whole_file(request, options, file)
    if fields.output == "json":
        return Response(_file_response(result).model_dump_json(), media_type="application/json")
    return attachment(result.name, result.media_type, result.data, warning_header(result.warnings))


async def read_upload(
    form: Form, kind: str | None = None, encoding: str | None = None
) -> DocumentFile:
    """The form's file, in the format that `kind` names, or else its file name."""
    file = form.required_file()
    found = format_of(file.name, kind)
    return DocumentFile(file.name, await asyncio.to_thread(file.path.read_bytes), found, encoding)


async def translate_whole_file(
    request: Request, options: TranslationOptions, file: DocumentFile
) -> TranslatedFile:
    """Translate a file without reporting progress."""
    async with aclosing(translate_file(options, file, limits_of(request))) as steps:
        (result,) = [step async for step in steps if isinstance(step, TranslatedFile)]
    return result


async def _events(
    services: Services, options: TranslationOptions, file: DocumentFile
) -> AsyncGenerator[BaseModel]:
    with services.files.slot():
        async with aclosing(translate_file(options, file, services.limits)) as steps:
            async for step in steps:
                yield (
                    _file_response(step)
                    if isinstance(step, TranslatedFile)
                    else schemas.ProgressEvent(progress=step)
                )


def _file_response(result: TranslatedFile) -> schemas.TranslatedFileResponse:
    return schemas.TranslatedFileResponse(
        filename=result.name,
        content_base64=b64encode(result.data).decode(),
        source=result.source,
        warnings=schemas.warnings_of(result.warnings),
    )
