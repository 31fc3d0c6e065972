"""BCP 47 language codes: what one stands for, and the shortest that a model's tags can go by."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from babel.core import get_global

_ALIASES = {"nb": "no", "ns": "nso", "pbt": "ps", "pob": "pt_BR", "quy": "qu"}
"""Models use the first for the second, though the standard does not."""
_SAME_SCRIPT = {"Hang": "Kore"}


class Subtags(NamedTuple):
    """The parts of a code that count. A script or a region may be empty."""

    language: str
    script: str = ""
    region: str = ""

    def __str__(self) -> str:
        return "-".join(filter(None, self))


def subtags(code: str) -> Subtags:
    """As they are written, in their standard letter case. Variants and extensions are left out."""
    language, *rest = re.split("[-_]", code)
    script = rest.pop(0) if rest and re.fullmatch("[A-Za-z]{4}", rest[0]) else ""
    region = rest[0] if rest and re.fullmatch("[A-Za-z]{2}|[0-9]{3}", rest[0]) else ""
    return Subtags(language.lower(), script.title(), region.upper())


@lru_cache(maxsize=4096)
def meaning(code: str) -> Subtags:
    """With aliases resolved and the script filled in: `zh-Hant-TW` for `zho-TW`."""
    language, script, region = subtags(code)
    alias = subtags(_ALIASES.get(language) or get_global("language_aliases").get(language, ""))
    language = _ALIASES.get(alias.language, alias.language) or language
    region = region or alias.region
    script = _SAME_SCRIPT.get(script, script) or alias.script or usual_script(language, region)
    return Subtags(language, script, region)


@lru_cache(maxsize=4096)
def canonical(language: str) -> str:
    """`de` for `deu`, and `he` for `iw`."""
    return meaning(language).language


def usual_script(language: str, region: str = "") -> str:
    """Such as `Hant` for `zh` in `TW`. Empty if the code is not a known language's."""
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
