"""LibreTranslate's routes, written from its published interface."""

import asyncio
from typing import Annotated, Literal, TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from attendant.core.language_pairs import code_of, name_of, tag_of
from attendant.core.validation import lower_case
from attendant.service.api.compat.admission import admitted
from attendant.service.api.dialects import LIBRETRANSLATE
from attendant.service.api.fields import Text
from attendant.service.api.openapi import fields_body, file_body
from attendant.service.api.state import services_of
from attendant.service.api.translation import requests as orders
from attendant.service.api.translation.files import MEDIA_TYPES
from attendant.service.api.translation.schemas import AUTO, Options, Texts, source_code
from attendant.service.store.downloads import fetch_download, keep_download
from attendant.service.tasks.documents.formats import FORMATS, SUFFIXES
from attendant.service.tasks.documents.translation import translate_marked_up
from attendant.service.tasks.translation.detection import detect, with_script
from attendant.service.tasks.translation.routes import PIVOT
from attendant.service.tasks.translation.source_language import with_prior

router = APIRouter(tags=["LibreTranslate"], responses=LIBRETRANSLATE.responses)

OWN_CODES = {"zt": "zh-Hant", "pb": "pt-BR"}
LEAST_SHARE = 0.1
"""Of a language that `/detect` lists after the first."""
TYPING_PAUSE_MS = 500

T = TypeVar("T")
_Standard = BeforeValidator(
    lambda code: OWN_CODES.get(code.strip().lower(), code) if isinstance(code, str) else code
)


class Languages(BaseModel):
    source: Annotated[str, AfterValidator(source_code), _Standard] = AUTO
    target: Annotated[str, AfterValidator(tag_of), _Standard] = Field(examples=["de"])
    api_key: str | None = None

    def options(self) -> Options:
        return Options(source=self.source, target=self.target)


class Question(Languages):
    q: Texts = Field(examples=["Good morning."])
    format: Annotated[Literal["text", "html"], BeforeValidator(lower_case)] = "text"
    alternatives: int = Field(0, ge=0)


class Sample(BaseModel):
    q: Text = Field(examples=["Guten Morgen, wie geht es dir?"])
    api_key: str | None = None


class _Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class Guess(BaseModel):
    confidence: float = Field(description="From 0 to 100.")
    language: str


class Answer(_Camel):
    translated_text: str | list[str]
    detected_language: Guess | list[Guess] | None = None
    alternatives: list[str] | list[list[str]] | None = None


class Link(_Camel):
    translated_file_url: str


class Named(BaseModel):
    code: str
    name: str


class Language(Named):
    targets: list[str]


class Settings(_Camel):
    char_limit: int
    frontend_timeout: int
    api_keys: bool
    key_required: bool
    suggestions: bool
    files_translation: bool
    supported_files_format: list[str]
    language: dict[Literal["source", "target"], Named]


@router.post("/translate", response_model_exclude_none=True, openapi_extra=fields_body(Question))
async def translate(request: Request, response: Response) -> Answer:
    async with admitted(request, LIBRETRANSLATE, ["q"]) as form:
        body = form.validated(Question)
    order = orders.order_of(request, body.options(), body.alternatives)
    texts = orders.checked_texts(request, "q", body.q)
    reader = None if body.format == "text" else FORMATS[body.format].read
    translating = await translate_marked_up(order, texts, reader)
    results = (await orders.collected(translating)).texts
    response.headers.update(orders.warning_header(n for text in results for n in text.warnings()))

    def shaped(values: list[T]) -> T | list[T]:
        return values[0] if isinstance(body.q, str) else values

    versions = [text.versions() for text in results]
    answer = Answer(translated_text=shaped([best for best, *_ in versions]))
    if body.alternatives:
        answer.alternatives = shaped([others for _, *others in versions])
    if body.source == AUTO:
        answer.detected_language = shaped(
            [_guess(r.source, r.certainty) for r in translating.routes]
        )
    return answer


@router.post("/detect", openapi_extra=fields_body(Sample))
async def detect_language(request: Request) -> list[Guess]:
    async with admitted(request, LIBRETRANSLATE, ["q"]) as form:
        (text,) = orders.checked_texts(request, "q", form.validated(Sample).q)
    first, *others = with_prior(await asyncio.to_thread(detect, text)).items() or [(PIVOT, 0.0)]
    return [
        _guess(code_of(with_script(language, text)), share)
        for language, share in (first, *(each for each in others if each[1] >= LEAST_SHARE))
    ]


@router.post("/translate_file", openapi_extra=file_body(Languages))
async def translate_file(request: Request, response: Response) -> Link:
    """The link needs no key, and expires."""
    async with admitted(request, LIBRETRANSLATE) as form:
        services, order = (
            services_of(request),
            orders.order_of(request, form.validated(Languages).options()),
        )
        with services.files.slot():
            result = await orders.whole_file(request, order, await orders.uploaded(form))
    name = await asyncio.to_thread(
        keep_download, services.graphs.store, result.name, result.media_type, result.data
    )
    response.headers.update(orders.warning_header(result.warnings))
    return Link(translated_file_url=str(request.url_for("download_file", name=name)))


@router.get("/download_file/{name}", responses={200: {"content": MEDIA_TYPES}})
async def download_file(name: str, request: Request) -> Response:
    record, data = await asyncio.to_thread(fetch_download, services_of(request).graphs.store, name)
    return orders.attachment(record.filename, record.media_type, data)


@router.get("/languages")
async def languages(request: Request) -> list[Language]:
    return [
        Language(code=code, name=name_of(code), targets=targets)
        for code, targets in services_of(request).registry.routes().reach.items()
    ]


@router.get("/frontend/settings")
async def settings(request: Request) -> Settings:
    services = services_of(request)
    has_keys, target = (
        bool(services.access.keys.tenants),
        [*services.registry.routes().targets, PIVOT][0],
    )
    return Settings(
        char_limit=services.limits.characters,
        frontend_timeout=TYPING_PAUSE_MS,
        api_keys=has_keys,
        key_required=has_keys,
        suggestions=False,
        files_translation=True,
        supported_files_format=SUFFIXES,
        language={
            "source": Named(code=AUTO, name="Auto Detect"),
            "target": Named(code=target, name=name_of(target)),
        },
    )


def _guess(language: str, share: float) -> Guess:
    return Guess(confidence=round(100 * min(share, 1)), language=language)
