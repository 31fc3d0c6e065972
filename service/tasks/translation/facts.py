"""Hold a translation to its source's numbers, signs, currencies, units and times.

The model first reads a sentence as it is, which gives the best grammar. For each fact that it
changes, `compare` gives a protected span, with which the sentence is decoded again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import regex

from attendant.service.tasks.translation.conventions import Conventions, Meanings, plain, thousands
from attendant.service.tasks.translation.localization import (
    Protection,
    protect_amount,
    protect_digits,
    protect_measure,
    protected,
    separator_edits,
)
from attendant.service.tasks.translation.quantities import (
    MINUS,
    SEPARATOR,
    SPACES,
    Mention,
    Quantity,
    ascii_digits,
    has_digits,
    lead_of,
    measures_after,
    quantities,
)
from attendant.service.tasks.translation.segments import Span

MOST_MATCHES = 8
MOST_DIGITS = 30
"""A longer number has to be copied."""

_NUMERAL = regex.compile(rf"\d{{1,3}}(?:{SEPARATOR}\d{{3}})++|\d++")
_DIGITS = regex.compile(r"\d++(?:(?:[.,:]|\s?(?:h|heures?|Uhr)\s?|\s)\d++)*+")
_CURRENCY_SIGN = regex.compile(r"\p{Sc}")
_UNTIL = regex.compile(r"(?:\s?[-–]\s?|\s\p{L}{1,5}\s)(?P<hour>\d\d?)(?:[:.]\d\d)?")
_DATE = regex.compile(r"\d/\d|\d[.-]\d\d?[.-]")
_SURE_DATE = regex.compile(r"(1[3-9]|[23]\d)[./-](\d\d?)[./-](\d{4})")
"""Any other may have its month first, and has to stay as it is."""
_COUNTED = regex.compile(r"(?r)\d\S{0,9}\s?(?:\S{1,30}\s){0,2}")
_IMPLIED = regex.compile(
    r"\b(?:half|quarter|dozen|twice|doubl|decade|centur|fortnight|noon|midnight|midday)", regex.I
)
"""English words that another language may put in digits."""
_ROMAN = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")


@dataclass
class Comparison:
    edits: list[tuple[Span, str]] = field(default_factory=list)
    """For the translation: the target's separators, and the right currency in place of another."""
    protections: list[Protection] = field(default_factory=list)
    """For the source, where the translation has changed a fact."""
    is_changed: bool = False
    """Also if a number or a currency was added, which no protection prevents."""


def compare(source: str, translated: str, ours: Conventions, theirs: Conventions) -> Comparison:
    """`ours` are the source's conventions, and `theirs` the translation's."""
    return _Comparer(ascii_digits(source), ascii_digits(translated), ours, theirs).compare()


