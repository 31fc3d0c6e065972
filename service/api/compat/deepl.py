"""DeepL's routes for text, written from its published interface."""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from attendant.core.errors import InvalidRequestError
from attendant.core.languages import among, name_of, tag_of
from attendant.core.validation import lower_case
from attendant.service.api.compat.auth import authenticated_form
from attendant.service.api.errors import DEEPL
from attendant.service.api.fields import Text
from attendant.service.api.openapi import fields_body
from attendant.service.api.responses import warning_header
from attendant.service.api.state import services_of, tenant_of
from attendant.service.api.translation.routes import (
    checked_texts,
    options_of,
    start_translation,
)
from attendant.service.api.translation.schemas import AUTO, Texts, TranslationFields, source_code
from attendant.service.tasks.documents.formats import Reader
from attendant.service.tasks.documents.markup.elements import MarkupLanguage
from attendant.service.tasks.documents.markup.html import read_html
from attendant.service.tasks.documents.plain import read_flowing
from attendant.service.tasks.translation.formality import Formality
from attendant.service.tasks.translation.results import collect

router = APIRouter(prefix="/v2", tags=["DeepL"], responses=DEEPL.responses)

NO_LIMIT = 10**12
"""The character limit that DeepL reports for an account without one."""
VARIANTS = {
    "en": {"EN-GB": "British", "EN-US": "American"},
    "pt": {"PT-BR": "Brazilian", "PT-PT": "European"},
}
"""The regional targets to list, since DeepL's client refuses these languages without a region."""
UNSUPPORTED_FIELDS = (
    "glossary_id",
    "glossary_ids",
    "style_id",
    "translation_memory_id",
    "custom_instructions",
)

_Names = Annotated[
    list[str], BeforeValidator(lambda v: v.replace(",", " ").split() if isinstance(v, str) else v)
]
_Digit = BeforeValidator(lambda v: str(int(v)) if isinstance(v, int) else lower_case(v))


class DeepLRequest(BaseModel):
    """`model_type`, `outline_detection` and `preserve_formatting` change nothing."""

    text: Texts = Field(examples=[["Good morning."]])
    target_lang: Annotated[str, AfterValidator(tag_of)] = Field(examples=["DE"])
    source_lang: Annotated[str, AfterValidator(lambda code: source_code(code or AUTO))] = AUTO
    split_sentences: Annotated[Literal["0", "1", "nonewlines"], _Digit] = "1"
    context: Text | None = None
    formality: Annotated[Formality, BeforeValidator(lower_case)] = "default"
    tag_handling: Annotated[Literal["html", "xml"] | None, BeforeValidator(lower_case)] = None
    ignore_tags: _Names = []
    splitting_tags: _Names = []
    non_splitting_tags: _Names = []

    def reader(self) -> Reader | None:
        """The document reader that these fields call for. None for plain text."""
        if self.tag_handling is None:
            return read_flowing if self.split_sentences == "nonewlines" else None
        names = (self.ignore_tags, self.splitting_tags, self.non_splitting_tags)
        kept, blocks, stretches = map(frozenset, names)
        dialect = MarkupLanguage(self.tag_handling == "xml", kept, blocks, stretches)
        return partial(read_html, dialect=dialect)


class DeepLTranslation(BaseModel):
    detected_source_language: str
    text: str
    billed_characters: int = Field(description="The characters of its source.")


class DeepLResponse(BaseModel):
    translations: list[DeepLTranslation]


class DeepLLanguagesRequest(BaseModel):
    type: Literal["source", "target"] = "source"


class DeepLLanguage(BaseModel):
    language: str
    name: str
    supports_formality: bool | None = None


class DeepLUsage(BaseModel):
    character_count: int = Field(description="Sent to `/v2/translate` since this replica started.")
    character_limit: int


@router.post("/translate", openapi_extra=fields_body(DeepLRequest))
async def translate(request: Request, response: Response) -> DeepLResponse:
    async with authenticated_form(request, DEEPL, ["text"]) as form:
        body = form.validated(DeepLRequest)
    if name := next(filter(form.values.get, UNSUPPORTED_FIELDS), None):
        raise InvalidRequestError(f"{name} is not served; /v1/translate takes a glossary")
    fields = TranslationFields(
        source=body.source_lang,
        target=body.target_lang,
        split_sentences=body.split_sentences != "0",
        context=body.context or "",
        formality=body.formality,
    )
    options, texts = options_of(request, fields), checked_texts(request, "text", body.text)
    translation = await start_translation(options, texts, body.reader())
    results = (await collect(translation.chunks)).texts
    response.headers.update(warning_header(w for text in results for w in text.warnings()))
    services_of(request).characters[tenant_of(request)] += sum(map(len, texts))
    return DeepLResponse(
        translations=[
            DeepLTranslation(
                detected_source_language=route.source.partition("-")[0].upper(),
                text=result.versions()[0],
                billed_characters=len(text),
            )
            for text, route, result in zip(texts, translation.routes, results, strict=True)
        ]
    )


@router.get("/languages", response_model_exclude_none=True)
@router.post("/languages", response_model_exclude_none=True, include_in_schema=False)
async def languages(request: Request) -> list[DeepLLanguage]:
    """The sources, or with `type=target` the targets."""
    async with authenticated_form(request, DEEPL) as form:
        side = form.validated(DeepLLanguagesRequest).type
    routes = services_of(request).registry.router()
    if side == "source":
        sources = (code for code, targets in routes.reach.items() if targets)
        return [DeepLLanguage(language=code.upper(), name=name_of(code)) for code in sources]
    listed: dict[str, DeepLLanguage] = {}
    for code in sorted(routes.targets):
        for tag, name in _variants(code).items():
            takes = routes.takes_formality(among(tag_of(tag), routes.targets))
            listed.setdefault(tag, DeepLLanguage(language=tag, name=name, supports_formality=takes))
    return [listed[tag] for tag in sorted(listed)]


@router.get("/usage")
@router.post("/usage", include_in_schema=False)
async def usage(request: Request) -> DeepLUsage:
    async with authenticated_form(request, DEEPL):
        count = services_of(request).characters[tenant_of(request)]
    return DeepLUsage(character_count=count, character_limit=NO_LIMIT)


def _variants(code: str) -> dict[str, str]:
    named = {tag: f"{name_of(code)} ({region})" for tag, region in VARIANTS.get(code, {}).items()}
    return named or {code.upper(): name_of(code)}
