"""DeepL's routes for documents, each of which is a job."""

import asyncio
import time
from functools import partial
from pathlib import PurePosixPath
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field
from starlette.background import BackgroundTask

from attendant.core.errors import InvalidRequestError, NotFoundError, UnavailableError
from attendant.service.api.compat.auth import authenticated_form
from attendant.service.api.compat.deepl.text import DeepLFields
from attendant.service.api.errors import DEEPL
from attendant.service.api.openapi import fields_body, file_body
from attendant.service.api.responses import attachment, warning_header
from attendant.service.api.state import services_of, tenant_of
from attendant.service.api.translation.files import read_upload
from attendant.service.api.translation.routes import options_of
from attendant.service.store.jobs import JobState, StoredJob
from attendant.service.tasks.documents.files import prepare_file, stored_file

router = APIRouter(prefix="/v2/document", tags=["DeepL"], responses=DEEPL.responses)

KEY_CHARACTERS = 10
"""A job's id ends in so many random digits. They are the document's key, and the rest is its id."""
BYTES = "application/octet-stream"


class DeepLDocumentRequest(DeepLFields):
    filename: str | None = Field(None, description="In place of the file's own name.")
    output_format: str | None = Field(None, description="It has to be the file's own.")


class DeepLDocumentKey(BaseModel):
    document_key: str


class DeepLDocument(DeepLDocumentKey):
    document_id: str


class DeepLDocumentStatus(BaseModel):
    document_id: str
    status: Literal["queued", "translating", "done", "error"]
    seconds_remaining: int | None = None
    billed_characters: int | None = None
    error_message: str | None = None


@router.post("", openapi_extra=file_body(DeepLDocumentRequest))
async def upload_document(request: Request) -> DeepLDocument:
    async with authenticated_form(request, DEEPL) as form:
        services, body = services_of(request), form.validated(DeepLDocumentRequest)
        services.file_jobs.queue.check()
        with services.files.slot():
            file = await read_upload(form, name=body.filename)
            suffix = PurePosixPath(file.name.lower()).suffix
            if f".{body.output_format or suffix[1:]}".lower() not in file.format.suffixes:
                raise InvalidRequestError(f"output_format should be the file's own, {suffix[1:]}")
            options = await options_of(request, body.fields())
            translation = await prepare_file(options, services.limits, file)
    started = await services.file_jobs.start(
        services.store, partial(translation.run_as_job, "file")
    )
    services.characters[tenant_of(request)] += len(translation.source.words)
    digits = started.job.id.removeprefix("job-").upper()
    return DeepLDocument(
        document_id=digits[:-KEY_CHARACTERS], document_key=digits[-KEY_CHARACTERS:]
    )


@router.post(
    "/{document_id}", response_model_exclude_none=True, openapi_extra=fields_body(DeepLDocumentKey)
)
async def document_status(document_id: str, request: Request) -> DeepLDocumentStatus:
    _, state = await _find(request, document_id)
    answer = DeepLDocumentStatus(document_id=document_id, status="queued")
    if (end := state.end) and end.file:
        answer.status, answer.billed_characters = "done", end.file.characters
    elif end:
        answer.status = "error"
        answer.error_message = end.error.message if end.error else "the job was cancelled"
    elif (progress := state.progress) is not None:
        answer.status, spent = "translating", time.time() - state.record.created
        answer.seconds_remaining = round(spent * (1 - progress) / progress) if progress else None
    return answer


@router.post(
    "/{document_id}/result",
    response_model=str,
    responses={200: {"content": {BYTES: {}}}},
    openapi_extra=fields_body(DeepLDocumentKey),
)
async def document_result(document_id: str, request: Request) -> Response:
    """The translated file, which is deleted once it has been sent."""
    job, state = await _find(request, document_id)
    if state.end is None:
        raise UnavailableError("the document is still being translated", code="not_ready")
    if state.end.file is None:
        raise InvalidRequestError("the document was not translated; its status has the cause")
    file = await asyncio.to_thread(stored_file, job, state.end.file)
    response = attachment(
        file.result.filename, BYTES, file.data, warning_header(file.result.warnings)
    )
    response.background = BackgroundTask(job.delete)
    return response


async def _find(request: Request, document_id: str) -> tuple[StoredJob, JobState]:
    async with authenticated_form(request, DEEPL) as form:
        key = form.validated(DeepLDocumentKey).document_key
    job = StoredJob(services_of(request).store, f"job-{document_id}{key}".lower())
    try:
        return job, await asyncio.to_thread(job.state)
    except NotFoundError:
        raise NotFoundError("there is no document with this id and key") from None
