"""DeepL's routes that list languages."""

from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from attendant.core.languages import among, name_of, tag_of
from attendant.service.api.compat.auth import authenticated_form
from attendant.service.api.errors import DEEPL
from attendant.service.api.openapi import query_fields
from attendant.service.api.state import services_of
from attendant.service.tasks.translation.router import Router

router = APIRouter(tags=["DeepL"], responses=DEEPL.responses)

VARIANTS = {
    "en": {"EN-GB": "British", "EN-US": "American"},
    "pt": {"PT-BR": "Brazilian", "PT-PT": "European"},
    "zh": {"ZH": "", "ZH-HANS": "simplified"},
}
"""The regional targets to list, since DeepL's client refuses these languages without a region."""
DEEPL_CODES = {"no": "nb"}
FEATURES = {
    "translate_text": ("auto_detection", "formality", "glossary", "tag_handling"),
    "translate_document": ("auto_detection", "formality", "glossary"),
    "glossary": (),
}
"""The resources that are served. DeepL's others have no languages here."""
OF_SOURCE, OF_TARGET = (
    ("auto_detection", "glossary", "tag_handling"),
    ("formality", "glossary", "tag_handling"),
)
"""The features that a source has to have, and those that a target has to."""


class DeepLLanguagesRequest(BaseModel):
    type: Literal["source", "target"] = "source"


class DeepLLanguage(BaseModel):
    language: str
    name: str
    supports_formality: bool | None = None


class DeepLPair(BaseModel):
    source_lang: str
    target_lang: str


class DeepLPairs(BaseModel):
    supported_languages: list[DeepLPair]


class DeepLResourceRequest(BaseModel):
    resource: str = Field(examples=["translate_text"])


class DeepLStatus(BaseModel):
    status: Literal["stable"] = "stable"


class DeepLResourceLanguage(DeepLStatus):
    lang: str
    name: str
    usable_as_source: bool
    usable_as_target: bool
    features: dict[str, DeepLStatus]


class DeepLFeature(BaseModel):
    name: str
    needs_source_support: bool
    needs_target_support: bool


class DeepLResource(BaseModel):
    name: str
    features: list[DeepLFeature]


@router.get(
    "/v2/languages",
    response_model_exclude_none=True,
    openapi_extra=query_fields(DeepLLanguagesRequest),
)
@router.post("/v2/languages", response_model_exclude_none=True, include_in_schema=False)
async def languages(request: Request) -> list[DeepLLanguage]:
    """The sources, or with `type=target` the targets."""
    async with authenticated_form(request, DEEPL) as form:
        side = form.validated(DeepLLanguagesRequest).type
    routes = services_of(request).registry.router()
    if side == "source":
        sources = (code for code, targets in routes.reach.items() if targets)
        return [
            DeepLLanguage(language=deepl_code(code).upper(), name=name_of(code)) for code in sources
        ]
    listed: dict[str, DeepLLanguage] = {}
    for code in sorted(routes.targets):
        for tag, name in _variants(code).items():
            takes = _takes_formality(routes, tag)
            listed.setdefault(tag, DeepLLanguage(language=tag, name=name, supports_formality=takes))
    return [listed[tag] for tag in sorted(listed)]


@router.get("/v2/glossary-language-pairs")
async def glossary_pairs(request: Request) -> DeepLPairs:
    """A glossary can be used with every pair that is served."""
    async with authenticated_form(request, DEEPL):
        reach = services_of(request).registry.router().reach
    pairs = {(glossary_code(one), glossary_code(other)) for one in reach for other in reach[one]}
    return DeepLPairs(
        supported_languages=[
            DeepLPair(source_lang=source, target_lang=target)
            for source, target in sorted(pairs)
            if source != target
        ]
    )


@router.get("/v3/languages", openapi_extra=query_fields(DeepLResourceRequest))
async def resource_languages(request: Request) -> list[DeepLResourceLanguage]:
    """The languages of `translate_text`, `translate_document` or `glossary`."""
    async with authenticated_form(request, DEEPL) as form:
        resource = form.validated(DeepLResourceRequest).resource
    routes = services_of(request).registry.router()
    listed: dict[str, DeepLResourceLanguage] = {}
    for code, targets in routes.reach.items() if resource in FEATURES else ():
        is_target, own = code in routes.targets, deepl_code(code)
        names = {own: name_of(code)}
        if resource == "glossary":
            names = {glossary_code(code): name_of(glossary_code(code))}
        elif is_target:
            names |= {tag_of(tag): name for tag, name in _variants(code).items()}
        for tag, name in names.items():
            is_source = bool(targets) and (tag == own or resource == "glossary")
            lacks = set() if is_source else {"auto_detection"}
            if not (is_target and _takes_formality(routes, tag)):
                lacks.add("formality")
            language = DeepLResourceLanguage(
                lang=tag,
                name=name,
                usable_as_source=is_source,
                usable_as_target=is_target,
                features={each: DeepLStatus() for each in FEATURES[resource] if each not in lacks},
            )
            listed.setdefault(tag, language)
    return [listed[tag] for tag in sorted(listed)]


@router.get("/v3/languages/resources")
async def resources(request: Request) -> list[DeepLResource]:
    async with authenticated_form(request, DEEPL):
        return [
            DeepLResource(name=name, features=list(map(_feature, features)))
            for name, features in FEATURES.items()
        ]


def deepl_code(code: str) -> str:
    return DEEPL_CODES.get(code, code)


def glossary_code(code: str) -> str:
    """DeepL's glossaries have neither scripts nor regions."""
    return deepl_code(code.partition("-")[0])


def _feature(name: str) -> DeepLFeature:
    return DeepLFeature(
        name=name, needs_source_support=name in OF_SOURCE, needs_target_support=name in OF_TARGET
    )


def _takes_formality(routes: Router, tag: str) -> bool:
    return routes.takes_formality(among(tag_of(tag), routes.targets, any_script=True))


def _variants(code: str) -> dict[str, str]:
    name = name_of(code)
    named = {
        tag: f"{name} ({kind})" if kind else name for tag, kind in VARIANTS.get(code, {}).items()
    }
    return named or {deepl_code(code).upper(): name}
