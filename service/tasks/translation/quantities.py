"""Find the numbers of a sentence, with their signs, currencies and units, in any CLDR locale."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import regex
from babel import Locale, UnknownLocaleError
from babel.dates import get_month_names, get_period_names
from babel.numbers import (
    format_compact_decimal,
    get_currency_name,
    get_decimal_symbol,
    get_group_symbol,
)
from babel.units import format_unit
from unicode_rbnf import FormatPurpose, RbnfEngine

from attendant.service.tasks.translation.sentences import UNSPACED, Span

_SCALES = {"3": "k K", "6": "m M mn MM", "9": "bn B", "12": "tn"}
_CURRENCY_CODES = {
    "$": "USD CAD",
    "£": "GBP EGP",
    "€": "EUR",
    "¥": "JPY",
    "CNY": "CNY",
    "₹": "INR PKR",
    "₽": "RUB BYN",
    "CHF": "CHF",
    "PLN": "PLN",
    "RON": "RON MDL",
    "MXN": "MXN ARS",
}
"""For each sign, its currencies. The word that their names share is the usual one: `dollar`."""
_CODES = "AED ARS AUD BRL CAD CZK DKK EGP HKD HUF ILS KRW NOK NZD PKR SEK SGD THB TRY UAH ZAR"
"""The other currencies, whose codes a translation has to keep."""
_UNITS = {
    "length-kilometer": "km",
    "length-meter": "m",
    "length-centimeter": "cm",
    "length-millimeter": "mm",
    "length-mile": "mi",
    "length-yard": "yd",
    "length-foot": "ft",
    "length-inch": "",
    "area-square-kilometer": "km² km2",
    "area-square-meter": "m² m2 sqm",
    "area-square-mile": "",
    "area-square-foot": "sqft",
    "area-hectare": "ha",
    "area-acre": "",
    "volume-liter": "l L",
    "volume-milliliter": "ml mL",
    "volume-gallon": "gal",
    "volume-fluid-ounce": "",
    "duration-millisecond": "ms",
    "mass-kilogram": "kg kilo kilos Kilo",
    "mass-gram": "g",
    "mass-milligram": "mg",
    "mass-pound": "lb lbs",
    "mass-ounce": "oz",
    "speed-kilometer-per-hour": "km/h kph",
    "speed-mile-per-hour": "mph",
    "angle-degree": "°",
    "temperature-celsius": "°C",
    "temperature-fahrenheit": "°F",
    "concentr-percent": "%",
    "digital-kilobyte": "kB KB",
    "digital-megabyte": "MB",
    "digital-gigabyte": "GB",
    "digital-terabyte": "TB",
    "power-watt": "W",
    "power-kilowatt": "kW",
    "energy-kilowatt-hour": "kWh",
    "electric-volt": "V",
}
"""CLDR's name for each unit, with the symbols that any language understands."""
_OTHER_NAMES = {"fr": {"p. 100": "concentr-percent", "milles": "length-mile"}}
"""Unit names that CLDR lacks. They are common in Canada, and so in training data."""
_DURATIONS = ("second", "minute", "hour", "day", "week", "month", "year")
_COUNTS = (1, 2, 5, 21, Decimal("1.5"))
"""Numbers that between them take nearly every plural form."""
_LETTER = rf"[\p{{L}}--[{UNSPACED}]]"
_NUMERAL = regex.compile(r"\d[\d.,]*")

MINUS = "−–-"
"""The characters that serve as a minus. The hyphen is last, for use in a character class."""
SPACES = " \xa0\u202f\u2009"
SEPARATOR = rf"[.,'’{SPACES}]"
"""A pattern for what any language has inside a number."""