class _Comparer:
    def __init__(self, source: str, translated: str, ours: Conventions, theirs: Conventions):
        self._source, self._translated = source, translated
        self._ours, self._theirs = ours, theirs
        self._unclaimed = translated
        """Each number is blanked once it has been found to be one of the source's."""
        self._result = Comparison()

    def compare(self) -> Comparison:
        found = list(quantities(self._source, self._ours))
        for quantity in sorted(found, key=lambda each: each.span[0] - each.span[1]):
            self._check(quantity)
        self._check_number_words()
        self._result.is_changed = bool(self._result.protections) or self._has_additions()
        return self._result

    @cached_property
    def _read(self) -> list[tuple[Span, Meanings]]:
        """The measures of the source."""
        return list(self._ours.measures(self._source))

    @cached_property
    def _written(self) -> list[tuple[Span, Meanings]]:
        return list(self._theirs.measures(self._translated))

    def _check(self, quantity: Quantity) -> None:
        """Of several numbers with its digits, the one that has kept the most is its translation."""
        source, theirs, result = self._source, self._theirs, self._result
        matches = _copies(quantity, source, self._unclaimed) or _search(
            quantity, source, self._unclaimed, self._ours, theirs
        )
        if not matches:
            result.protections.append(protect_digits(source, quantity, theirs))
            return
        judged = []
        for match in matches[:MOST_MATCHES]:
            judged.append((self._changes(quantity, match.span()), match))
            if judged[-1][0] == Comparison():
                break
        changes, match = min(
            judged, key=lambda each: (len(each[0].protections), len(each[0].edits))
        )
        result.protections += changes.protections
        result.edits += changes.edits
        for span in (match.span(), *(span for span, _ in changes.edits)):
            self._unclaimed = _blanked(self._unclaimed, span)
        result.edits += separator_edits(self._translated, match.span(), quantity, theirs)

    def _changes(self, quantity: Quantity, span: Span) -> Comparison:
        """In what stands around the digits."""
        source, theirs, changes = self._source, self._theirs, Comparison()
        if quantity.kind != "number":
            return changes
        sign, _, currency = lead_of(self._translated, span[0], theirs)
        beside = [*measures_after(self._translated, span[1], theirs), *filter(None, [currency])]
        lost = [each for each in quantity.mentions if not self._keeps(each, beside, quantity)]
        money = [each for each in beside if _is_all(each, "currency")]
        if quantity.currency in lost and len(money) == 1 and self._is_plain_currency(money[0]):
            changes.edits.append((money[0].span, source[slice(*lost.pop(0).span)]))
            beside.remove(money[0])
        had_dash = source[: quantity.start].rstrip().endswith(tuple(MINUS))
        keeps_sign = sign == quantity.sign or (had_dash and not quantity.sign)
        others = (each.meanings for each in beside if not each.meanings & quantity.meanings)
        is_added = not lost and any(map(self._is_added, others))
        if not keeps_sign or is_added or quantity.currency in lost:
            changes.protections.append(protect_amount(source, quantity, theirs))
        else:
            changes.protections += (
                protect_measure(source, quantity, each, theirs) for each in lost
            )
        return changes

    def _is_plain_currency(self, mention: Mention) -> bool:
        """A sign, which another can replace. A word has its grammar, as in `de dollars US`."""
        start, stop = mention.span
        return stop - start == 1 and not regex.match(r"\s?[A-Z]{2,3}\b", self._translated, pos=stop)

    def _keeps(self, mention: Mention, beside: Sequence[Mention], quantity: Quantity) -> bool:
        """A range has its unit once, so that may be anywhere if no other has taken its place."""
        if any(mention.meanings & each.meanings for each in beside):
            return True
        for other in beside:
            is_alike = _is_all(mention, "scale") == _is_all(other, "scale")
            if is_alike and not other.meanings & quantity.meanings:
                return False
        starts = [start for (start, _), found in self._written if mention.meanings & found]
        if _is_all(mention, "duration"):
            # It may be part of a word, as in `30-jährig`, but not be left without its number.
            ours = sum(found == mention.meanings for _, found in self._read)
            is_counted = any(_COUNTED.match(self._translated, 0, at) for at in starts)
            return is_counted or len(starts) < ours or not starts
        if starts:
            return True
        spelt = regex.escape(self._source[slice(*mention.span)])
        return bool(regex.search(rf"(?<!\p{{L}}){spelt}(?!\p{{L}})", self._translated))

    def _is_added(self, meanings: Meanings) -> bool:
        """A model may know that an age is in years, but not that a sum is in dollars."""
        if any(meaning.kind in ("unit", "duration") for meaning in meanings):
            return False
        return not any(meanings & found for _, found in self._read)

    def _check_number_words(self) -> None:
        """Such a word has other meanings, so it counts as changed only beside another number."""
        found = list(self._ours.number_words.finditer(self._source))
        if not found:
            return
        values = {each: self._ours.number_values.get(plain(each[0]), 0) for each in found}
        written = {int(digits) for digits in regex.findall(r"\b\d\d?\b", self._unclaimed)}
        words = self._theirs.number_words.findall(self._translated)
        written |= {self._theirs.number_values.get(plain(word), 0) for word in words}
        if written <= {0, *values.values()} or self._has_large_number_word():
            return
        translated = plain(self._translated)
        for word, value in values.items():
            is_spelt = any(each in translated for each in self._theirs.spellings(value))
            if value and value not in written and not is_spelt and plain(word[0]) not in translated:
                self._result.protections.append((word.span(), protected(str(value))))

    def _has_additions(self) -> bool:
        for sign in _CURRENCY_SIGN.finditer(self._unclaimed):
            measure = self._theirs.measure_at(self._translated, sign.start())
            if sign[0] not in self._source and measure and self._is_added(measure[1]):
                return True
        if has_digits(self._translated) and self._has_other_month():
            return True
        if not has_digits(self._unclaimed):
            return False
        unclaimed = self._unclaimed
        for span, _ in self._theirs.measures(unclaimed):  # Such as `m2`.
            unclaimed = _blanked(unclaimed, span)
        numerals = {regex.sub(SEPARATOR, "", each) for each in _NUMERAL.findall(unclaimed)}
        return not all(map(self._is_implied, numerals))

    def _has_other_month(self) -> bool:
        """A model makes `21 December` of `the 21st`. A date in digits may name any month."""
        ours, source = self._ours, plain(self._source)
        if not ours.months[1].isalpha() or _DATE.search(self._source):
            return False
        months = {
            each.lastindex or 0 for each in self._theirs.dated_month.finditer(self._translated)
        }
        return any(plain(ours.months[month])[:3] not in source for month in months)

    def _is_implied(self, digits: str) -> bool:
        """Whether the source has this number in words, or may have."""
        ours, source, value = self._ours, plain(self._source), int(digits[:15])
        words = [*ours.spellings(value), *ours.spellings(value, ordinal=True)]
        if not words or _IMPLIED.search(source) or self._has_large_number_word():
            return True
        words.append(plain(ours.months.get(value, words[0]))[:3])
        stems = (word[: max(len(word) - 2, 3)] for word in words)  # `sixty` is in `sixties`.
        return any(regex.search(rf"\b{regex.escape(stem)}", source) for stem in stems)

    def _has_large_number_word(self) -> bool:
        """As in `two hundred` or `a million`, whose words are not worked out."""
        source, ours = plain(self._source), self._ours
        words = (
            each.split()[-1]
            for value in (100, 1000, 10**6, 10**9)
            for each in ours.spellings(value)
        )
        return any(
            regex.search(rf"(?<!\d\s?|\bper ){regex.escape(word)}", source) for word in words
        )


