"""DeepL's routes for glossaries. Version 2 sees those that have one language pair."""

import asyncio
import csv
import io
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from attendant.core.errors import InvalidRequestError, NotFoundError, quote
from attendant.core.languages import language_of
from attendant.core.validation import lower_case
from attendant.service.api.compat.auth import authenticated_form
from attendant.service.api.compat.deepl.languages import glossary_code
from attendant.service.api.errors import DEEPL
from attendant.service.api.fields import Text
from attendant.service.api.forms import Form
from attendant.service.api.openapi import JSON, fields_body, query_fields
from attendant.service.api.state import services_of
from attendant.service.api.translation.glossaries import GlossaryName, distinct_pairs
from attendant.service.api.translation.schemas import checked_terms
from attendant.service.store.glossaries import Glossaries
from attendant.service.store.records import Dictionary, GlossaryRecord

router = APIRouter(tags=["DeepL"], responses=DEEPL.responses)

TSV = "text/tab-separated-values"
_Code = Annotated[str, AfterValidator(lambda code: glossary_code(language_of(code)))]


class DeepLLanguagePair(BaseModel):
    source_lang: _Code = Field(examples=["en"])
    target_lang: _Code = Field(examples=["de"])

    def is_of(self, dictionary: Dictionary) -> bool:
        codes = glossary_code(dictionary.source), glossary_code(dictionary.target)
        return codes == (self.source_lang, self.target_lang)

    def within(self, dictionaries: list[Dictionary]) -> Dictionary:
        if (found := next(filter(self.is_of, dictionaries), None)) is None:
            pair = f"{self.source_lang}-{self.target_lang}"
            raise NotFoundError(f"the glossary has no dictionary for {pair}")
        return found


class DeepLEntries(DeepLLanguagePair):
    entries: Text = Field(examples=["house\tVilla"])
    entries_format: Annotated[Literal["tsv", "csv"], BeforeValidator(lower_case)] = "tsv"

    def dictionary(self) -> Dictionary:
        terms: dict[str, str] = {}
        try:
            for line, cells in enumerate(self._rows(), 1):
                if not any(map(str.strip, cells)):
                    continue
                if len(cells) != 2:
                    raise ValueError(f"line {line} should have a term and its translation")
                if terms.setdefault(cells[0], cells[1]) != cells[1]:
                    raise ValueError(f"{quote(cells[0])} has two translations")
            terms = checked_terms(terms)
        except (ValueError, csv.Error) as error:
            raise InvalidRequestError(f"entries: {error}", param="entries") from None
        return Dictionary(source=self.source_lang, target=self.target_lang, terms=terms)

    def _rows(self) -> Iterator[list[str]]:
        """A row of CSV may name its pair in two more cells, and is skipped if that is another."""
        lines = io.StringIO(self.entries.removeprefix("\ufeff"), newline="")
        if self.entries_format == "tsv":
            yield from (line.strip().split("\t") for line in lines)
            return
        for row in csv.reader(lines, skipinitialspace=True):
            pair = [glossary_code(cell.strip().lower()) for cell in row[2:] if cell.strip()]
            is_own = pair in ([], [self.source_lang, self.target_lang])
            yield row[:2] if is_own else [] if len(pair) == 2 else row


class DeepLNewGlossary(DeepLEntries):
    name: GlossaryName = Field(examples=["Product names"])


class DeepLNewMultilingual(BaseModel):
    name: GlossaryName = Field(examples=["Product names"])
    dictionaries: list[DeepLEntries]


class DeepLGlossaryChange(BaseModel):
    name: GlossaryName | None = None
    dictionaries: list[DeepLEntries] = Field([], description="Their entries are added.")


class DeepLDictionary(DeepLLanguagePair):
    entry_count: int


class _Named(BaseModel):
    glossary_id: str
    name: str
    creation_time: str


class DeepLGlossary(_Named, DeepLDictionary):
    ready: bool = True


class DeepLMultilingual(_Named):
    dictionaries: list[DeepLDictionary]


class DeepLGlossaries(BaseModel):
    glossaries: list[DeepLGlossary]


class DeepLMultilinguals(BaseModel):
    glossaries: list[DeepLMultilingual]


class DeepLStoredEntries(DeepLEntries):
    dictionaries: list[DeepLEntries] = Field(description="The same, where DeepL's clients look.")


@router.post("/v2/glossaries", status_code=201, openapi_extra=fields_body(DeepLNewGlossary))
async def create_glossary(request: Request) -> DeepLGlossary:
    async with _opened(request) as (form, glossaries):
        body = form.validated(DeepLNewGlossary)
    return _single(
        await asyncio.to_thread(lambda: glossaries.create(body.name, [body.dictionary()]))
    )


@router.get("/v2/glossaries")
async def list_glossaries(request: Request) -> DeepLGlossaries:
    async with _opened(request) as (_, glossaries):
        records = await asyncio.to_thread(glossaries.all)
    return DeepLGlossaries(glossaries=[_single(r) for r in records if len(r.dictionaries) == 1])


@router.get("/v2/glossaries/{glossary_id}")
async def get_glossary(glossary_id: str, request: Request) -> DeepLGlossary:
    async with _opened(request) as (_, glossaries):
        return _single(await asyncio.to_thread(glossaries.get, glossary_id))


@router.get(
    "/v2/glossaries/{glossary_id}/entries",
    response_model=str,
    responses={200: {"content": {TSV: {}}}},
)
async def get_entries(glossary_id: str, request: Request) -> Response:
    async with _opened(request) as (_, glossaries):
        record = await asyncio.to_thread(glossaries.get, glossary_id)
    return Response(_tsv(_only_dictionary(record)), media_type=TSV)