_DIGIT = regex.compile(r"\d")
_OTHER_DIGIT = regex.compile(r"[\d--[0-9]]", regex.V1)
_GAP = regex.compile(rf"[{SPACES}-]?(?:de |d['’]|of )?")
"""What may stand between a number and its measures, as in `3 millions de dollars`."""
_SIGN = regex.compile(rf"(?r)(?<![\w)%.,{MINUS}]|\d\s)[+±{MINUS}]")
_CURRENCY = regex.compile(
    rf"(?r)(?P<country>(?<!\w)[A-Z]{{1,2}})?(?P<sign>\p{{Sc}})[{SPACES}]?[{MINUS}]?"
)
_CODE = regex.compile(rf"(?r)(?<!\w)(?P<country>)(?P<sign>[A-Z]{{3}})[{SPACES}]?")
_DOLLARS = {"A": "AUD", "AU": "AUD", "C": "CAD", "CA": "CAD", "HK": "HKD", "NZ": "NZD", "S": "SGD"}
"""Currency codes, by the letters that stand before a dollar sign."""
_LABEL = regex.compile(
    r"(?ri)[#§]\s?|\w\(|\b(?:section|version|chapter|article|clause|figure|table|port)s?\s"
)
"""What shows that the digits after it are no amount, as in `section 3.125` or `rgb(255,255,255)`.
"""


class Measure(NamedTuple):
    """What a number counts: `million`, `$`, `miles` or `days`."""

    kind: Literal["scale", "currency", "unit", "duration"]
    name: str
    """A power of ten, a currency's sign, or CLDR's name for a unit."""


Meanings = frozenset[Measure]
"""All that one word may mean: `pounds` is money or weight."""


