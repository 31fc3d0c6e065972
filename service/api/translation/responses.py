"""A translated file as a response: the file itself, or JSON that holds it."""

from base64 import b64encode

from fastapi import Response

from attendant.service.api.responses import attachment, warning_header
from attendant.service.api.translation import schemas
from attendant.service.tasks.documents.files import TranslatedFile
from attendant.service.tasks.documents.formats import FORMATS

MEDIA_TYPES: dict[str, dict[str, object]] = {each.media_type: {} for each in FORMATS.values()}


def file_response(file: TranslatedFile, *, as_json: bool = False) -> Response:
    if as_json:
        return Response(file_json(file).model_dump_json(), media_type="application/json")
    result = file.result
    return attachment(
        result.filename, result.media_type, file.data, warning_header(result.warnings)
    )


def file_json(file: TranslatedFile) -> schemas.TranslatedFileResponse:
    return schemas.TranslatedFileResponse(
        filename=file.result.filename,
        content_base64=b64encode(file.data).decode(),
        source=file.result.source,
        warnings=schemas.warnings_of(file.result.warnings),
        lock=file.lock,
    )