@router.delete("/v2/glossaries/{glossary_id}", status_code=204)
@router.delete("/v3/glossaries/{glossary_id}", status_code=204)
async def delete_glossary(glossary_id: str, request: Request) -> None:
    async with _opened(request) as (_, glossaries):
        await asyncio.to_thread(glossaries.delete, glossary_id)


@router.post(
    "/v3/glossaries", status_code=201, openapi_extra=fields_body(DeepLNewMultilingual, [JSON])
)
async def create_multilingual(request: Request) -> DeepLMultilingual:
    async with _opened(request) as (form, glossaries):
        body = form.validated(DeepLNewMultilingual)
    dictionaries = await asyncio.to_thread(_dictionaries, body.dictionaries)
    return _multilingual(await asyncio.to_thread(glossaries.create, body.name, dictionaries))


@router.get("/v3/glossaries")
async def list_multilinguals(request: Request) -> DeepLMultilinguals:
    async with _opened(request) as (_, glossaries):
        records = await asyncio.to_thread(glossaries.all)
    return DeepLMultilinguals(glossaries=list(map(_multilingual, records)))


@router.get("/v3/glossaries/{glossary_id}")
async def get_multilingual(glossary_id: str, request: Request) -> DeepLMultilingual:
    async with _opened(request) as (_, glossaries):
        return _multilingual(await asyncio.to_thread(glossaries.get, glossary_id))


@router.patch(
    "/v3/glossaries/{glossary_id}", openapi_extra=fields_body(DeepLGlossaryChange, [JSON])
)
async def change_multilingual(glossary_id: str, request: Request) -> DeepLMultilingual:
    """Rename a glossary, or add entries to it."""
    async with _opened(request) as (form, glossaries):
        body = form.validated(DeepLGlossaryChange)
    given = await asyncio.to_thread(_dictionaries, body.dictionaries)

    def merged(stored: list[Dictionary]) -> list[Dictionary]:
        for pair, new in zip(body.dictionaries, given, strict=True):
            old = next(filter(pair.is_of, stored), new)
            both = old.model_copy(update={"terms": old.terms | new.terms})
            stored = [*(each for each in stored if each is not old), both]
        return stored

    return _multilingual(await asyncio.to_thread(glossaries.update, glossary_id, body.name, merged))


@router.get("/v3/glossaries/{glossary_id}/entries", openapi_extra=query_fields(DeepLLanguagePair))
async def get_dictionary(glossary_id: str, request: Request) -> DeepLStoredEntries:
    async with _opened(request) as (form, glossaries):
        pair = form.validated(DeepLLanguagePair)
    record = await asyncio.to_thread(glossaries.get, glossary_id)
    entries = DeepLEntries(**dict(pair), entries=_tsv(pair.within(record.dictionaries)))
    return DeepLStoredEntries(**dict(entries), dictionaries=[entries])


@router.put("/v3/glossaries/{glossary_id}/dictionaries", openapi_extra=fields_body(DeepLEntries))
async def replace_dictionary(glossary_id: str, request: Request) -> DeepLDictionary:
    async with _opened(request) as (form, glossaries):
        body = form.validated(DeepLEntries)
    new = await asyncio.to_thread(body.dictionary)

    def replaced(stored: list[Dictionary]) -> list[Dictionary]:
        return [*(each for each in stored if not body.is_of(each)), new]

    await asyncio.to_thread(glossaries.update, glossary_id, None, replaced)
    return _described(new)


@router.delete(
    "/v3/glossaries/{glossary_id}/dictionaries",
    status_code=204,
    openapi_extra=query_fields(DeepLLanguagePair),
)
async def delete_dictionary(glossary_id: str, request: Request) -> None:
    async with _opened(request) as (form, glossaries):
        pair = form.validated(DeepLLanguagePair)
    pair.within((await asyncio.to_thread(glossaries.get, glossary_id)).dictionaries)

    def others(stored: list[Dictionary]) -> list[Dictionary]:
        return [each for each in stored if not pair.is_of(each)]

    await asyncio.to_thread(glossaries.update, glossary_id, None, others)


@asynccontextmanager
async def _opened(request: Request) -> AsyncIterator[tuple[Form, Glossaries]]:
    async with authenticated_form(request, DEEPL) as form:
        yield form, services_of(request).glossaries


def _dictionaries(given: list[DeepLEntries]) -> list[Dictionary]:
    return distinct_pairs([each.dictionary() for each in given])


def _only_dictionary(record: GlossaryRecord) -> Dictionary:
    if len(record.dictionaries) != 1:
        raise InvalidRequestError("the glossary has not exactly one pair; use /v3/glossaries")
    return record.dictionaries[0]


def _described(dictionary: Dictionary) -> DeepLDictionary:
    return DeepLDictionary(
        source_lang=dictionary.source,
        target_lang=dictionary.target,
        entry_count=len(dictionary.terms),
    )


def _named(record: GlossaryRecord) -> _Named:
    created = datetime.fromtimestamp(record.created, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
    return _Named(glossary_id=record.id, name=record.name, creation_time=created)


def _single(record: GlossaryRecord) -> DeepLGlossary:
    return DeepLGlossary(**dict(_named(record)), **dict(_described(_only_dictionary(record))))


def _multilingual(record: GlossaryRecord) -> DeepLMultilingual:
    dictionaries = list(map(_described, record.dictionaries))
    return DeepLMultilingual(**dict(_named(record)), dictionaries=dictionaries)


def _tsv(dictionary: Dictionary) -> str:
    return "\n".join(map("\t".join, dictionary.terms.items()))