class Conventions:
    """How one language writes numbers, currencies, units and dates, from Unicode's CLDR."""

    def __init__(self, language: str) -> None:
        self.language = language.partition("-")[0]
        self.locale = Locale("root")
        for code in (self.language, language):
            with suppress(UnknownLocaleError, ValueError):
                self.locale = Locale.parse(code, sep="-")
        self.decimal, self.group = get_decimal_symbol(self.locale), get_group_symbol(self.locale)
        self.spellings = lru_cache(maxsize=1024)(self._spellings)

    def numeral(self, whole: str, fraction: str, *, grouped: bool) -> str:
        if grouped:
            whole = self.group.join(thousands(whole))
        return f"{whole}{self.decimal}{fraction}" if fraction else whole

    def price(self, amount: str, currency: str) -> str:
        """An amount with its currency sign on the side that the language puts it."""
        pattern = self.locale.currency_formats["standard"].pattern.partition(";")[0]
        return f"{amount}\xa0{currency}" if pattern.endswith("¤") else f"{currency}{amount}"

    def name(self, measure: Measure, count: Decimal | int = 2) -> str:
        """The word for so many of a measure. Empty if the language has none."""
        count = count if len(str(count)) < 10 else 5  # It only chooses the plural form.
        if measure.kind == "currency":
            codes = _CURRENCY_CODES.get(measure.name, "").split()
            names = [regex.findall(r"\w+", get_currency_name(c, 2, self.locale)) for c in codes]
            shared = [word for word in names[0] if word in names[-1]] if names else []
            return min((word for word in shared if len(word) > 2), key=len, default="")
        if measure.kind == "scale":
            return self._scale(measure, 1 if count == 1 else 2, "long")
        return _without_number(format_unit(count, measure.name, "long", locale=self.locale))

    def measures(self, text: str) -> Iterator[tuple[Span, Meanings]]:
        """Every word or symbol of a text that may name a measure."""
        for found in self._measure.finditer(text):
            yield found.span(), self._meanings(found)

    def measure_at(self, text: str, offset: int) -> tuple[Span, Meanings] | None:
        found = self._measure.match(text, offset)
        return (found.span(), self._meanings(found)) if found else None

    @cached_property
    def number_words(self) -> regex.Pattern[str]:
        """Finds the words for 3 to 99. One and two are too often an article, or `both`."""
        words = sorted(self.number_values, key=len, reverse=True)
        listed = "|".join(regex.escape(word).replace(r"\ ", "[ -]") for word in words)
        return regex.compile(rf"\b(?:{listed or '(?!)'})\b", regex.I)

    @cached_property
    def number_values(self) -> dict[str, int]:
        return {word: value for value in range(3, 100) for word in self.spellings(value)}

    @cached_property
    def months(self) -> dict[int, str]:
        return dict(get_month_names("wide", "stand-alone", self.locale))

    @cached_property
    def dated_month(self) -> regex.Pattern[str]:
        """A month's name beside a number. The group that matches is the month's own number."""
        names = get_month_names("wide", "format", self.locale)
        listed = "|".join(f"({regex.escape(names[month])})" for month in range(1, 13))
        return regex.compile(rf"(?|(?<=\d\S{{0,3}}\s)(?:{listed})|\b(?:{listed})(?=\s\d))\b")

    @cached_property
    def after_noon(self) -> regex.Pattern[str]:
        """Finds `p.m.`, `evening` and the like."""
        names = get_period_names("wide", "format", self.locale)
        late = (name for period, name in names.items() if period[:2] in ("af", "ev", "ni"))
        stems = {max(regex.findall(r"\w+", name), key=len).removesuffix("s") for name in late}
        return regex.compile("|".join([r"(?<![a-z])p\.?m\b", *map(regex.escape, stems)]), regex.I)

    def _spellings(self, value: int, *, ordinal: bool = False) -> list[str]:
        """A number in words, in every gender and case. Empty for a language without rules."""
        if self._speller is None or value >= 10**15:
            return []
        purpose = FormatPurpose.ORDINAL if ordinal else FormatPurpose.CARDINAL
        try:
            spelt = self._speller.format_number(value, purpose)
        except ValueError:
            return []
        return list(dict.fromkeys(map(plain, [spelt.text, *spelt.text_by_ruleset.values()])))

    @cached_property
    def _speller(self) -> RbnfEngine | None:
        is_known = self.language in RbnfEngine.get_supported_languages()
        return RbnfEngine.for_language(self.language) if is_known else None

    def _scale(self, measure: Measure, count: int, width: Literal["long", "short"]) -> str:
        """The word for a power of ten, or empty: Japanese has none for a million."""
        value = count * 10 ** int(measure.name)
        written = format_compact_decimal(value, format_type=width, locale=self.locale)
        return _without_number(written) if _NUMERAL.findall(written) == [str(count)] else ""

    @cached_property
    def symbols(self) -> dict[str, set[Measure]]:
        """What each symbol, such as `km`, may mean. Symbols match only as they are spelt."""
        symbols = defaultdict[str, set[Measure]](set)
        for power, listed in _SCALES.items():
            measure = Measure("scale", power)
            for symbol in (*listed.split(), self._scale(measure, 2, "short").rstrip(".")):
                symbols[symbol].add(measure)
        for code in _CODES.split():
            symbols[code].add(Measure("currency", code))
        for sign, codes in _CURRENCY_CODES.items():
            for symbol in (sign, codes[:3]):
                symbols[symbol].add(Measure("currency", sign))
        symbols["¥"].add(Measure("currency", "CNY"))
        for unit, listed in _UNITS.items():
            own = _without_number(format_unit(2, unit, "short", locale=self.locale))
            for symbol in (*listed.split(), "" if own == "in" else own):
                symbols[symbol].add(Measure("unit", unit))
        return {symbol: meanings for symbol, meanings in symbols.items() if symbol}

    @cached_property
    def _words(self) -> dict[str, set[Measure]]:
        """What each word, such as `mile`, may mean. Words match in any case, and with an ending."""
        measures = [
            *(Measure("scale", power) for power in _SCALES),
            *(Measure("currency", sign) for sign in _CURRENCY_CODES),
            *(Measure("unit", unit) for unit in _UNITS),
            *(Measure("duration", f"duration-{unit}") for unit in _DURATIONS),
        ]
        words = defaultdict[str, set[Measure]](set)
        for variety in (self, *[conventions_of("en-GB")] * (str(self.locale) == "en")):
            for measure in measures:
                for name in {plain(variety.name(measure, count)) for count in _COUNTS}:
                    words[name].add(measure)
                    if measure.kind == "currency":
                        words[name.removesuffix("s")].add(measure)
        for word, unit in _OTHER_NAMES.get(self.language, {}).items():
            words[word].add(Measure("unit", unit))
        return {word: meanings for word, meanings in words.items() if word}

    @cached_property
    def _measure(self) -> regex.Pattern[str]:
        def any_of(names: list[str]) -> str:
            ordered = sorted(names, key=len, reverse=True)
            return "|".join(regex.escape(name).replace(r"\ ", r"[\s-]") for name in ordered)

        words, symbols = any_of([*self._words]), any_of([*self.symbols])
        return regex.compile(
            rf"(?:(?<!{_LETTER})(?:(?i:(?P<word>{words or '(?!)'}))(?:(?<=\w{{4}})\p{{Ll}}{{1,2}})?"
            rf"|(?P<symbol>{symbols}))(?!{_LETTER}|['’]\w)|(?P<symbol>[\p{{Sc}}%°]))",
            regex.V1,
        )

    def _meanings(self, found: regex.Match[str]) -> Meanings:
        if found["word"]:
            return frozenset(self._words.get(plain(found["word"]), ()))
        symbol = regex.sub(r"[\s-]", " ", found["symbol"])
        return frozenset(self.symbols.get(symbol, [Measure("currency", symbol)]))


