"""Formality: how a chat model is asked for it, and whether its translation has the other form."""

from typing import Literal, NamedTuple

import regex

from attendant.core.languages import canonical

Formality = Literal["default", "more", "less", "prefer_more", "prefer_less"]
"""DeepL's values."""
REQUIRED = ("more", "less")
"""These are refused by a model that takes no formality. The others only get a warning."""


class _Address(NamedTuple):
    """One way to say `you`: its pronoun, and a pattern for the words that give it away."""

    pronoun: str
    words: str = "(?!)"


_ADDRESSES = {
    # At the start of a sentence, `Sie` may as well be `she` or `they`.
    "de": (
        _Address("Sie", r"(?<=[\w,] )(?:Sie|Ihnen|Ihre?[mnrs]?)"),
        _Address("du", "(?i:du|dich|dir|deine?[mnrs]?)"),
    ),
    "es": (_Address("usted", "(?i:usted)"), _Address("tú", "(?i:tú|tus?|ti|contigo|tuy[oa]s?)")),
    "fr": (
        _Address("vous", "(?i:(?<!rendez-)vous|votre|vos)"),
        _Address("tu", "(?i:tu|te|toi|ta|tes|t(?=['’]))"),
    ),
    "it": (_Address("Lei", r"(?<=[\w,] )Lei"), _Address("tu", "(?i:tu|ti|tu[oae]|tuoi)")),
    "nl": (_Address("u", "(?i:uw?)"), _Address("je", "(?i:je|jij|jouw?)")),
    "pl": (_Address("Pan/Pani"), _Address("ty", "(?i:ty|ciebie|cię|tobie|twój|twoj[aeą])")),
    "ru": (
        _Address("вы", "(?i:вы|вас|вам|вами|ваш[аеиу]?)"),
        _Address("ты", "(?i:ты|теб[ея]|тобой|тво[йяёеию])"),
    ),
}
"""The formal and the informal address. In other languages the model is only told the register."""


def request_for(formality: Formality, language: str) -> str:
    """The sentence of a prompt that asks for a formality. Empty for the default."""
    if formality == "default":
        return ""
    register = "informal" if _is_informal(formality) else "formal"
    if (addresses := _ADDRESSES.get(canonical(language))) is None:
        return f"Use {register} language."
    pronoun = addresses[_is_informal(formality)].pronoun
    return f'Use {register} language, and translate "you" as "{pronoun}".'


def wrong_address(translation: str, language: str, formality: Formality) -> str:
    """A word that addresses the reader in the form that was not asked for, if there is one."""
    if formality == "default" or (addresses := _ADDRESSES.get(canonical(language))) is None:
        return ""
    found = regex.search(rf"\b{addresses[not _is_informal(formality)].words}\b", translation)
    return found[0] if found else ""


def _is_informal(formality: Formality) -> bool:
    return formality.endswith("less")
