"""The words with which languages negate. They only pick suspects; the model's scores decide.

Left out are phrases such as `without doubt`, which other languages often say in one plain word.
"""

from functools import cache

import regex

from attendant.service.tasks.translation.segments import Span

_PATTERNS = {
    "en": r"\b(?:not(?! only| until)|no(?! matter| doubt|\. ?\d)|never|nothing(?! but)|nobody"
    r"|none(?! other)|nowhere|neither|without(?! (?:an?y? )?(?:doubt|question|fail|delay)))\b"
    r"|(?<=\bcan)(?:not|['’]t)\b|n['’]t\b",
    "de": r"\b(?:nichts?|nie(?:mals|mand\w*)?|kein\w*|nein|nirgend\w+|weder|ohne)\b",
    "fr": r"\b(?:pas|non|jamais|rien|aucune?|nulle?|sans|ni|ne)\b|\bn['’]",
    "ro": r"\b(?:nu|nici\w*|nimic|nimeni|fără)\b|\bn-",
    "es": r"\b(?:no|nunca|jamás|nada|nadie|ning[uú]n[oa]?|ni|sin|tampoco)\b",
    "pt": r"\b(?:não|nunca|jamais|nada|ninguém|nenhuma?|nem|sem)\b",
    "it": r"\b(?:non|no|mai|niente|nulla|nessun[oa]?|né|senza)\b",
    "nl": r"\b(?:niets?|geen|nee|nooit|niemand|nergens|zonder)\b",
    "sv": r"\b(?:inte|ej|nej|aldrig|ing(?:en|et|a|enting)|utan)\b",
    "da": r"\b(?:ikke|nej|aldrig|ingen|intet|uden)\b",
    "no": r"\b(?:ikke|nei|aldri|ingen|ingenting|uten)\b",
    "pl": r"\b(?:nie|nigdy|nic|nikt|bez)\b",
    "ru": r"\b(?:нет?|ни|нельзя|никогда|ничего|никто|без)\b",
    "uk": r"\b(?:не|ні|немає|ніколи|нічого|ніхто|без)\b",
    "id": r"\b(?:tidak|tak|bukan|belum|jangan|tanpa)\b",
    "zh": "[不没沒无無未非别別]",
}
_PREFIXES = {
    "en": regex.compile(
        r"\b(?:un(?!der|i[cfoqstv]|less|anim|cle\b)(?=[a-z]{4})"
        r"|im(?=pol|poss|pat|perf|prop|prac|prec|mor[at]|mat|mob)"
        r"|in(?=valid|corre|comp|cons|conv|ac[tc]|adeq|appr|suff|secu|visi|eli|eff|edi)"
        r"|dis(?=abl|agr|allow|appr|comf|conn|cont|hon|lik|obe|resp|sat|trus))",
        regex.I,
    ),
    "de": regex.compile(r"\bun(?!ter|ser|i)(?=\w{4})", regex.I),
}


def negating_prefixes(text: str, language: str) -> list[Span]:
    """As in `impolite`. Not `distance`: a model reads `tance` as the same word."""
    pattern = _PREFIXES.get(language)
    return [found.span() for found in pattern.finditer(text)] if pattern else []


def negations(text: str, language: str) -> list[Span]:
    """None are found in a language that is not listed."""
    pattern = _pattern(language)
    return [found.span() for found in pattern.finditer(text)] if pattern else []


@cache
def _pattern(language: str) -> regex.Pattern[str] | None:
    return regex.compile(_PATTERNS[language], regex.I) if language in _PATTERNS else None