@lru_cache(maxsize=512)
def conventions_of(language: str) -> Conventions:
    return Conventions(language)


def thousands(digits: str) -> list[str]:
    """Split digits into groups of three: `1`, `250` for `1250`."""
    first = len(digits) % 3 or 3
    return [digits[:first], *(digits[at : at + 3] for at in range(first, len(digits), 3))]


def plain(words: str) -> str:
    """Normalize words for comparing: lower case, with a space for each hyphen."""
    return " ".join(words.lower().replace("\xad", "").replace("-", " ").split())


def _without_number(written: str) -> str:
    return " ".join(_NUMERAL.sub(" ", written).split())


class Mention(NamedTuple):
    """A word or symbol in a text that names a measure."""

    span: Span
    meanings: Meanings


@dataclass(frozen=True, slots=True)
class Quantity:
    """A number in a text, with the sign, currency and units around it."""

    kind: Literal["number", "time", "ordinal", "code"]
    """A code, such as a date in digits, is never written in another way."""
    span: Span
    """The range of its digits and separators, with a time's `p.m.` or an ordinal's `th`."""
    whole: str
    """The digits before the point, or a time's hour."""
    fraction: str = ""
    """The digits after the point, or a time's minutes."""
    is_grouped: bool = False
    is_unsure: bool = False
    """Whether it is a time that may be before noon or after."""
    sign: str = ""
    start: int = 0
    """Where it begins, with its sign and with a currency that stands before it."""
    currency: Mention | None = None
    """The currency before the digits."""
    measures: Sequence[Mention] = ()
    """The scale, unit or currency after the digits."""

    @property
    def mentions(self) -> list[Mention]:
        return [*filter(None, [self.currency]), *self.measures]

    @property
    def meanings(self) -> Meanings:
        return frozenset().union(*(mention.meanings for mention in self.mentions))


def quantities(text: str, conventions: Conventions) -> Iterator[Quantity]:
    """Every quantity of a text, which must have been through `ascii_digits`."""
    if not has_digits(text):
        return
    done = 0
    for found in _pattern(conventions).finditer(text):
        span = found.span()
        if found.start() < done:  # The 2 of `m2`.
            continue
        if found["hour"]:
            yield _time(found)
        elif found["code"] or found["ordinal"]:
            kind: Literal["code", "ordinal"] = "code" if found["code"] else "ordinal"
            whole = found["code"] or found["ordinal"].replace(",", "")
            yield Quantity(kind, span, whole, start=span[0])
        elif not found[0].isdigit() and _LABEL.match(text, max(span[0] - 12, 0), span[0]):
            yield Quantity("code", span, found[0], start=span[0])
        else:
            whole = "".join(_DIGIT.findall(found["whole"]))
            sign, start, currency = lead_of(text, span[0], conventions, done)
            measures = measures_after(text, span[1], conventions)
            done = measures[-1].span[1] if measures else span[1]
            yield Quantity(
                "number",
                span,
                whole or "0",
                found["fraction"] or "",
                is_grouped=whole != found["whole"],
                sign=sign,
                start=start,
                currency=currency,
                measures=measures,
            )


