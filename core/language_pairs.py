"""Language codes as people write them, and which served pair they mean."""

import re
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from babel import Locale
from babel.core import get_global

from attendant.core.languages import canonical, meaning, subtags, usual_script

LISTED = 30
"""How many pairs an error message lists."""

_TAG = re.compile(r"[a-z]{2,3}(?:[-_][a-z0-9]{1,8}){0,6}")
_CODE = re.compile(r"[a-z]{2,3}(?:-[a-z]{4})?(?:-[a-z]{2}|-[0-9]{3})?", re.I | re.ASCII)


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
