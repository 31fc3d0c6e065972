"""DeepL's routes for text and usage, and the fields that documents share with text."""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from attendant.core.errors import InvalidRequestError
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
from attendant.service.api.translation.schemas import (
    AUTO,
    Language,
    Texts,
    TranslationFields,
    source_code,
)
from attendant.service.tasks.documents.formats import Reader
from attendant.service.tasks.documents.markup.elements import MarkupLanguage
from attendant.service.tasks.documents.markup.html import read_html
from attendant.service.tasks.documents.plain import read_flowing
from attendant.service.tasks.translation.formality import Formality
from attendant.service.tasks.translation.results import collect

router = APIRouter(prefix="/v2", tags=["DeepL"], responses=DEEPL.responses)

NO_LIMIT = 10**12
"""The character limit that DeepL reports for an account without one."""
UNSUPPORTED_FIELDS = ("style_id", "translation_memory_id", "custom_instructions")

_Names = Annotated[
    list[str], BeforeValidator(lambda v: v.replace(",", " ").split() if isinstance(v, str) else v)
]
_Digit = BeforeValidator(lambda v: str(int(v)) if isinstance(v, int) else lower_case(v))


class DeepLFields(BaseModel):
    target_lang: Language = Field(examples=["DE"])
    source_lang: Annotated[str, AfterValidator(lambda code: source_code(code or AUTO))] = AUTO
    formality: Annotated[Formality, BeforeValidator(lower_case)] = "default"
    glossary_id: str | None = None
    glossary_ids: _Names = Field([], description="At most one.")

    @model_validator(mode="before")
    @classmethod
    def _is_served(cls, given: object) -> object:
        if isinstance(given, dict) and (name := next(filter(given.get, UNSUPPORTED_FIELDS), None)):
            raise InvalidRequestError(f"{name} is not served")
        return given

    def fields(self, *, split_sentences: bool = True, context: str = "") -> TranslationFields:
        if len(glossaries := {*self.glossary_ids, *filter(None, [self.glossary_id])}) > 1:
            raise InvalidRequestError("a translation takes one glossary", param="glossary_ids")
        return TranslationFields(
            source=self.source_lang,
            target=self.target_lang,
            formality=self.formality,
            glossary_id=next(iter(glossaries), None),
            split_sentences=split_sentences,
            context=context,
        )


class DeepLRequest(DeepLFields):
    """`model_type`, `outline_detection` and `preserve_formatting` change nothing."""

    text: Texts = Field(examples=[["Good morning."]])
    split_sentences: Annotated[Literal["0", "1", "nonewlines"], _Digit] = "1"
    context: Text | None = None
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


class DeepLUsage(BaseModel):
    character_count: int = Field(description="Translated since this replica started.")
    character_limit: int


@router.post("/translate", openapi_extra=fields_body(DeepLRequest))
async def translate(request: Request, response: Response) -> DeepLResponse:
    async with authenticated_form(request, DEEPL, ["text"]) as form:
        body = form.validated(DeepLRequest)
    fields = body.fields(split_sentences=body.split_sentences != "0", context=body.context or "")
    options, texts = await options_of(request, fields), checked_texts(request, "text", body.text)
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


@router.get("/usage")
@router.post("/usage", include_in_schema=False)
async def usage(request: Request) -> DeepLUsage:
    async with authenticated_form(request, DEEPL):
        count = services_of(request).characters[tenant_of(request)]
    return DeepLUsage(character_count=count, character_limit=NO_LIMIT)
