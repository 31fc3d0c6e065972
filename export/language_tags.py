"""Finds a translation model's languages from the language tokens in its vocabulary."""

import re
from collections.abc import Iterable, Mapping

from attendant.core.languages import by_code, meaning, shortest, subtags
from attendant.runtime.bundle.transformer import Languages

_OPUS_TARGET = re.compile(r">>([a-z]{2,3}(?:_[A-Za-z]{4})?(?:_[A-Za-z]{2})?)<<")
_MADLAD_TARGET = re.compile(r"<2([a-z]{2,3}(?:_[A-Z][a-z]{3})?(?:_[A-Z]{2})?)>")
# M2M100's, NLLB's and mBART's. What follows mBART's language, as in `fr_XX`, is no real region.
_LANGUAGE_TOKEN = re.compile(r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})|([a-z]{2})_[A-Z]{2}")
_OPUS_NAMES = {"jap": "ja"}


def opus_targets(ids: Mapping[str, int]) -> dict[str, int]:
    """An OPUS-MT model's target tokens, such as `>>fra<<`, which go before the source."""
    return _tags(_OPUS_TARGET, ids)


def opus_languages(source: str | None, target: str | None, ids: Mapping[str, int]) -> Languages:
    return Languages(
        sources=_single(source),
        targets=by_code(opus_targets(ids)) or _single(target),
        target_in="source",
    )


def madlad_languages(ids: Mapping[str, int]) -> Languages | None:
    """MADLAD-400 reads any of its languages, after a prompt such as `<2de> ` for the target."""
    tags = _tags(_MADLAD_TARGET, ids)
    if not tags:
        return None
    tag_of: dict[int | None, str] = {token: tag for tag, token in tags.items()}
    prompts = {code: f"<2{tag_of[token]}> " for code, token in by_code(tags).items()}
    return Languages(
        sources={code: None for code in prompts if not subtags(code).region},
        targets=dict.fromkeys(prompts),
        target_prompts=prompts,
    )


def token_languages(
    ids: Mapping[str, int], added: Iterable[int], only_target: int | None = None
) -> Languages:
    """The languages of M2M100, NLLB or mBART-50. The tokenizer puts `added` around any text."""
    tokens = by_code(_tags(_LANGUAGE_TOKEN, ids))
    default = next((token for token in added if token in tokens.values()), None)
    only = {code: token for code, token in tokens.items() if token == only_target}
    return Languages(sources=tokens, targets=only or tokens, default_source=default)


def _tags(pattern: re.Pattern[str], ids: Mapping[str, int]) -> dict[str, int]:
    """The tokens that name a language, by what the pattern's one matching group holds."""
    matches = filter(None, map(pattern.fullmatch, ids))
    return {match[match.lastindex or 0]: ids[match[0]] for match in matches}


def _single(name: str | None) -> dict[str, int | None]:
    """The one language with this name. Empty for a group, such as `mul` or `ces_slk`."""
    code = _OPUS_NAMES.get(name or "", name or "")
    is_language = re.fullmatch("[a-z]{2,3}", code) and meaning(code).script
    return {shortest(code): None} if is_language else {}
