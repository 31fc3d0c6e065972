"""BCP 47 language codes and pairs: parsing, normalizing, and matching them to a model's own."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from babel import Locale
from babel.core import get_global

PIVOT = "en"
"""The language that a pair with no model of its own goes through."""
LISTED = 30
"""How many pairs an error message lists."""
_TAG = re.compile(r"[a-z]{2,3}(?:[-_][a-z0-9]{1,8}){0,6}")
_CODE = re.compile(r"[a-z]{2,3}(?:-[a-z]{4})?(?:-[a-z]{2}|-[0-9]{3})?", re.I | re.ASCII)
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


class Pair(NamedTuple):
    """A source language and a target language."""

    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"


def language_of(tag: str) -> str:
    """The language of a BCP 47 tag: "de" for "DE", "de-AT" and "de_DE"."""
    tag = tag.strip().lower()
    if not _TAG.fullmatch(tag):
        raise ValueError("should be a language code such as de or de-AT")
    return re.split("[-_]", tag)[0]


def tag_of(tag: str) -> str:
    """Validate a tag, and write it in BCP 47's standard form: "pt-BR" for "PT_br"."""
    language_of(tag)
    return str(subtags(tag.strip()))


def code_of(tag: str) -> str:
    """The language, with its script where that is not the usual one: "zh-Hant" for "zh-TW"."""
    language, script, region = subtags(tag_of(tag))
    if not (script or region):
        return language
    known = canonical(language)
    script = script or usual_script(known, region)
    return language if script in ("", usual_script(known)) else f"{language}-{script}"


def is_known(code: str) -> bool:
    """Whether it names a language that CLDR has."""
    return bool(usual_script(canonical(code))) and canonical(code) != "und"


def are_written_alike(one: str, other: str) -> bool:
    """Whether they have one language and one script, whatever their regions."""
    return meaning(one)[:2] == meaning(other)[:2]


def are_one_variety(one: str, other: str) -> bool:
    """Whether they are written alike, and do not name two regions, as `pt-BR` and `pt-PT` do."""
    regions = {subtags(code).region for code in (one, other)} - {""}
    return are_written_alike(one, other) and len(regions) < 2


def among(code: str, served: Collection[str], *, any_script: bool = False) -> str:
    """The served code that best matches `code`, or `code` itself if none does.

    A region without a code of its own falls back to its language. A script that the code names or
    implies does so only with `any_script`.
    """
    if code in served:
        return code
    wanted, language = meaning(code), subtags(code).language
    any_script = any_script or (code == language and wanted == meaning(wanted.language))

    def distance(choice: str) -> tuple[bool, ...]:
        _, script, region = meaning(choice)
        own = subtags(choice).language
        is_other = script != wanted.script, region != wanted.region, bool(region)
        return *is_other, own != language, own != wanted.language

    choices = (
        choice
        for choice in served
        if canonical(choice) == wanted.language and (any_script or are_written_alike(choice, code))
    )
    return min(choices, key=distance, default=code)


def pair_among(pair: Pair, served: Collection[Pair]) -> Pair:
    """The served pair that best matches `pair`. If none does, the result is not in `served`."""
    target = among(pair.target, dict.fromkeys(each.target for each in served))
    sources = [each.source for each in served if each.target == target]
    return Pair(among(pair.source, sources, any_script=True), target)


def name_of(code: str) -> str:
    """A language's name in English, with any script and region: "Portuguese (Brazil)"."""
    english, (language, script, region) = Locale("en"), subtags(code)
    name = english.languages.get(language, language)
    varieties = english.scripts.get(script, script), english.territories.get(region, region)
    return f"{name} ({', '.join(filter(None, varieties))})" if script or region else name


def parse_pair(text: str) -> Pair:
    """Parse `en-de`. Either side may have a script and a region, as in `zh-Hant-pt-BR`."""
    parts = re.split("[-_]", text.strip(), maxsplit=6)
    cuts = (("-".join(parts[:at]), "-".join(parts[at:])) for at in range(1, len(parts)))
    readings = [sides for sides in cuts if all(map(_is_code, sides))]
    if not readings:
        raise ValueError(f"{text!r} should be a language pair such as en-de")
    return Pair(*map(tag_of, max(readings, key=lambda sides: sum(map(_plausibility, sides)))))


def _is_code(code: str) -> bool:
    region = subtags(code).region
    return bool(_CODE.fullmatch(code)) and (not region or region in Locale("en").territories)


def _plausibility(code: str) -> int:
    """Ranks the readings of a pair: `fr-CA-de` has Canadian French, and `fr-ca-DE` Catalan."""
    language, _, region = subtags(code)
    is_spoken = language in get_global("territory_languages").get(region, ())
    return 2 * (bool(region) and code.endswith(region)) + is_spoken


def listing(pairs: Collection[Pair]) -> str:
    more = f" and {len(pairs) - LISTED:,} more" if len(pairs) > LISTED else ""
    return ", ".join(map(str, islice(pairs, LISTED))) + more
