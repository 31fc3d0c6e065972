"""The routes for stored glossaries. DeepL's routes reach the same ones."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import AfterValidator, BaseModel, Field

from attendant.core import errors
from attendant.service.api.errors import FAULTS, documented
from attendant.service.api.fields import StrictBody, Text
from attendant.service.api.forms import FormSpec, request_form
from attendant.service.api.json_body import term_value_limit
from attendant.service.api.models import Deleted
from attendant.service.api.openapi import JSON, fields_body
from attendant.service.api.state import services_of
from attendant.service.api.translation.schemas import Language, checked_terms
from attendant.service.store.records import Dictionary, GlossaryRecord

router = APIRouter(
    prefix="/v1/glossaries",
    tags=["Translation"],
    responses=FAULTS | documented(errors.ConflictError),
)

GLOSSARY_FORM = FormSpec(
    value_limit=term_value_limit,
    urlencoded=False,
)
GlossaryName = Annotated[Text, Field(min_length=1, max_length=1024)]


def distinct_pairs(dictionaries: list[Dictionary]) -> list[Dictionary]:
    pairs = [(each.source, each.target) for each in dictionaries]
    if len(set(pairs)) < len(pairs):
        raise errors.InvalidRequestError("two dictionaries have one pair", param="dictionaries")
    return dictionaries


class DictionaryBody(StrictBody):
    source: Language = Field(examples=["en"])
    target: Language = Field(examples=["de"])
    terms: Annotated[dict[str, str], AfterValidator(checked_terms)] = Field(
        examples=[{"pull request": "Pull-Request"}]
    )


class GlossaryBody(StrictBody):
    name: GlossaryName = Field(examples=["Product names"])
    dictionaries: list[DictionaryBody] = Field(description="One for each language pair.")


class Glossary(BaseModel):
    id: str = Field(description="What a translation gives as `glossary_id`.")
    name: str
    created: int = Field(description="In seconds since 1970.")
    dictionaries: list[Dictionary]


class GlossaryList(BaseModel):
    data: list[Glossary]


@router.post("", status_code=201, openapi_extra=fields_body(GlossaryBody, [JSON]))
async def create_glossary(request: Request) -> Glossary:
    """Keep a glossary, to use by its id."""
    name, dictionaries = await _read(request)
    return _shown(
        await asyncio.to_thread(services_of(request).glossaries.create, name, dictionaries)
    )


@router.get("")
def list_glossaries(request: Request) -> GlossaryList:
    """The stored glossaries, oldest first."""
    return GlossaryList(data=list(map(_shown, services_of(request).glossaries.all())))


@router.get("/{glossary}")
def get_glossary(glossary: str, request: Request) -> Glossary:
    return _shown(services_of(request).glossaries.get(glossary))


@router.put("/{glossary}", openapi_extra=fields_body(GlossaryBody, [JSON]))
async def replace_glossary(glossary: str, request: Request) -> Glossary:
    """Replace a glossary's name and terms. Its id stays."""
    glossaries, (name, dictionaries) = services_of(request).glossaries, await _read(request)
    return _shown(
        await asyncio.to_thread(glossaries.update, glossary, name, lambda _: dictionaries)
    )


@router.delete("/{glossary}")
def delete_glossary(glossary: str, request: Request) -> Deleted:
    services_of(request).glossaries.delete(glossary)
    return Deleted(id=glossary)


async def _read(request: Request) -> tuple[str, list[Dictionary]]:
    async with request_form(request, spec=GLOSSARY_FORM) as form:
        body = await asyncio.to_thread(form.validated, GlossaryBody)
    return body.name, distinct_pairs([Dictionary(**dict(each)) for each in body.dictionaries])


def _shown(record: GlossaryRecord) -> Glossary:
    return Glossary.model_validate(record, from_attributes=True)
