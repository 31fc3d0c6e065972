"""Write a source's quantity as the target does, mostly as a span that the model cannot change."""

from decimal import Decimal

import regex

from attendant.service.translation.conventions import Conventions, Meanings
from attendant.service.translation.marks import Mark
from attendant.service.translation.placeholders import NUMBER
from attendant.service.translation.quantities import (
    SEPARATOR,
    SPACES,
    Mention,
    Quantity,
    ascii_digits,
    quantities,
)
from attendant.service.translation.segments import Span
from attendant.service.translation.tags import Kind

_JOINED = regex.compile(r"(?:\p{Latin}++-?(?=\d))?\d++(?:[-–/:]\d++)*+(?:s\b)?")
"""A number that is part of a word or of a range: `G20`, `1990s`, `3-5`."""

Protection = tuple[Span, Mark]


def localized(text: str, ours: Conventions, theirs: Conventions) -> str:
    """A text that no model translates, with other separators wherever its own would mislead."""
    parts, done = list[str](), 0
    for quantity in quantities(text, ours):
        start, stop = quantity.span
        if quantity.kind == "number" and misleads(text[start:stop], quantity, theirs):
            parts += text[done:start], numeral(quantity, theirs)
            done = stop
    return "".join(parts) + text[done:]


def misleads(written: str, quantity: Quantity, theirs: Conventions) -> bool:
    """Whether a number has another language's separators, and is surely no version or time."""
    first, *groups = regex.split(f"({SEPARATOR})", written)
    if not all(map(str.isdigit, [first, *groups[1::2]])):
        return False
    separators = groups[::2]
    has_point = len(first) + sum(map(len, groups[1::2])) > len(quantity.whole) and separators
    point = separators.pop() if has_point else theirs.decimal
    if any(each != theirs.group and each not in SPACES for each in separators):
        return True
    return point != theirs.decimal and _is_amount(quantity)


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
    whole, _, fraction = f"{_value(quantity).scaleb(int(scale.name)):f}".partition(".")
    return theirs.numeral(whole, fraction, grouped=True)
