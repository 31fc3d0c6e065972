"""Parse dates and times as people write them in a table.

Arrow splits off the time of day. Only a few thousand distinct days remain, which Python parses.
"""

import re
from datetime import date
from functools import cache, lru_cache
from math import nan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from babel import Locale

from attendant.graphs.arrays import TEXT, Cells, Doubles, Mask, unchunked
from attendant.graphs.cells import as_text, missing_mask

DAY_S = 86_400
UNIX_TIMES = (6e8, 2.2e9)
"""The range of numbers that are taken for timestamps: the years 1989 to 2039."""
LONGEST = 48
LANGUAGES = ("en", "de", "fr", "es", "it", "pt", "nl", "pl", "ru", "sv", "tr")
YEARS = range(1000, 10_000)
COMPACT_YEARS = range(1900, 2100)
"""The years accepted in a date such as `20210310`, which could also be a plain number."""
CENTURY_TURN = 69
"""As in POSIX, `68` is 2068 and `69` is 1969."""
OUTVOTED = 20
"""If one order of day and month is this many times commoner, cells in the other are mistakes."""

_TIME = (
    r"(?:^|[\st,:])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r"\s*(?:(?P<half>[ap])\.?m\b\.?)?\s*(?:z\b|utc|gmt|uhr|[a-z]{1,3}t\b)?"
    r"\s*(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
)
_FILLERS = {"st", "nd", "rd", "th", "er", "of", "at", "de", "um", "à", "г", "tues", "thurs"}
_FILLERS |= set("年月日년월일")
_EPOCH = date(1970, 1, 1).toordinal()


def parse_dates(cells: Cells, day_first: bool | None) -> tuple[Doubles, Mask]:
    """Return Unix times, with NaN where missing, and a mask of the cells that are not dates.

    If `day_first` is None, an ambiguous cell such as `03/04/2021` counts as not a date.
    """
    (by_day, by_month), gaps = _parse_both_orders(cells)
    if day_first is None:
        seconds = np.where(abs(by_day - by_month) > 0, nan, np.fmin(by_day, by_month))
    else:
        seconds = by_day if day_first else by_month
    return seconds, np.isnan(seconds) & ~gaps


def date_share(cells: Cells) -> float:
    """Return the share of non-missing cells that are dates, in either order of day and month."""
    (by_day, by_month), gaps = _parse_both_orders(cells)
    return float((~np.isnan(np.fmin(by_day, by_month))).sum() / max((~gaps).sum(), 1))


def unix_time_unit(numbers: Doubles) -> int | None:
    """Return 1 if these look like Unix times in seconds, 1000 in milliseconds, or else None."""
    numbers, (first, last) = numbers[~np.isnan(numbers)], UNIX_TIMES
    fits = (u for u in (1, 1000) if ((first * u <= numbers) & (numbers <= last * u)).all())
    return next(fits, None) if len(numbers) else None


