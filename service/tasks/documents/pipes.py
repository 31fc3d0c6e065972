"""Plural forms between pipes, as Laravel, Symfony and Vue write them."""

import re
from dataclasses import dataclass
from itertools import pairwise

from attendant.service.tasks.documents.plurals import COUNTS, count_between
from attendant.service.tasks.translation.placeholders import PROTECTED, likeness_of

MOST_FORMS = 12

_BOUND = r"\s*+(?:-?\d{1,9}(?:\.\d{1,9})?|\*|[-+]?Inf)\s*+"
_CONDITION = re.compile(
    rf"\s*+(?:(?P<set>\{{{_BOUND}(?:,{_BOUND})*+\}})"
    rf"|(?P<left>[\[\]])(?P<low>{_BOUND})(?:,(?P<high>{_BOUND}))?(?P<right>[\[\]])"
    r"|(?:zero|none|one|two|few|some|many|more|other):(?=\s))\s*+"
)
_BRACKETED = re.compile(r"\([^()]{0,200}\)|\[[^\[\]]{0,200}\]|\{[^{}]{0,200}\}|<[^<>]{0,200}>")
_WORD = re.compile(r"[^\W\d_]{3,}")


@dataclass(frozen=True, slots=True)
class Form:
    before: str
    """The pipe, and the condition, such as `[2,*]`."""
    text: str
    count: int | None
    """A number that takes it."""


def forms_between_pipes(text: str) -> list[Form]:
    """Nothing if the pipes are prose's, as in a table or in "the on|off switch"."""
    if "|" not in text or "||" in text or "\\|" in text:
        return []
    texts = _split(text)
    if not 1 < len(texts) <= MOST_FORMS or not all(map(str.strip, texts)):
        return []
    conditions = [_CONDITION.match(each) for each in texts]
    # In `{0} file|{0} files`, these are placeholders.
    if len({found and found[0].strip() for found in conditions}) == 1:
        conditions = [None] * len(texts)
    if not any(conditions[1:]) and not _are_forms(texts):
        return []
    forms = []
    for index, (each, condition) in enumerate(zip(texts, conditions, strict=True)):
        start = condition.end() if condition else 0
        # Vue's three are for none, one and more.
        count = _count_of(condition) or (1 if index == (len(texts) == 3) else COUNTS[0])
        forms.append(Form("|" * bool(index) + each[:start], each[start:], count))
    return forms


def _split(text: str) -> list[str]:
    """Not at a pipe in brackets, in code or in an address, nor at one in `[0,1[ a|]1,2] b`."""

    def hidden(span: str) -> str:
        return span if _CONDITION.search(span) and span[0] == "[" else span.replace("|", " ")

    free = PROTECTED.sub(lambda found: found[0].replace("|", " "), text)
    free = _BRACKETED.sub(lambda found: hidden(found[0]), free)
    cuts = [-1, *(at for at, sign in enumerate(free) if sign == "|"), len(text)]
    return [text[start + 1 : stop] for start, stop in pairwise(cuts)]


def _are_forms(texts: list[str]) -> bool:
    """The last two are alike, or the last has a count, or all are very short."""
    if any("\n" in each.strip() for each in texts):
        return False
    one, many = ({word[:4].lower() for word in _WORD.findall(each)} for each in texts[-2:])
    shared = sum(any(a.startswith(b) or b.startswith(a) for b in many) for a in one)
    is_alike = shared > 0 and 3 * shared >= max(len(one), len(many))
    return is_alike or _has_count(texts[-1]) or all(len(each.split()) <= 2 for each in texts)


def _has_count(text: str) -> bool:
    return any(likeness_of(found[0]) for found in PROTECTED.finditer(text))


def _count_of(condition: re.Match[str] | None) -> int | None:
    if condition is None or not (condition["set"] or condition["left"]):
        return None
    if condition["set"]:
        return count_between(*[_bound(condition["set"][1:-1].split(",")[0], 0)] * 2)
    low = _bound(condition["low"], 0) + (condition["left"] == "]")
    high = _bound(condition["high"] or condition["low"], float("inf"))
    return count_between(low, high - (condition["right"] == "["))


def _bound(written: str, unbounded: float) -> float:
    return float(unbounded if "*" in written else written)
