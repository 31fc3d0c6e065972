"""Find the numbers of a sentence, each with its sign, its currency and its unit."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import regex

from attendant.service.tasks.translation.conventions import Conventions, Meanings, Measure
from attendant.service.tasks.translation.segments import Span

MINUS = "−–-"
"""The hyphen is last, for a character class."""
SPACES = " \xa0\u202f\u2009"
SEPARATOR = rf"[.,'’{SPACES}]"
"""A pattern for what any language has inside a number."""

_DIGIT = regex.compile(r"\d")
_OTHER_DIGIT = regex.compile(r"[\d--[0-9]]", regex.V1)
_GAP = regex.compile(rf"[{SPACES}-]?(?:de |d['’]|of )?")
"""Between a number and its measures, as in `3 millions de dollars`."""
_SIGN = regex.compile(rf"(?r)(?<![\w)%.,{MINUS}]|\d\s)[+±{MINUS}]")
_CURRENCY = regex.compile(
    rf"(?r)(?P<country>(?<!\w)[A-Z]{{1,2}})?(?P<sign>\p{{Sc}})[{SPACES}]?[{MINUS}]?"
)
_CODE = regex.compile(rf"(?r)(?<!\w)(?P<country>)(?P<sign>[A-Z]{{3}})[{SPACES}]?")
_DOLLARS = {"A": "AUD", "AU": "AUD", "C": "CAD", "CA": "CAD", "HK": "HKD", "NZ": "NZD", "S": "SGD"}
"""By the letters before their sign."""
_LABEL = regex.compile(
    r"(?ri)[#§]\s?|\w\(|\b(?:section|version|chapter|article|clause|figure|table|port)s?\s"
)
"""What makes a name or a list of `3.125` and `255,255,255`."""


class Mention(NamedTuple):
    span: Span
    meanings: Meanings


@dataclass(frozen=True, slots=True)
class Quantity:
    kind: Literal["number", "time", "ordinal", "code"]
    """A code, such as a date in digits, is never written in another way."""
    span: Span
    """Of its digits, with their separators, and with a time's `p.m.` or an ordinal's `th`."""
    whole: str
    """The digits before the point, or a time's hour."""
    fraction: str = ""
    """The digits after the point, or a time's minutes."""
    is_grouped: bool = False
    is_unsure: bool = False
    """Of a time: it may be before noon or after."""
    sign: str = ""
    start: int = 0
    """Where it begins, with its sign and with a currency that stands before it."""
    currency: Mention | None = None
    """The one before it."""
    measures: Sequence[Mention] = ()
    """Those after it."""

    @property
    def mentions(self) -> list[Mention]:
        return [*filter(None, [self.currency]), *self.measures]

    @property
    def meanings(self) -> Meanings:
        return frozenset().union(*(mention.meanings for mention in self.mentions))


def quantities(text: str, conventions: Conventions) -> Iterator[Quantity]:
    """`text` has to be in `ascii_digits`."""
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
    """Of the same length."""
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
    """A scale, a unit, or both, as in `3 million tonnes`."""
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
