"""Find the OPUS-MT model for a language pair on the Hugging Face hub."""

import json
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub

from attendant.core.errors import StartupError, first_line
from attendant.core.languages import PIVOT, Pair, among, are_written_alike, by_code, canonical
from attendant.export.language_tags import opus_targets

OWNER = "Helsinki-NLP"
SERIES = ("opus-mt", "opus-mt-tc-big", "opus-tatoeba", "opus-mt-tc-base")
"""The name prefixes to try, in order. The first has the most pairs, and the smallest models."""
GROUP_SERIES = ("opus-mt-tc-big", "opus-mt")
GROUPS = {
    "gmq": "da fo is nn no sv",
    "gmw": "af fy lb nds yi",
    "ROMANCE": "an ca co gl oc pt ro wa",
    "zle": "be ru uk",
    "zls": "bg bs hr mk sl sr",
    "zlw": "cs dsb hsb pl",
    "bat": "lt lv",
    "cel": "br cy ga gd gv kw",
    "grk": "el",
    "inc": "as bn gu hi mr ne or pa si ur",
    "iir": "fa ku ps tg",
    "dra": "kn ml ta te",
    "trk": "az ba kk ky tk tr tt uz",
    "sem": "am ar he mt ti",
}
"""Models between English and a family, for its languages that have no model of their own."""
ALL_LANGUAGES = "mul"
OWN_NAMES = {"fil": ("tl",), "sw": ("sw", "swc")}
"""OPUS-MT's codes where they differ. Not `jap` for `ja`: those models know only the Bible."""
BROKEN = (f"{OWNER}/opus-mt-tc-big-en-ko",)
"""Models to skip. This one was published with the wrong vocabulary, and writes nonsense."""
TIMEOUT_S = 30


class HubUnavailableError(StartupError):
    """The hub did not say whether it has a model."""


def usual_model(pair: Pair) -> str:
    """The id that is tried first."""
    return next(_own_models(pair))


def find_model(pair: Pair) -> str | None:
    """The id of one model that translates the pair: its own, or else a group's."""
    for model in _own_models(pair):
        if model not in BROKEN and _exists(model):
            tags = _target_tags(model)
            is_usual = are_written_alike(pair.target, canonical(pair.target))
            if among(pair.target, tags) in tags if tags else is_usual:
                return model
    if canonical(pair.source) == PIVOT:
        models = _group_models(pair.target, "{series}-en-{group}")
        return next((model for model in models if _writes(model, pair.target)), None)
    if canonical(pair.target) == PIVOT:
        models = _group_models(pair.source, "{series}-{group}-en")
        return next((model for model in models if _reads(model, pair.source)), None)
    return None


def _own_models(pair: Pair) -> Iterator[str]:
    sources, targets = (OWN_NAMES.get(code, (code,)) for code in map(canonical, pair))
    for series in SERIES:
        for source in sources:
            yield from (f"{OWNER}/{series}-{source}-{target}" for target in targets)


def _group_models(code: str, pattern: str) -> Iterator[str]:
    """The group models that exist for a language: its family's, then that of all languages."""
    groups = [group for group, members in GROUPS.items() if canonical(code) in members.split()]
    names = [(series, group) for group in groups for series in GROUP_SERIES]
    for series, group in [*names, (SERIES[0], ALL_LANGUAGES)]:
        if _exists(model := f"{OWNER}/{pattern.format(series=series, group=group)}"):
            yield model


def _writes(model: str, code: str) -> bool:
    tags = _target_tags(model)
    return among(code, tags) in tags


def _reads(model: str, code: str) -> bool:
    """Whether a group model reads a language. For `mul-en`, the target tags of `en-mul` tell."""
    if model != f"{OWNER}/{SERIES[0]}-{ALL_LANGUAGES}-en":
        return True
    return _writes(f"{OWNER}/{SERIES[0]}-en-{ALL_LANGUAGES}", canonical(code))


def _exists(model: str) -> bool:
    from huggingface_hub import errors  # It loads an HTTP library, which most starts are spared.

    url = huggingface_hub.hf_hub_url(model, "config.json")
    try:
        huggingface_hub.get_hf_file_metadata(url, timeout=TIMEOUT_S)
    except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError):
        return False
    except Exception as error:  # The hub's client passes on whatever its HTTP library raises.
        raise _unavailable(model, error) from None
    return True


def _target_tags(model: str) -> list[str]:
    """The languages that a model has a target tag for. A model with one target has none."""
    try:
        vocabulary = Path(huggingface_hub.hf_hub_download(model, "vocab.json")).read_bytes()
        return list(by_code(opus_targets(json.loads(vocabulary))))
    except Exception as error:
        raise _unavailable(model, error) from None


def _unavailable(model: str, error: Exception) -> HubUnavailableError:
    return HubUnavailableError(
        f"cannot look up {model} on the Hugging Face hub ({first_line(error.__cause__ or error)}); "
        "check the network, or give a checkpoint folder with --model"
    )