def day_order(cells: Cells) -> tuple[bool | None, int | None]:
    """Return whether the day comes first (None if unknown), and a row left ambiguous, if any."""
    (by_day, by_month), _ = _parse_both_orders(cells)
    only_day = int((np.isnan(by_month) & ~np.isnan(by_day)).sum())
    only_month = int((np.isnan(by_day) & ~np.isnan(by_month)).sum())
    if max(only_day, only_month) > OUTVOTED * min(only_day, only_month):
        return only_day > only_month, None
    doubtful = abs(by_day - by_month) > 0
    if not doubtful.any():
        return None, None
    if not only_day:  # Monthly data has one day of the month throughout, over several years.
        for day_first, seconds in ((True, by_day), (False, by_month)):
            days = np.unique(seconds[~np.isnan(seconds)] // DAY_S).astype("datetime64[D]")
            if len(days) > 12 and np.ptp((days - days.astype("datetime64[M]")).astype(int)) == 0:
                return day_first, None
    return None, int(doubtful.argmax())


def _parse_both_orders(cells: Cells) -> tuple[Doubles, Mask]:
    """Return Unix times [2, cells], read day first and month first, and the missing cells' mask."""
    cells = unchunked(cells)
    gaps = missing_mask(cells)
    if pa.types.is_nested(cells.type):
        return np.full((2, len(cells)), nan), gaps
    text = pc.utf8_lower(pc.utf8_trim_whitespace(as_text(cells)))
    text = pc.if_else(pc.greater(pc.utf8_length(text), 2 * LONGEST), "?", text).fill_null("?")
    times = pc.extract_regex(text, _TIME)
    days = pc.replace_substring_regex(text, _TIME, " ", max_replacements=1).dictionary_encode()
    read = np.array([_days(day) for day in days.dictionary.to_pylist()]).reshape(-1, 2)
    seconds = read[np.asarray(days.indices)].T * DAY_S + _time_of_day(times)
    return np.where(gaps, nan, seconds), gaps


def _time_of_day(times: Cells) -> Doubles:
    parts = {field.name: part for field, part in zip(times.type, times.flatten(), strict=True)}

    def number(name: str) -> Doubles:
        digits = pc.utf8_lpad(parts[name].cast(TEXT).fill_null(""), 1, "0")
        return np.asarray(digits.cast(pa.float64()))

    def has(name: str, value: str) -> Mask:
        return np.asarray(pc.equal(parts[name].fill_null(""), value))

    hour, minute, second = map(number, ("hour", "minute", "second"))
    possible = (hour <= 24) & (minute < 60) & (second <= 60)
    hour = np.where(has("half", ""), hour, hour % 12 + 12 * has("half", "p"))
    zone = (60 * number("zone_hour") + number("zone_minute")) * np.where(has("sign", "-"), -1, 1)
    return np.where(possible, 60 * (60 * hour + minute - zone) + second, nan)


@lru_cache(2**14)
def _days(text: str) -> tuple[float, float]:
    """Parse a date into days since 1970, both day first and month first. NaN if it is invalid."""
    if text == " ":  # A time of day alone.
        return 0, 0
    numbers, words = re.findall(r"[0-9]+", text), re.findall(r"[^\W\d_]+", text)
    if len(text) > LONGEST or not 1 <= len(numbers) <= 3 or re.search(r"[^\w\s,./'-]", text):
        return nan, nan
    if words := [word for word in words if word not in _FILLERS]:
        months, weekdays = _names()
        if not all(word in months or word in weekdays for word in words):
            return nan, nan
        if named := [months[word] for word in words if word in months]:
            if re.fullmatch(r"[^\W\d_]+-\d\d", text):  # Excel writes a month as `Mar-21`.
                return (_day(numbers[0], named[-1], "1"),) * 2
            return (_in_month(named[-1], numbers),) * 2
    match numbers, tuple(map(len, numbers)):
        case [digits], (8,) if int(digits[:4]) in COMPACT_YEARS and text.strip() == digits:
            return (_day(digits[:4], digits[4:6], digits[6:]),) * 2
        case [year, month, day], (4, _, _):
            return (_day(year, month, day),) * 2
        case ([year, month], (4, 1 | 2)) | ([month, year], (1 | 2, 4)) if "." not in text:
            return (_day(year, month, "1"),) * 2
        case [day, month, year], (_, _, 4) | (2, 2, 2) if "." in text:
            return (_day(year, month, day),) * 2
        case [first, second, year], (_, _, 2 | 4) if re.search("[/-]", text) or len(year) == 4:
            return _day(year, second, first), _day(year, first, second)
    return nan, nan


def _in_month(month: int, numbers: list[str]) -> float:
    match numbers:
        case [year] if len(year) == 4:
            return _day(year, month, "1")
        case [year, day] if len(year) == 4:
            return _day(year, month, day)
        case [day, year] if len(year) in (2, 4):
            return _day(year, month, day)
    return nan


def _day(year: str, month: str | int, day: str) -> float:
    full = int(year)
    if len(year) == 2:
        full += 2000 if full < CENTURY_TURN else 1900
    try:
        return date(full, int(month), int(day)).toordinal() - _EPOCH if full in YEARS else nan
    except (ValueError, OverflowError):
        return nan


@cache
def _names() -> tuple[dict[str, int], set[str]]:
    """Return the month names with their numbers, and the weekday names, in all `LANGUAGES`."""
    months, weekdays = {"sept": 9}, set()
    for locale in map(Locale.parse, LANGUAGES):
        for context in ("format", "stand-alone"):
            for width in ("wide", "abbreviated"):
                for number, name in locale.months[context][width].items():
                    months.setdefault(name.lower().rstrip("."), number)
                for name in locale.days[context][width].values():
                    weekdays.update(re.findall(r"\w+", name.lower()))
    return months, weekdays