def has_digits(text: str) -> bool:
    return bool(_DIGIT.search(text))


def ascii_digits(text: str) -> str:
    """Replace the digits of other scripts with 0 to 9, one for one."""
    return _OTHER_DIGIT.sub(lambda found: str(unicodedata.decimal(found[0], 0)), text)


def lead_of(
    text: str, start: int, conventions: Conventions, earliest: int = 0
) -> tuple[str, int, Mention | None]:
    """What stands before a number's digits: its sign, where that begins, and its currency."""
    sign, currency = "", None
    earliest = max(earliest, start - 8)
    lead = _CURRENCY.match(text, earliest, start) or _CODE.match(text, earliest, start)
    measure = lead and conventions.measure_at(text, lead.start("sign"))
    if lead and measure and any(meaning.kind == "currency" for meaning in measure[1]):
        span, meanings = (lead.start(), lead.end("sign")), measure[1]
        if lead["country"] and lead["country"] != "US":
            code = _DOLLARS.get(lead["country"], text[slice(*span)])
            meanings = frozenset([Measure("currency", code)])
        currency, start = Mention(span, meanings), lead.start()
        sign = "-" * (lead[0][-1] in MINUS)
    if found := _SIGN.match(text, max(start - 1, 0), start):
        sign, start = "-" if found[0] in MINUS else found[0], found.start()
    return sign, start, currency


def measures_after(text: str, stop: int, conventions: Conventions) -> list[Mention]:
    """What follows a number: a scale, a unit, or both, as in `3 million tonnes`."""
    mentions: list[Mention] = []
    while len(mentions) < 2:
        gap = _GAP.match(text, stop)
        assert gap is not None
        if not (found := conventions.measure_at(text, gap.end())):
            break
        mentions.append(Mention(*found))
        (_, stop), meanings = found
        if not any(meaning.kind == "scale" for meaning in meanings):
            break
    return mentions


def _time(found: regex.Match[str]) -> Quantity:
    hour, half = int(found["hour"]), (found["half"] or "").lower()
    if half:
        hour = hour % 12 + 12 * (half == "p")
    is_unsure = not half and 0 < hour < 12 and not found["hour"].startswith("0")
    minutes = found["minutes"] or "00"
    return Quantity(
        "time", found.span(), str(hour), minutes, is_unsure=is_unsure, start=found.start()
    )


@lru_cache(maxsize=512)
def _pattern(conventions: Conventions) -> regex.Pattern[str]:
    group, point = regex.escape(conventions.group), regex.escape(conventions.decimal)
    group = f"[{SPACES}]" if conventions.group.isspace() else group
    is_english = conventions.language == "en"  # Elsewhere `am` may be a word.
    half = r"(?P<half>[aApP])(?:\.\s?[mM]\b(?:\.(?!\s*$))?" + r"|[mM]\b" * is_english + ")"
    twelve, day, minutes = r"1[0-2]|0?[1-9]", r"2[0-4]|[01]?\d", r"(?P<minutes>[0-5]\d)"
    return regex.compile(
        r"(?P<code>\d++(?:\.\d++)?[eE][-+]?\d++\b)|"
        rf"(?<!\d[.,:])(?:(?P<hour>{twelve})(?:[:.]{minutes})?[{SPACES}]?{half}"
        rf"|(?P<hour>{day})(?::|[{SPACES}]?h[{SPACES}]?){minutes}(?![.,:]?\d)"
        rf"|(?P<whole>[1-9]\d{{0,2}}(?:{group}\d{{3}})++|\d++|(?<![\w.,)])(?=\.\d)(?={point}))"
        rf"(?:{point}(?P<fraction>\d++))?+"
        r"(?![.,]?\d|[/:-]\d++[/:-]\d|(?:st|nd|rd|th)\b))"
        r"|(?P<ordinal>\d{1,4}|\d{1,3},\d{3})(?:st|nd|rd|th)\b"
        r"|(?P<code>\d++(?:[.,/:-]\d++)*+)"
    )
