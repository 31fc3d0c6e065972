"""The route that translates a file."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from attendant.service.api.errors import FAULTS
from attendant.service.api.forms import Form, FormSpec, request_form
from attendant.service.api.job_info import JobInfo, accepted_response
from attendant.service.api.json_body import term_value_limit
from attendant.service.api.openapi import file_body
from attendant.service.api.responses import EventStream
from attendant.service.api.state import Services, services_of
from attendant.service.api.translation import schemas
from attendant.service.api.translation.responses import MEDIA_TYPES, file_json, file_response
from attendant.service.api.translation.routes import options_of
from attendant.service.tasks.documents.files import FileTranslation, TranslatedFile, prepare_file
from attendant.service.tasks.documents.formats import DocumentFile, format_of

FILES = {
    "file": "The file to translate.",
    "previous": "An earlier translation of it, of which only what is new or changed is replaced.",
}
FILE_FORM = FormSpec(
    files=tuple(FILES),
    json_fields=("glossary", "lock"),
    value_limit=term_value_limit,
)

router = APIRouter(prefix="/v1", tags=["Translation"])


@router.post(
    "/translate/file",
    response_model=schemas.TranslatedFileResponse | object,
    responses={
        200: {"content": {**MEDIA_TYPES, EventStream.media_type: {}}},
        202: {"model": JobInfo},
        **FAULTS,
    },
    openapi_extra=file_body(schemas.FileFields, FILES, optional=["previous"]),
)
async def translate_a_file(request: Request) -> Response:
    """Translate a file, and get it back in its own format. `X-Warnings` lists any warnings' codes.

    With `stream`, the events are `{"progress"}`, then what `output=json` gives, then `[DONE]`.
    """
    services = services_of(request)
    with services.files.slot():
        async with request_form(request, spec=FILE_FORM) as form:
            fields = form.validated(schemas.FileFields)
            file, previous = await read_upload(form, fields.format, fields.encoding), None
            for each in form.files.get("previous", ()):
                data = await asyncio.to_thread(each.path.read_bytes)
                previous = replace(file, name=each.name, data=data)
        options = await options_of(request, fields)
        translation = await prepare_file(options, services.limits, file, previous, fields.lock)
        if fields.stream:
            return EventStream(_events(services, translation))
        if fields.in_background:
            work = partial(translation.run_as_job, fields.output)
            return accepted_response(await services.file_jobs.start(services.store, work))
        return file_response(await translation.run(), as_json=fields.output == "json")


async def read_upload(
    form: Form, kind: str | None = None, encoding: str | None = None, name: str | None = None
) -> DocumentFile:
    """The form's file, in the format that `kind` names, or else its `name`."""
    file = form.required_file()
    found, data = format_of(name or file.name, kind), await asyncio.to_thread(file.path.read_bytes)
    return DocumentFile(name or file.name, data, found, encoding)


async def _events(services: Services, translation: FileTranslation) -> AsyncGenerator[BaseModel]:
    with services.files.slot():
        async with aclosing(translation.steps()) as steps:
            async for step in steps:
                if isinstance(step, TranslatedFile):
                    yield file_json(step)
                else:
                    yield schemas.ProgressEvent(progress=step)
