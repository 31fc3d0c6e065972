"""How a language writes numbers, currencies and units, from Unicode's CLDR."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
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

from attendant.service.tasks.translation.segments import UNSPACED


class Measure(NamedTuple):
    """What a number counts: `million`, `$`, `miles` or `days`."""

    kind: Literal["scale", "currency", "unit", "duration"]
    name: str
    """A power of ten, a currency's sign, or CLDR's name for a unit."""


Meanings = frozenset[Measure]
"""All that one word may mean: `pounds` is money or weight."""

_SCALES = {"3": "k K", "6": "m M mn MM", "9": "bn B", "12": "tn"}
_CURRENCIES = {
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
"""The word that the names of two currencies share is the one that people say: `dollar`."""
_CODES = "AED ARS AUD BRL CAD CZK DKK EGP HKD HUF ILS KRW NOK NZD PKR SEK SGD THB TRY UAH ZAR"
"""Of other currencies, which have to keep their code."""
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
"""With the symbols that any language understands."""
_OTHER_NAMES = {"fr": {"p. 100": "concentr-percent", "milles": "length-mile"}}
"""Common in Canada, and so in what models have learnt from."""
_DURATIONS = ("second", "minute", "hour", "day", "week", "month", "year")
_COUNTS = (1, 2, 5, 21, Decimal("1.5"))
"""Between them, these take nearly every plural form."""
_LETTER = rf"[\p{{L}}--[{UNSPACED}]]"
_NUMERAL = regex.compile(r"\d[\d.,]*")


class Conventions:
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
        """With the sign before the amount or after it."""
        pattern = self.locale.currency_formats["standard"].pattern.partition(";")[0]
        return f"{amount}\xa0{currency}" if pattern.endswith("¤") else f"{currency}{amount}"

    def name(self, measure: Measure, count: Decimal | int = 2) -> str:
        """The word for so many of a measure. Empty if the language has none."""
        count = count if len(str(count)) < 10 else 5  # It only chooses the plural form.
        if measure.kind == "currency":
            codes = _CURRENCIES.get(measure.name, "").split()
            names = [regex.findall(r"\w+", get_currency_name(c, 2, self.locale)) for c in codes]
            shared = [word for word in names[0] if word in names[-1]] if names else []
            return min((word for word in shared if len(word) > 2), key=len, default="")
        if measure.kind == "scale":
            return self._scale(measure, 1 if count == 1 else 2, "long")
        return _without_number(format_unit(count, measure.name, "long", locale=self.locale))

    def measures(self, text: str) -> Iterator[tuple[tuple[int, int], Meanings]]:
        """Every word or symbol of a text that may name a measure."""
        for found in self._measure.finditer(text):
            yield found.span(), self._meanings(found)

    def measure_at(self, text: str, offset: int) -> tuple[tuple[int, int], Meanings] | None:
        found = self._measure.match(text, offset)
        return (found.span(), self._meanings(found)) if found else None

    @cached_property
    def number_words(self) -> regex.Pattern[str]:
        """From 3 to 99. One and two are too often an article, or `both`."""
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
        """In every gender and case, as `plain` has them. None for a language without rules."""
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
        """Japanese counts in ten thousands, and has no word for a million."""
        value = count * 10 ** int(measure.name)
        written = format_compact_decimal(value, format_type=width, locale=self.locale)
        return _without_number(written) if _NUMERAL.findall(written) == [str(count)] else ""

    @cached_property
    def symbols(self) -> dict[str, set[Measure]]:
        """Matched as they are spelt."""
        symbols = defaultdict[str, set[Measure]](set)
        for power, listed in _SCALES.items():
            measure = Measure("scale", power)
            for symbol in (*listed.split(), self._scale(measure, 2, "short").rstrip(".")):
                symbols[symbol].add(measure)
        for code in _CODES.split():
            symbols[code].add(Measure("currency", code))
        for sign, codes in _CURRENCIES.items():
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
        """Matched in any case, and with an ending."""
        measures = [
            *(Measure("scale", power) for power in _SCALES),
            *(Measure("currency", sign) for sign in _CURRENCIES),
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
    """`1`, `250` for `1250`."""
    first = len(digits) % 3 or 3
    return [digits[:first], *(digits[at : at + 3] for at in range(first, len(digits), 3))]


def plain(words: str) -> str:
    """In lower case, with a space for each hyphen."""
    return " ".join(words.lower().replace("\xad", "").replace("-", " ").split())


def _without_number(written: str) -> str:
    return " ".join(_NUMERAL.sub(" ", written).split())
