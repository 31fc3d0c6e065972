"""Write a source's quantity as the target does, mostly as a span that the model cannot change."""

from dataclasses import replace
from decimal import Decimal
from itertools import islice

import regex

from attendant.service.tasks.translation.conventions import Conventions, Meanings
from attendant.service.tasks.translation.marks import Mark, Marked
from attendant.service.tasks.translation.placeholders import NUMBER
from attendant.service.tasks.translation.quantities import (
    SEPARATOR,
    SPACES,
    Mention,
    Quantity,
    ascii_digits,
    has_digits,
    quantities,
)
from attendant.service.tasks.translation.segments import Span
from attendant.service.tasks.translation.tags import Kind

_JOINED = regex.compile(r"(?:\p{Latin}++-?(?=\d))?\d++(?:[-–/:]\d++)*+(?:s\b)?")
"""A number that is part of a word or of a range: `G20`, `1990s`, `3-5`."""
_NUMERAL = regex.compile(rf"\d++(?:{SEPARATOR}\d++)++")
_PRICE = regex.compile(r"\p{Sc}[\d.,]++")
_COLOUR = regex.compile(r"[12]\d\d,[12]\d\d,[12]\d\d")
_CELL = regex.compile(rf"[^\t\r\n|{Kind.WALL}]++")

Protection = tuple[Span, Mark]


def localized(text: str, ours: Conventions, theirs: Conventions) -> str:
    """A text without words, such as a table's row, with separators that the target reads rightly.

    Only a number that is alone in its cell changes. Several may be a list or coordinates.
    """

    def rewritten(cell: regex.Match[str]) -> str:
        found = list(islice(quantities(cell[0], ours), 2))
        if len(found) != 1 or _COLOUR.fullmatch(cell[0].strip()):
            return cell[0]
        characters = list(cell[0])
        for (at, _), separator in separator_edits(cell[0], found[0].span, found[0], theirs):
            characters[at] = separator
        return "".join(characters)

    return _CELL.sub(rewritten, text) if has_digits(text) else text


def localized_prices(marked: Marked, ours: Conventions, theirs: Conventions) -> Marked:
    """A price is protected from the start if the model cannot read its currency's sign."""
    marks = [
        replace(mark, written=localized(mark.written, ours, theirs))
        if mark.likeness.isdigit() and not mark.is_term and _PRICE.fullmatch(mark.written)
        else mark
        for mark in marked.marks
    ]
    return Marked(marked.text, marks)


def separator_edits(
    text: str, span: Span, quantity: Quantity, theirs: Conventions
) -> list[tuple[Span, str]]:
    """For a quantity that is written there with another language's separators."""
    if quantity.kind != "number" or not _NUMERAL.fullmatch(text, *span):
        return []
    edits, digits = [], 0
    for at in range(*span):
        if text[at].isdigit():
            digits += 1
        elif digits < len(quantity.whole) and text[at] not in theirs.group + SPACES:
            edits.append(((at, at + 1), theirs.group))
        elif digits == len(quantity.whole) and text[at] != theirs.decimal and _is_amount(quantity):
            edits.append(((at, at + 1), theirs.decimal))
    return edits


def numeral(quantity: Quantity, theirs: Conventions) -> str:
    return theirs.numeral(quantity.whole, quantity.fraction, grouped=quantity.is_grouped)


def protect_all(source: str, ours: Conventions, theirs: Conventions) -> list[Protection]:
    """Every quantity, with its unit."""
    source = ascii_digits(source)
    return [
        protection
        for quantity in quantities(source, ours)
        for protection in (
            protect_amount(source, quantity, theirs),
            *(protect_measure(source, quantity, each, theirs) for each in quantity.measures),
        )
    ]


