"""The fact check: a translation must keep its source's numbers, currencies, units and times.

The model first reads a sentence as it is, which gives the best grammar. For each fact that it
changes, `compare` gives a protected span that is written as the target language writes it, and the
sentence is decoded again. `src` and `tgt` are the two languages' conventions throughout.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from itertools import islice

import regex

from attendant.service.tasks.translation.patterns import NUMBER
from attendant.service.tasks.translation.quantities import (
    MINUS,
    SEPARATOR,
    SPACES,
    Conventions,
    Meanings,
    Mention,
    Quantity,
    ascii_digits,
    has_digits,
    lead_of,
    measures_after,
    plain,
    quantities,
    thousands,
)
from attendant.service.tasks.translation.sentences import Span
from attendant.service.tasks.translation.spans import ProtectedSpan, ProtectedText, SpanKind

MOST_MATCHES = 8
"""How many numbers of a translation are compared with one quantity of the source."""
MOST_DIGITS = 30
"""A number with more digits has to be copied exactly."""

_NUMERAL = regex.compile(rf"\d{{1,3}}(?:{SEPARATOR}\d{{3}})++|\d++")
_DIGITS = regex.compile(r"\d++(?:(?:[.,:]|\s?(?:h|heures?|Uhr)\s?|\s)\d++)*+")
_CURRENCY_SIGN = regex.compile(r"\p{Sc}")
_UNTIL = regex.compile(r"(?:\s?[-–]\s?|\s\p{L}{1,5}\s)(?P<hour>\d\d?)(?:[:.]\d\d)?")
_DATE = regex.compile(r"\d/\d|\d[.-]\d\d?[.-]")
_SURE_DATE = regex.compile(r"(1[3-9]|[23]\d)[./-](\d\d?)[./-](\d{4})")
"""A date whose day is surely first. Any other has to stay as it is."""
_COUNTED = regex.compile(r"(?r)\d\S{0,9}\s?(?:\S{1,30}\s){0,2}")
_IMPLIED = regex.compile(
    r"\b(?:half|quarter|dozen|twice|doubl|decade|centur|fortnight|noon|midnight|midday)", regex.I
)
"""English words that another language may put in digits."""
_ROMAN = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")

_JOINED = regex.compile(r"(?:\p{Latin}++-?(?=\d))?\d++(?:[-–/:]\d++)*+(?:s\b)?")
"""A number that is part of a word or of a range: `G20`, `1990s`, `3-5`."""
_SEPARATED_DIGITS = regex.compile(rf"\d++(?:{SEPARATOR}\d++)++")
_PRICE = regex.compile(r"\p{Sc}[\d.,]++")
_COLOUR = regex.compile(r"[12]\d\d,[12]\d\d,[12]\d\d")
_CELL = regex.compile(rf"[^\t\r\n|{SpanKind.BOUNDARY}]++")

Protection = tuple[Span, ProtectedSpan]
"""A range of the masked source, and the span that protects it in a retry."""


@dataclass
class Comparison:
    """What the fact check found in one translation."""

    edits: list[tuple[Span, str]] = field(default_factory=list)
    """Corrections to the translation: the target's separators, or the right currency sign."""
    protections: list[Protection] = field(default_factory=list)
    """What to protect in the source, for each fact that the translation changed."""
    is_changed: bool = False
    """Whether a fact was changed, or one was added, which no protection prevents."""


def compare(source: str, translated: str, src: Conventions, tgt: Conventions) -> Comparison:
    """Check the facts of a translation against its masked source."""
    return _Comparer(ascii_digits(source), ascii_digits(translated), src, tgt).compare()