def _copies(quantity: Quantity, source: str, translated: str) -> list[regex.Match[str]]:
    """The usual case, for which no pattern need be compiled: the source's digits, once
    in each text, and with no others joined to them."""
    written = source[slice(*quantity.span)]
    if quantity.kind != "number" or not written.isdecimal() or source.count(written) > 1:
        return []
    found = [each for each in _DIGITS.finditer(translated) if each[0] == written]
    return found if len(found) == 1 else []


def _search(
    quantity: Quantity, source: str, translated: str, ours: Conventions, theirs: Conventions
) -> list[regex.Match[str]]:
    """Where the translation has this quantity's value, in any spelling."""
    whole, fraction = quantity.whole, quantity.fraction
    spellings = [regex.escape(source[slice(*quantity.span)])]
    could_be_hour = len(whole) <= 2 and len(fraction) in (0, 2) and not quantity.mentions
    grouped = f"{SEPARATOR}?".join(thousands(whole)) if len(whole) <= MOST_DIGITS else whole
    if quantity.kind == "number":
        significant = fraction.rstrip("0")
        # Zeros after the point may come and go, but three of them would read as a thousand.
        ending = rf"[.,]{significant}0{{0,2}}" if significant else r"(?:[.,]00?)?"
        spellings.append(grouped + (rf"(?:[.,]{fraction}|{ending})" if fraction else ending))
        if source.startswith("0s", quantity.span[1] - 1):
            decade = int(whole[-2:])  # The 1990s are the 90s, or `die neunziger Jahre`.
            spellings += whole[-2:], *map(regex.escape, theirs.spellings(decade)[: decade > 10])
    if quantity.kind == "ordinal":
        spellings.append(grouped)
    if quantity.kind == "code" and (date := _SURE_DATE.fullmatch(whole)):
        spellings.append("[./-]".join(date.groups()))
    if quantity.kind == "time" or (quantity.kind == "number" and could_be_hour):
        spellings = _times(quantity, source, translated, ours, theirs) + spellings
    pattern = rf"(?<!\d[.,]?)(?:{'|'.join(spellings)})(?![.,]?\d)"
    found = list(regex.finditer(pattern, translated))
    if quantity.kind == "ordinal" and not found and int(whole) < 40:
        words = [word[:-1] for word in theirs.spellings(int(whole), ordinal=True)]
        spelt = [regex.escape(word).replace(r"\ ", "[ -]") for word in words]
        return list(
            regex.finditer("|".join([rf"\b{_roman(int(whole))}", *spelt]), translated, regex.I)
        )
    return found


def _times(
    quantity: Quantity, source: str, translated: str, ours: Conventions, theirs: Conventions
) -> list[str]:
    """On a clock of 24 hours, or on one of 12 if the translation says that it is after noon."""
    hour, minutes = int(quantity.whole), quantity.fraction or "00"
    is_unsure = quantity.is_unsure or (quantity.kind == "number" and 0 < hour < 12)
    joint = rf"(?:[:.]|[{SPACES}]?(?:h|heures?|Uhr)[{SPACES}]?)"
    ending = (f"(?:{joint}00)?" if minutes == "00" else joint + minutes) + r"(?!:\d)"
    is_sure = quantity.kind == "time" and not is_unsure and hour != 12
    own = f"0?{hour}" if hour % 24 else "(?:0?0|24)"
    spellings = [own + ending + r"(?!\s?[pP]\.?[mM]\b)" * is_sure]
    if is_unsure and _is_after_noon(quantity, source, ours):
        spellings.append(f"{hour + 12}{ending}")
    if hour > 12 and quantity.kind == "time" and theirs.after_noon.search(translated):
        spellings.append(f"{hour - 12}{ending}")
    return spellings


def _is_after_noon(quantity: Quantity, source: str, ours: Conventions) -> bool:
    """As in `7 in the evening` and `from 2 to 4 pm`, but not in `from 9 to 5 pm`."""
    start, stop = quantity.span
    if until := _UNTIL.match(source, pos=stop):
        is_in_order = int(quantity.whole) < int(until["hour"]) % 12
        return is_in_order and bool(ours.after_noon.search(source, until.end(), until.end() + 20))
    before, after = regex.split(r"\d", source[:start])[-1], regex.split(r"\d", source[stop:])[0]
    near = f"{before[-20:]} {after[:20]}"
    return bool(ours.after_noon.search(regex.sub(r"^\s?[pP]\.?[mM]", "", near)))


def _is_all(mention: Mention, kind: str) -> bool:
    return all(meaning.kind == kind for meaning in mention.meanings)


def _blanked(text: str, span: Span) -> str:
    return text[: span[0]] + "#" * (span[1] - span[0]) + text[span[1] :]


def _roman(value: int) -> str:
    """Below 40."""
    return "X" * (value // 10) + _ROMAN[value % 10]