def protect_digits(source: str, quantity: Quantity, theirs: Conventions) -> Protection:
    """The model still reads what the number counts, which keeps its grammar."""
    written = source[slice(*quantity.span)]
    if quantity.kind == "time":
        is_day_clock = "H" in theirs.locale.time_formats["short"].pattern
        clock = f"{quantity.whole:0>2}:{quantity.fraction}"
        return quantity.span, _term(clock if is_day_clock and not quantity.is_unsure else written)
    if quantity.kind == "ordinal":
        spelt = theirs.spellings(int(quantity.whole), ordinal=True)
        return quantity.span, _term(spelt[0]) if spelt else protected(written, "")
    if quantity.kind == "code":
        return quantity.span, protected(written, "")
    if not (quantity.currency or quantity.sign or quantity.fraction or quantity.is_grouped):
        joined = next(each for each in _JOINED.finditer(source) if each.end() >= quantity.span[1])
        if joined[0] != written and not regex.match(r"[.,]\d", source, pos=joined.end()):
            return joined.span(), protected(joined[0], NUMBER * joined[0][0].isdigit())
    return quantity.span, protected(numeral(quantity, theirs) if _is_amount(quantity) else written)


def protect_amount(source: str, quantity: Quantity, theirs: Conventions) -> Protection:
    """The digits with their sign, and with any symbol or scale that belongs to them."""
    span, digits = protect_digits(source, quantity, theirs)
    if span != quantity.span or quantity.kind != "number":
        return span, digits
    written, stop, has_symbol = digits.written, span[1], bool(quantity.currency)
    for mention in quantity.measures:
        is_scale = any(meaning.kind == "scale" for meaning in mention.meanings)
        if is_scale and (quantity.currency or len(mention.meanings) == 1):
            written = _scaled(quantity, mention.meanings, theirs)
        elif _is_attached(source, quantity, mention) or is_scale:
            written, has_symbol = written + source[stop : mention.span[1]], True
        else:
            break
        stop = mention.span[1]
    if quantity.currency:
        written = theirs.price(written, source[slice(*quantity.currency.span)])
    # Shown a bare number, a model would add its own idea of a unit.
    return (quantity.start, stop), protected(quantity.sign + written, "" if has_symbol else NUMBER)


def protect_measure(
    source: str, quantity: Quantity, mention: Mention, theirs: Conventions
) -> Protection:
    """The target's word for it, which the model is shown as it is a glossary's term."""
    word, meanings = source[slice(*mention.span)], mention.meanings
    if any(each.kind == "scale" for each in meanings) or _is_attached(source, quantity, mention):
        return protect_amount(source, quantity, theirs)
    names = {theirs.name(meaning, _value(quantity)) for meaning in meanings}
    is_kept = word in theirs.symbols or len(names) > 1
    return mention.span, _term(word if is_kept else names.pop() or word)


def protected(written: str, likeness: str = NUMBER) -> Mark:
    return Mark(Kind.ATOM, written, likeness)


def _term(word: str) -> Mark:
    return Mark(Kind.ATOM, word, word, is_term=True)


def _is_amount(quantity: Quantity) -> bool:
    """`3.5` alone may be a version, a section or a time."""
    return bool(quantity.mentions) or quantity.is_grouped or len(quantity.fraction) == 3


def _is_attached(source: str, quantity: Quantity, mention: Mention) -> bool:
    return mention.span[0] == quantity.span[1] or not source[mention.span[0]].isalpha()


def _value(quantity: Quantity) -> Decimal:
    return Decimal(f"{quantity.whole}.{quantity.fraction}".rstrip("."))


def _scaled(quantity: Quantity, meanings: Meanings, theirs: Conventions) -> str:
    scale = next(meaning for meaning in meanings if meaning.kind == "scale")
    if name := theirs.name(scale, _value(quantity)):
        return f"{numeral(quantity, theirs)} {name}"
    places = int(scale.name)
    whole = (quantity.whole + quantity.fraction[:places].ljust(places, "0")).lstrip("0")
    return theirs.numeral(whole or "0", quantity.fraction[places:], grouped=True)