class _Comparer:
    def __init__(self, source: str, translated: str, src: Conventions, tgt: Conventions):
        self._source, self._translated = source, translated
        self._src, self._tgt = src, tgt
        self._unclaimed = translated
        """Each number is blanked once it has been found to be one of the source's."""
        self._result = Comparison()

    def compare(self) -> Comparison:
        found = list(quantities(self._source, self._src))
        for quantity in sorted(found, key=lambda each: each.span[0] - each.span[1]):
            self._check(quantity)
        self._check_number_words()
        self._result.is_changed = bool(self._result.protections) or self._has_additions()
        return self._result

    @cached_property
    def _read(self) -> list[tuple[Span, Meanings]]:
        """The measures of the source."""
        return list(self._src.measures(self._source))

    @cached_property
    def _written(self) -> list[tuple[Span, Meanings]]:
        return list(self._tgt.measures(self._translated))

    def _check(self, quantity: Quantity) -> None:
        """Find a quantity in the translation. Of several matches, the least changed one counts."""
        source, tgt, result = self._source, self._tgt, self._result
        matches = _copies(quantity, source, self._unclaimed) or _search(
            quantity, source, self._unclaimed, self._src, tgt
        )
        if not matches:
            result.protections.append(_protect_digits(source, quantity, tgt))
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
        result.edits += _separator_edits(self._translated, match.span(), quantity, tgt)

    def _changes(self, quantity: Quantity, span: Span) -> Comparison:
        """Compare the sign, currency and units around a quantity's digits, found at `span`."""
        source, tgt, changes = self._source, self._tgt, Comparison()
        if quantity.kind != "number":
            return changes
        sign, _, currency = lead_of(self._translated, span[0], tgt)
        beside = [*measures_after(self._translated, span[1], tgt), *filter(None, [currency])]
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
            changes.protections.append(_protect_amount(source, quantity, tgt))
        else:
            changes.protections += (_protect_measure(source, quantity, each, tgt) for each in lost)
        return changes

    def _is_plain_currency(self, mention: Mention) -> bool:
        """Whether it is a bare sign, which can be swapped. A word has grammar: `de dollars US`."""
        start, stop = mention.span
        return stop - start == 1 and not regex.match(r"\s?[A-Z]{2,3}\b", self._translated, pos=stop)

    def _keeps(self, mention: Mention, beside: Sequence[Mention], quantity: Quantity) -> bool:
        """Whether a measure survives. A range has its unit only once, so it may be anywhere."""
        if any(mention.meanings & each.meanings for each in beside):
            return True
        for other in beside:
            is_alike = _is_all(mention, "scale") == _is_all(other, "scale")
            if is_alike and not other.meanings & quantity.meanings:
                return False
        starts = [start for (start, _), found in self._written if mention.meanings & found]
        if _is_all(mention, "duration"):
            # It may be part of a word, as in `30-jährig`, but not be left without its number.
            src = sum(found == mention.meanings for _, found in self._read)
            is_counted = any(_COUNTED.match(self._translated, 0, at) for at in starts)
            return is_counted or len(starts) < src or not starts
        if starts:
            return True
        spelt = regex.escape(self._source[slice(*mention.span)])
        return bool(regex.search(rf"(?<!\p{{L}}){spelt}(?!\p{{L}})", self._translated))

    def _is_added(self, meanings: Meanings) -> bool:
        """Whether a measure is new. A model may infer years for an age, but not a currency."""
        if any(meaning.kind in ("unit", "duration") for meaning in meanings):
            return False
        return not any(meanings & found for _, found in self._read)

    def _check_number_words(self) -> None:
        """Check numbers in words. These are ambiguous, so only a different number is a change."""
        found = list(self._src.number_words.finditer(self._source))
        if not found:
            return
        values = {each: self._src.number_values.get(plain(each[0]), 0) for each in found}
        written = {int(digits) for digits in regex.findall(r"\b\d\d?\b", self._unclaimed)}
        words = self._tgt.number_words.findall(self._translated)
        written |= {self._tgt.number_values.get(plain(word), 0) for word in words}
        if written <= {0, *values.values()} or self._has_large_number_word():
            return
        translated = plain(self._translated)
        for word, value in values.items():
            is_spelt = any(each in translated for each in self._tgt.spellings(value))
            if value and value not in written and not is_spelt and plain(word[0]) not in translated:
                self._result.protections.append((word.span(), _masked_span(str(value))))

    def _has_additions(self) -> bool:
        for sign in _CURRENCY_SIGN.finditer(self._unclaimed):
            measure = self._tgt.measure_at(self._translated, sign.start())
            if sign[0] not in self._source and measure and self._is_added(measure[1]):
                return True
        if has_digits(self._translated) and self._has_other_month():
            return True
        if not has_digits(self._unclaimed):
            return False
        unclaimed = self._unclaimed
        for span, _ in self._tgt.measures(unclaimed):  # Such as `m2`.
            unclaimed = _blanked(unclaimed, span)
        numerals = {regex.sub(SEPARATOR, "", each) for each in _NUMERAL.findall(unclaimed)}
        return not all(map(self._is_implied, numerals))

    def _has_other_month(self) -> bool:
        """Whether a month was added, as when `the 21st` becomes `21 December`."""
        src, source = self._src, plain(self._source)
        if not src.months[1].isalpha() or _DATE.search(self._source):
            return False
        months = {each.lastindex or 0 for each in self._tgt.dated_month.finditer(self._translated)}
        return any(plain(src.months[month])[:3] not in source for month in months)

    def _is_implied(self, digits: str) -> bool:
        """Whether the source has this number in words, or may have."""
        src, source, value = self._src, plain(self._source), int(digits[:15])
        words = [*src.spellings(value), *src.spellings(value, ordinal=True)]
        if not words or _IMPLIED.search(source) or self._has_large_number_word():
            return True
        words.append(plain(src.months.get(value, words[0]))[:3])
        stems = (word[: max(len(word) - 2, 3)] for word in words)  # `sixty` is in `sixties`.
        return any(regex.search(rf"\b{regex.escape(stem)}", source) for stem in stems)

    def _has_large_number_word(self) -> bool:
        """Whether the source has words such as `two hundred`, whose value is not worked out."""
        source, src = plain(self._source), self._src
        words = (
            each.split()[-1] for value in (100, 1000, 10**6, 10**9) for each in src.spellings(value)
        )
        return any(
            regex.search(rf"(?<!\d\s?|\bper ){regex.escape(word)}", source) for word in words
        )


