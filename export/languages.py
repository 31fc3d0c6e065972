"""A model's languages, under the shortest codes that BCP 47 has for them."""

import re
from collections.abc import Mapping
from functools import lru_cache

from babel.core import get_global

from attendant.export.bundle import Languages

_OPUS_TARGET = re.compile(r">>([a-z]{2,3}(?:_[A-Za-z]+)?)<<")
_LANGUAGE_TOKEN = re.compile(r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})")
_SAME = {"nb": "no", "ns": "nso"}
"""Models use these for one another, though the standard does not."""


@lru_cache(maxsize=2048)
def canonical(language: str) -> str:
    """`de` for `deu`, and `he` for `iw`."""
    language = get_global("language_aliases").get(language, language).partition("_")[0]
    return _SAME.get(language, language)


def usual_script(language: str, region: str = "") -> str:
    """Such as `Hant` for `zh` in `TW`. Empty if the code is not a known language's."""
    likely = get_global("likely_subtags")
    found: str = likely.get(f"{language}_{region}") or likely.get(language) or "_"
    return found.split("_")[1]


def opus_languages(source: str | None, target: str | None, ids: Mapping[str, int]) -> Languages:
    """Where a model has several targets, a token before the source text names one."""
    named = {found[1]: ids[name] for name in ids if (found := _OPUS_TARGET.fullmatch(name))}
    return Languages(
        sources=_single(source), targets=_by_code(named) or _single(target), target_in="source"
    )


def token_languages(ids: Mapping[str, int], marks: list[int]) -> Languages:
    """As in M2M100 and NLLB. `marks` are what the tokeniser puts around a text."""
    found = ((_LANGUAGE_TOKEN.fullmatch(name), token) for name, token in ids.items())
    tokens = {match[1] or match[2]: token for match, token in found if match}
    default = next((mark for mark in marks if mark in tokens.values()), None)
    return Languages(sources=_by_code(tokens), targets=_by_code(tokens), default_source=default)


def _single(code: str | None) -> dict[str, int | None]:
    """Nothing for a group of languages, such as `mul` or `ROMANCE`."""
    language = canonical(code or "")
    return {language: None} if language.isalpha() and usual_script(language) else {}


def _by_code(tokens: Mapping[str, int]) -> dict[str, int | None]:
    """A script is part of the code only where a model has the language in a more usual one too."""

    def rank(name: str) -> tuple[bool, bool, str]:
        language, _, script = name.partition("_")
        is_dialect = "_" in get_global("language_aliases").get(language, "")
        return is_dialect, script not in ("", usual_script(canonical(language))), name

    codes: dict[str, int | None] = {}
    for name in sorted(tokens, key=rank):
        language, _, variety = name.partition("_")
        choices = [canonical(language), f"{canonical(language)}-{variety}"]
        if rank(name)[0] or not variety or variety == usual_script(choices[0]):
            choices[1] = language
        codes.setdefault(next((code for code in choices if code not in codes), name), tokens[name])
    return dict(sorted(codes.items()))
