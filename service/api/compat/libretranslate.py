"""LibreTranslate's routes, written from its published interface."""

import asyncio
from typing import Annotated, Literal, TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from attendant.core.languages import PIVOT, code_of, name_of
from attendant.core.validation import lower_case
from attendant.service.api.compat.auth import authenticated_form
from attendant.service.api.errors import LIBRETRANSLATE
from attendant.service.api.fields import Text
from attendant.service.api.openapi import fields_body, file_body
from attendant.service.api.responses import attachment, warning_header
from attendant.service.api.state import services_of
from attendant.service.api.translation.files import read_upload
from attendant.service.api.translation.responses import MEDIA_TYPES
from attendant.service.api.translation.routes import (
    checked_texts,
    options_of,
    start_translation,
)
from attendant.service.api.translation.schemas import (
    AUTO,
    Language,
    Texts,
    TranslationFields,
    source_code,
)
from attendant.service.store.downloads import fetch_download, keep_download
from attendant.service.tasks.documents.files import prepare_file
from attendant.service.tasks.documents.formats import FORMATS, SUFFIXES
from attendant.service.tasks.translation.detection import detect, with_prior, with_script
from attendant.service.tasks.translation.results import collect

router = APIRouter(tags=["LibreTranslate"], responses=LIBRETRANSLATE.responses)

OWN_CODES = {"zt": "zh-Hant", "pb": "pt-BR"}
"""The codes of older versions of LibreTranslate, with the BCP 47 tags that they stand for."""
LISTED_AS = {"zh": "zh-Hans", "no": "nb", "fil": "tl"}
"""The languages that LibreTranslate gives another code than our models do."""
LEAST_SHARE = 0.1
"""The probability that a language needs for `/detect` to list it after the first."""
TYPING_PAUSE_MS = 500

T = TypeVar("T")
_Standard = BeforeValidator(
    lambda code: OWN_CODES.get(code.strip().lower(), code) if isinstance(code, str) else code
)


class LibrePair(BaseModel):
    source: Annotated[str, AfterValidator(source_code), _Standard] = AUTO
    target: Annotated[Language, _Standard] = Field(examples=["de"])
    api_key: str | None = None

    def fields(self) -> TranslationFields:
        return TranslationFields(source=self.source, target=self.target)


class LibreRequest(LibrePair):
    q: Texts = Field(examples=["Good morning."])
    format: Annotated[Literal["text", "html"], BeforeValidator(lower_case)] = "text"
    alternatives: int = Field(0, ge=0)


class LibreDetectRequest(BaseModel):
    q: Text = Field(examples=["Guten Morgen, wie geht es dir?"])
    api_key: str | None = None


class _Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class LibreDetection(BaseModel):
    confidence: float = Field(description="From 0 to 100.")
    language: str


class LibreResponse(_Camel):
    translated_text: str | list[str]
    detected_language: LibreDetection | list[LibreDetection] | None = None
    alternatives: list[str] | list[list[str]] | None = None


class LibreFileResponse(_Camel):
    translated_file_url: str


class LibreLanguageName(BaseModel):
    code: str
    name: str


class LibreLanguage(LibreLanguageName):
    targets: list[str]


class LibreSettings(_Camel):
    char_limit: int
    frontend_timeout: int
    api_keys: bool
    key_required: bool
    suggestions: bool
    files_translation: bool
    supported_files_format: list[str]
    language: dict[Literal["source", "target"], LibreLanguageName]


@router.post(
    "/translate", response_model_exclude_none=True, openapi_extra=fields_body(LibreRequest)
)
async def translate(request: Request, response: Response) -> LibreResponse:
    async with authenticated_form(request, LIBRETRANSLATE, ["q"]) as form:
        body = form.validated(LibreRequest)
    options = await options_of(request, body.fields(), body.alternatives)
    texts = checked_texts(request, "q", body.q)
    reader = None if body.format == "text" else FORMATS[body.format].read
    translation = await start_translation(options, texts, reader)
    results = (await collect(translation.chunks)).texts
    response.headers.update(warning_header(w for text in results for w in text.warnings()))

    def shaped(values: list[T]) -> T | list[T]:
        return values[0] if isinstance(body.q, str) else values

    versions = [text.versions() for text in results]
    answer = LibreResponse(translated_text=shaped([best for best, *_ in versions]))
    if body.alternatives:
        answer.alternatives = shaped([others for _, *others in versions])
    if body.source == AUTO:
        detections = [_detection(route.source, route.certainty) for route in translation.routes]
        answer.detected_language = shaped(detections)
    return answer


@router.post("/detect", openapi_extra=fields_body(LibreDetectRequest))
async def detect_language(request: Request) -> list[LibreDetection]:
    async with authenticated_form(request, LIBRETRANSLATE, ["q"]) as form:
        (text,) = checked_texts(request, "q", form.validated(LibreDetectRequest).q)
    first, *others = with_prior(await asyncio.to_thread(detect, text)).items() or [(PIVOT, 0.0)]
    return [
        _detection(code_of(with_script(language, text)), share)
        for language, share in (first, *(each for each in others if each[1] >= LEAST_SHARE))
    ]


@router.post("/translate_file", openapi_extra=file_body(LibrePair))
async def translate_file(request: Request, response: Response) -> LibreFileResponse:
    """Translate a file, and get a link to the result. The link needs no key, and expires."""
    async with authenticated_form(request, LIBRETRANSLATE) as form:
        services = services_of(request)
        options = await options_of(request, form.validated(LibrePair).fields())
        with services.files.slot():
            translation = await prepare_file(options, services.limits, await read_upload(form))
            file = await translation.run()
    result = file.result
    name = await asyncio.to_thread(
        keep_download, services.store, result.filename, result.media_type, file.data
    )
    response.headers.update(warning_header(result.warnings))
    return LibreFileResponse(translated_file_url=str(request.url_for("download_file", name=name)))


@router.get("/download_file/{name}", responses={200: {"content": MEDIA_TYPES}})
async def download_file(name: str, request: Request) -> Response:
    record, data = await asyncio.to_thread(fetch_download, services_of(request).store, name)
    return attachment(record.filename, record.media_type, data)


@router.get("/languages")
async def languages(request: Request) -> list[LibreLanguage]:
    return [
        LibreLanguage(code=_listed(code), name=name_of(code), targets=list(map(_listed, targets)))
        for code, targets in services_of(request).registry.router().reach.items()
    ]


@router.get("/frontend/settings")
async def settings(request: Request) -> LibreSettings:
    services = services_of(request)
    has_keys = bool(services.access.keys.tenants)
    target = next(iter(services.registry.router().targets), PIVOT)
    return LibreSettings(
        char_limit=services.limits.characters,
        frontend_timeout=TYPING_PAUSE_MS,
        api_keys=has_keys,
        key_required=has_keys,
        suggestions=False,
        files_translation=True,
        supported_files_format=SUFFIXES,
        language={
            "source": LibreLanguageName(code=AUTO, name="Auto Detect"),
            "target": LibreLanguageName(code=_listed(target), name=name_of(target)),
        },
    )


def _detection(language: str, share: float) -> LibreDetection:
    return LibreDetection(confidence=round(100 * min(share, 1)), language=_listed(language))


def _listed(code: str) -> str:
    return LISTED_AS.get(code, code)