def _copies(quantity: Quantity, source: str, translated: str) -> list[regex.Match[str]]:
    """The fast path of `_search`, for plain digits that occur once in each text."""
    written = source[slice(*quantity.span)]
    if quantity.kind != "number" or not written.isdecimal() or source.count(written) > 1:
        return []
    found = [each for each in _DIGITS.finditer(translated) if each[0] == written]
    return found if len(found) == 1 else []


def _search(
    quantity: Quantity, source: str, translated: str, src: Conventions, tgt: Conventions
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
            spellings += whole[-2:], *map(regex.escape, tgt.spellings(decade)[: decade > 10])
    if quantity.kind == "ordinal":
        spellings.append(grouped)
    if quantity.kind == "code" and (date := _SURE_DATE.fullmatch(whole)):
        spellings.append("[./-]".join(date.groups()))
    if quantity.kind == "time" or (quantity.kind == "number" and could_be_hour):
        spellings = _times(quantity, source, translated, src, tgt) + spellings
    pattern = rf"(?<!\d[.,]?)(?:{'|'.join(spellings)})(?![.,]?\d)"
    found = list(regex.finditer(pattern, translated))
    if quantity.kind == "ordinal" and not found and int(whole) < 40:
        words = [word[:-1] for word in tgt.spellings(int(whole), ordinal=True)]
        spelt = [regex.escape(word).replace(r"\ ", "[ -]") for word in words]
        return list(
            regex.finditer("|".join([rf"\b{_roman(int(whole))}", *spelt]), translated, regex.I)
        )
    return found


def _times(
    quantity: Quantity, source: str, translated: str, src: Conventions, tgt: Conventions
) -> list[str]:
    """Patterns for a time: on a 24-hour clock, or a 12-hour one if the text says after noon."""
    hour, minutes = int(quantity.whole), quantity.fraction or "00"
    is_unsure = quantity.is_unsure or (quantity.kind == "number" and 0 < hour < 12)
    joint = rf"(?:[:.]|[{SPACES}]?(?:h|heures?|Uhr)[{SPACES}]?)"
    ending = (f"(?:{joint}00)?" if minutes == "00" else joint + minutes) + r"(?!:\d)"
    is_sure = quantity.kind == "time" and not is_unsure and hour != 12
    own = f"0?{hour}" if hour % 24 else "(?:0?0|24)"
    spellings = [own + ending + r"(?!\s?[pP]\.?[mM]\b)" * is_sure]
    if is_unsure and _is_after_noon(quantity, source, src):
        spellings.append(f"{hour + 12}{ending}")
    if hour > 12 and quantity.kind == "time" and tgt.after_noon.search(translated):
        spellings.append(f"{hour - 12}{ending}")
    return spellings


def _is_after_noon(quantity: Quantity, source: str, src: Conventions) -> bool:
    """True of the 7 in `7 in the evening` and the 2 in `2 to 4 pm`, not of the 9 in `9 to 5 pm`."""
    start, stop = quantity.span
    if until := _UNTIL.match(source, pos=stop):
        is_in_order = int(quantity.whole) < int(until["hour"]) % 12
        return is_in_order and bool(src.after_noon.search(source, until.end(), until.end() + 20))
    before, after = regex.split(r"\d", source[:start])[-1], regex.split(r"\d", source[stop:])[0]
    near = f"{before[-20:]} {after[:20]}"
    return bool(src.after_noon.search(regex.sub(r"^\s?[pP]\.?[mM]", "", near)))


def _is_all(mention: Mention, kind: str) -> bool:
    return all(meaning.kind == kind for meaning in mention.meanings)


def _blanked(text: str, span: Span) -> str:
    return text[: span[0]] + "#" * (span[1] - span[0]) + text[span[1] :]


def _roman(value: int) -> str:
    """The Roman numeral for a value below 40."""
    return "X" * (value // 10) + _ROMAN[value % 10]


def localized(text: str, src: Conventions, tgt: Conventions) -> str:
    """Give the numbers of a text without words, such as a table row, the target's separators.

    Only a number that is alone in its cell changes. Several may be a list or coordinates.
    """

    def rewritten(cell: regex.Match[str]) -> str:
        found = list(islice(quantities(cell[0], src), 2))
        if len(found) != 1 or _COLOUR.fullmatch(cell[0].strip()):
            return cell[0]
        characters = list(cell[0])
        for (at, _), separator in _separator_edits(cell[0], found[0].span, found[0], tgt):
            characters[at] = separator
        return "".join(characters)

    return _CELL.sub(rewritten, text) if has_digits(text) else text


def localized_prices(source: ProtectedText, src: Conventions, tgt: Conventions) -> ProtectedText:
    """Localize the prices that are protected because the model cannot read their currency sign."""
    spans = [
        replace(each, written=localized(each.written, src, tgt))
        if each.hint.isdigit() and not each.is_term and _PRICE.fullmatch(each.written)
        else each
        for each in source.spans
    ]
    return ProtectedText(source.text, spans)


def _separator_edits(
    text: str, span: Span, quantity: Quantity, tgt: Conventions
) -> list[tuple[Span, str]]:
    """The edits that give the quantity at `span` the target's separators."""
    if quantity.kind != "number" or not _SEPARATED_DIGITS.fullmatch(text, *span):
        return []
    edits, digits = [], 0
    for at in range(*span):
        if text[at].isdigit():
            digits += 1
        elif digits < len(quantity.whole) and text[at] not in tgt.group + SPACES:
            edits.append(((at, at + 1), tgt.group))
        elif digits == len(quantity.whole) and text[at] != tgt.decimal and _is_amount(quantity):
            edits.append(((at, at + 1), tgt.decimal))
    return edits


def _numeral(quantity: Quantity, tgt: Conventions) -> str:
    return tgt.numeral(quantity.whole, quantity.fraction, grouped=quantity.is_grouped)


def protect_all(source: str, src: Conventions, tgt: Conventions) -> list[Protection]:
    """Protect every quantity of a masked source, with its unit."""
    source = ascii_digits(source)
    return [
        protection
        for quantity in quantities(source, src)
        for protection in (
            _protect_amount(source, quantity, tgt),
            *(_protect_measure(source, quantity, each, tgt) for each in quantity.measures),
        )
    ]


def _protect_digits(source: str, quantity: Quantity, tgt: Conventions) -> Protection:
    """Protect the digits alone. The model still reads what they count, which keeps the grammar."""
    written = source[slice(*quantity.span)]
    if quantity.kind == "time":
        is_day_clock = "H" in tgt.locale.time_formats["short"].pattern
        clock = f"{quantity.whole:0>2}:{quantity.fraction}"
        return quantity.span, _term(clock if is_day_clock and not quantity.is_unsure else written)
    if quantity.kind == "ordinal":
        spelt = tgt.spellings(int(quantity.whole), ordinal=True)
        return quantity.span, _term(spelt[0]) if spelt else _masked_span(written, "")
    if quantity.kind == "code":
        return quantity.span, _masked_span(written, "")
    if not (quantity.currency or quantity.sign or quantity.fraction or quantity.is_grouped):
        joined = next(each for each in _JOINED.finditer(source) if each.end() >= quantity.span[1])
        if joined[0] != written and not regex.match(r"[.,]\d", source, pos=joined.end()):
            return joined.span(), _masked_span(joined[0], NUMBER * joined[0][0].isdigit())
    return quantity.span, _masked_span(_numeral(quantity, tgt) if _is_amount(quantity) else written)


def _protect_amount(source: str, quantity: Quantity, tgt: Conventions) -> Protection:
    """Protect the digits with their sign, and with any symbol or scale that belongs to them."""
    span, digits = _protect_digits(source, quantity, tgt)
    if span != quantity.span or quantity.kind != "number":
        return span, digits
    written, stop, has_symbol = digits.written, span[1], bool(quantity.currency)
    for mention in quantity.measures:
        is_scale = any(meaning.kind == "scale" for meaning in mention.meanings)
        if is_scale and (quantity.currency or len(mention.meanings) == 1):
            written = _scaled(quantity, mention.meanings, tgt)
        elif _is_attached(source, quantity, mention) or is_scale:
            written, has_symbol = written + source[stop : mention.span[1]], True
        else:
            break
        stop = mention.span[1]
    if quantity.currency:
        written = tgt.price(written, source[slice(*quantity.currency.span)])
    # Shown a bare number, a model would add its own idea of a unit.
    return (quantity.start, stop), _masked_span(
        quantity.sign + written, "" if has_symbol else NUMBER
    )


def _protect_measure(
    source: str, quantity: Quantity, mention: Mention, tgt: Conventions
) -> Protection:
    """Protect a unit as a glossary term would be, with the target's word for it."""
    word, meanings = source[slice(*mention.span)], mention.meanings
    if any(each.kind == "scale" for each in meanings) or _is_attached(source, quantity, mention):
        return _protect_amount(source, quantity, tgt)
    names = {tgt.name(meaning, _value(quantity)) for meaning in meanings}
    is_kept = word in tgt.symbols or len(names) > 1
    return mention.span, _term(word if is_kept else names.pop() or word)


def _masked_span(written: str, hint: str = NUMBER) -> ProtectedSpan:
    return ProtectedSpan(SpanKind.PLACEHOLDER, written, hint)


def _term(word: str) -> ProtectedSpan:
    return ProtectedSpan(SpanKind.PLACEHOLDER, word, word, is_term=True)


def _is_amount(quantity: Quantity) -> bool:
    """Whether it is surely an amount. `3.5` alone may be a version, a section or a time."""
    return bool(quantity.mentions) or quantity.is_grouped or len(quantity.fraction) == 3


def _is_attached(source: str, quantity: Quantity, mention: Mention) -> bool:
    return mention.span[0] == quantity.span[1] or not source[mention.span[0]].isalpha()


def _value(quantity: Quantity) -> Decimal:
    return Decimal(f"{quantity.whole}.{quantity.fraction}".rstrip("."))


def _scaled(quantity: Quantity, meanings: Meanings, tgt: Conventions) -> str:
    scale = next(meaning for meaning in meanings if meaning.kind == "scale")
    if name := tgt.name(scale, _value(quantity)):
        return f"{_numeral(quantity, tgt)} {name}"
    places = int(scale.name)
    whole = (quantity.whole + quantity.fraction[:places].ljust(places, "0")).lstrip("0")
    return tgt.numeral(whole or "0", quantity.fraction[places:], grouped=True)
