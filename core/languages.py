"""BCP 47 language codes and pairs: parsing, normalizing, and matching them to a model's own."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from babel.core import get_global

_ALIASES = {"nb": "no", "ns": "nso", "pbt": "ps", "pob": "pt_BR", "quy": "qu"}
"""Codes that models use in a way that the standard does not, with the standard's."""
_SAME_SCRIPT = {"Hang": "Kore"}


class Subtags(NamedTuple):
    """The language, script and region of a code. The last two may be empty."""

    language: str
    script: str = ""
    region: str = ""

    def __str__(self) -> str:
        return "-".join(filter(None, self))


def subtags(code: str) -> Subtags:
    """Parse a code into its standard letter case, leaving out variants and extensions."""
    language, *rest = re.split("[-_]", code)
    script = rest.pop(0) if rest and re.fullmatch("[A-Za-z]{4}", rest[0]) else ""
    region = rest[0] if rest and re.fullmatch("[A-Za-z]{2}|[0-9]{3}", rest[0]) else ""
    return Subtags(language.lower(), script.title(), region.upper())


@lru_cache(maxsize=4096)
def meaning(code: str) -> Subtags:
    """Parse a code, resolve its aliases and fill in its script: `zh-Hant-TW` for `zho-TW`."""
    language, script, region = subtags(code)
    alias = subtags(_ALIASES.get(language) or get_global("language_aliases").get(language, ""))
    language = _ALIASES.get(alias.language, alias.language) or language
    region = region or alias.region
    script = _SAME_SCRIPT.get(script, script) or alias.script or usual_script(language, region)
    return Subtags(language, script, region)


@lru_cache(maxsize=4096)
def canonical(language: str) -> str:
    """The standard code of a language: `de` for `deu`, and `he` for `iw`."""
    return meaning(language).language


def usual_script(language: str, region: str = "") -> str:
    """A language's likeliest script, such as `Hant` for `zh` in `TW`. Empty if it is unknown."""
    likely = get_global("likely_subtags")
    found: str = likely.get(f"{language}_{region}") or likely.get(language) or "_"
    return found.split("_")[1]


def shortest(code: str) -> str:
    """The shortest code with the same meaning: `zh` for `cmn_Hans`, and `pt-BR` for `pob`."""
    language, script, region = meaning(code)
    is_implied = script == usual_script(language, region)
    return str(Subtags(language, "" if is_implied else script, region))


def by_code(tokens: Mapping[str, int | None]) -> dict[str, int | None]:
    """A model's tokens by their tags' shortest codes, in order.

    Where two tags mean the same, one that is that code already keeps it. Otherwise it goes to the
    tag that names its script, and then to the commoner token. The other keeps its own language.
    """

    def rank(tag: str) -> tuple[bool, bool, int]:
        written = subtags(tag)
        is_alias = written.language != canonical(tag)
        return is_alias, not written.script, tokens[tag] or 0

    codes: dict[str, int | None] = {}
    for tag in sorted(tokens, key=rank):
        own = subtags(shortest(tag))._replace(language=subtags(tag).language)
        codes.setdefault(str(own) if shortest(tag) in codes else shortest(tag), tokens[tag])
    return dict(sorted(codes.items()))
