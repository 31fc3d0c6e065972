"""Tell whether a translation keeps its source's numbers, however each locale writes them.

This is the reference that judges the server's own fact check (`tasks/translation/facts.py`), so on
purpose it shares no code with that.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache

from babel import Locale, UnknownLocaleError
from babel.numbers import get_decimal_symbol

from attendant.core.languages import language_of

_SPELT_VALUES = (*range(21), *range(30, 101, 10), 1000)
_CARDINALS = {
    "en": "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty "
    "ninety hundred thousand",
    "de": "null eins zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn "
    "fünfzehn sechzehn siebzehn achtzehn neunzehn zwanzig dreissig vierzig fünfzig sechzig siebzig "
    "achtzig neunzig hundert tausend",
    "fr": "zéro un deux trois quatre cinq six sept huit neuf dix onze douze treize quatorze quinze "
    "seize dix-sept dix-huit dix-neuf vingt trente quarante cinquante soixante soixante-dix "
    "quatre-vingt quatre-vingt-dix cent mille",
}
_IRREGULAR = {
    "en": {"first": 1, "once": 1, "second": 2, "twice": 2, "third": 3, "fifth": 5, "eighth": 8}
    | {"ninth": 9, "twelfth": 12, "dozen": 12, "noon": 12, "midnight": 0, "decade": 10},
    "de": {"ein": 1, "erste": 1, "beide": 2, "dritte": 3, "siebte": 7, "mittag": 12}
    | {"mitternacht": 0, "jahrzehnt": 10},
    "fr": {"premier": 1, "première": 1, "second": 2, "cinquième": 5, "neuvième": 9, "dizaine": 10}
    | {"midi": 12, "minuit": 0, "décennie": 10},
}
_ENDINGS = {
    "en": "(?:s|th|ieth|ies|fold)?",
    "de": "(?:s?te|er?|mal|fache?|jährige?|tägige?|stündige?|monatige?|wöchige?)?[mnrs]?",
    "fr": "(?:e|ième|aine)?s?",
}
_SCALES = {
    "en": {"thousand|k": 3, "million|mn|m": 6, "billion|bn|b": 9, "trillion|tn": 12},
    "de": {"tausend|k": 3, "million(?:en)?|mio|mn|m": 6, "milliarden?|mrd|bn": 9}
    | {"billion(?:en)?|tn": 12},
    "fr": {"mille|k": 3, "millions?|mn|m": 6, "milliards?|mds?|bn": 9, "(?:b|tr)illions?|tn": 12},
}
"""The power of ten for each word. An English billion is a German Milliarde, not a Billion."""
_CURRENCIES = [
    re.compile(names)
    for names in (
        r"\$|dollar|usd",
        r"€|(?<![^\W\d])eur(?:os?)?(?![^\W\d])",
        r"£|pound|pfund|livre|gbp",
        r"¥|yen|yuan|jpy|cny|rmb",
    )
]

_NUMBER = re.compile(
    r"""
    (?P<clock> (?P<hour>[01]?\d|2[0-4]) (?::|\ ?h\ ?|\ (?:hours?|uhr|heures?)\ ) (?P<minute>[0-5]\d)
               (?![\d%]|[.,:]\d) )
    | (?P<grouped> [1-9]\d{0,2} (?P<separator>[,.'’\ ]) \d{3} (?:(?P=separator)\d{3})*
                   (?:(?!(?P=separator))[.,](?P<fraction>\d+))? (?![.,]?\d) )
    | \d+ (?:[.,]\d+)*
    """,
    re.VERBOSE,
)
_MINUS = re.compile(
    r"(?:(?<![\w%)/+.-])(?<!\d )[-−–]|\bminus |(?<!au )(?<!du )(?<!ou )\bmoins )(?:[$€£¥₹₩] ?)?$"
)
_DASH_OR_MINUS = re.compile(r"(?<!\S)[-−–] ?(?:[$€£¥₹₩] ?)?$")
_HALF_OF_DAY = re.compile(r" ?([ap])\.? ?m\b")
_LATE_IN_DAY = re.compile(r"afternoon|evening|night|mittag|abend|nacht|midi|soir|nuit")
_PAIR = re.compile(r"(\d+)[-–:](\d+)")
_RANGE = re.compile(r" ?(?:[-–/]|to|and|or|bis|auf|und|oder|à|et|ou) ?[$€£¥]?")


@dataclass(frozen=True)
class _Number:
    readings: frozenset[Decimal | str]
    """Each value that it may stand for. 6:40 is 6.40, and a code such as 007 is a string."""
    spelt: bool = False


def numbers_changed(
    source: str, output: str, reference: str, source_locale: str, target_locale: str
) -> bool:
    """Whether the output loses, alters or adds a number where the reference does not."""
    source, output, reference = map(_folded, (source, output, reference))
    if _has_new_currency(source, output, reference):
        return True
    return _differ(
        _numbers(source, source_locale),
        _numbers(_joined_as_in(source, output), target_locale),
        _numbers(_joined_as_in(source, reference), target_locale),
    )


def _joined_as_in(source: str, text: str) -> str:
    """Join pairs of numbers as the source does: a score of 21-17 as 21:17 would read as a time."""
    pairs = {pair.groups(): pair[0] for pair in _PAIR.finditer(source)}
    return _PAIR.sub(lambda pair: pairs.get(pair.groups(), pair[0]), text)


def _differ(source: list[_Number], output: list[_Number], reference: list[_Number]) -> bool:
    lost, added = _unmatched(source, output), _unmatched(output, source)
    # The reference may convert a number or put it in other words; an output may follow it there.
    converted = _unmatched(reference, source)
    may_add = converted + [number for number in reference if number.spelt]
    may_lose = [] if _unmatched(converted, output) else _unmatched(source, reference)
    return bool(_unmatched(added, may_add) or _unmatched(lost, may_lose))


def _unmatched(numbers: Sequence[_Number], others: Sequence[_Number]) -> list[_Number]:
    """The numbers in digits that have no partner of their own among `others`."""
    free, unmatched = sorted(others, key=lambda other: len(other.readings)), []
    for number in sorted(numbers, key=lambda number: len(number.readings)):
        if number.spelt:
            continue
        if partner := next((other for other in free if other.readings & number.readings), None):
            free.remove(partner)
        else:
            unmatched.append(number)
    return unmatched


def _has_new_currency(source: str, output: str, reference: str) -> bool:
    known = [names for names in _CURRENCIES if names.search(f"{source} {reference}")]
    is_priced = re.search(r"\d", source) and (known or re.search("[₹₩₽₺]", source))
    return bool(is_priced) and any(
        names.search(output) for names in _CURRENCIES if names not in known
    )


def _folded(text: str) -> str:
    text = unicodedata.normalize("NFKC", re.sub("(?=[¼½¾])", " ", text)).casefold()
    text = re.sub(r"(?<=\d) p\. ?100\b", " %", text)  # Canadian French.
    text = re.sub(r"\b(x{0,2})(i[xv]|v?i{0,3})(?<=[ivx])(?=(?:e|ème) siècle)", _arabic, text)
    return re.sub(r"(?:(?<=m)|(?<=ft|co))[23]\b", "", text)  # The 2 of m² or CO2 counts nothing.


def _arabic(roman: re.Match[str]) -> str:
    units = ["", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"]
    return str(10 * len(roman[1]) + units.index(roman[2]))


def _numbers(text: str, locale: str) -> list[_Number]:
    language = language_of(locale)
    return [*_in_digits(text, locale), *_in_words(text, language)]


def _in_digits(text: str, locale: str) -> Iterator[_Number]:
    matches = list(_NUMBER.finditer(text))
    for match, following in zip(matches, [*matches[1:], None], strict=False):
        value = _value(match, locale)
        if value is None:  # A version or a date.
            yield from (_Number(frozenset({_whole(part)})) for part in re.split("[.,]", match[0]))
            continue
        if isinstance(value, str):
            yield _Number(frozenset({value}))
            continue
        before, after = text[: match.start()], text[match.end() :]
        readings = _readings(value, before, after, language_of(locale))
        if following and _RANGE.fullmatch(text, match.end(), following.start()):
            # In "2 to 4 pm" and "2 to 4 million", what follows the second holds for both.
            readings |= _readings(value, before, text[following.end() :], language_of(locale))
        if _MINUS.search(before):
            readings = {-reading for reading in readings}
        elif _DASH_OR_MINUS.search(before):
            readings |= {-reading for reading in readings}
        yield _Number(frozenset(readings))


def _value(match: re.Match[str], locale: str) -> Decimal | str | None:
    if match["clock"]:
        return Decimal(f"{match['hour']}.{match['minute']}")
    parts = re.split(r"\D", match[0])
    # 1,250 is a fraction in German, but 1,250,000 and 1,250.50 can be read in only one way.
    if match["grouped"] and (len(parts) > 2 or match["separator"] != _decimal_mark(locale)):
        fraction = parts.pop() if match["fraction"] else "0"
        return Decimal(f"{''.join(parts)}.{fraction}")
    if len(parts) > 2:
        return None
    return Decimal(".".join(parts)) if len(parts) == 2 else _whole(parts[0])


def _whole(digits: str) -> Decimal | str:
    return digits if len(digits) > 2 and digits.startswith("0") else Decimal(digits)


def _readings(value: Decimal, before: str, after: str, language: str) -> set[Decimal]:
    """What the words around a number make of its value."""
    if 1 <= value < 13 and (half := _HALF_OF_DAY.match(after)):
        return {value % 12 + (12 if half[1] == "p" else 0)}
    for names, power in _SCALES.get(language, {}).items():
        if scale := re.match(rf"[ -]?({names})\b", after):
            may_be_unit = len(scale[1]) == 1
            return {value.scaleb(power), value} if may_be_unit else {value.scaleb(power)}
    if 1 <= value < 13 and _LATE_IN_DAY.search(f"{before[-30:]} {after[:30]}"):
        return {value, (value + 12) % 24}
    if 1900 <= value < 2000 and (re.match("'?s|er", after) or before.endswith("années ")):
        return {value, value - 1900}
    if value < 100 and (century := re.search(r"\b(19|20)\d\d[-–/]$", before)):
        return {value, int(century[1]) * 100 + value}
    return {value}


def _in_words(text: str, language: str) -> Iterator[_Number]:
    """Numbers in words. They may match digits, but are never missed: "one" is many things."""
    for value, pattern in _number_words(language):
        for match in pattern.finditer(text):
            before, after = text[: match.start()], text[match.end() :]
            yield _Number(frozenset(_readings(Decimal(value), before, after, language)), spelt=True)


@cache
def _number_words(language: str) -> list[tuple[int, re.Pattern[str]]]:
    if language not in _CARDINALS:
        return []
    words = dict(zip(_CARDINALS[language].split(), _SPELT_VALUES, strict=True))
    return [
        # An ending takes the place of a last vowel: "twentieth", "douzaine".
        (value, re.compile(rf"\b(?:{word}|{word.rstrip('ey')}(?=[ia]))(?:{_ENDINGS[language]})\b"))
        for word, value in (words | _IRREGULAR[language]).items()
    ]


@cache
def _decimal_mark(locale: str) -> str:
    for name in (locale.replace("-", "_"), language_of(locale)):
        try:
            return get_decimal_symbol(Locale.parse(name))
        except (UnknownLocaleError, ValueError):
            continue
    return "."
