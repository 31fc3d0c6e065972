"""Give a plural the forms that Unicode's CLDR lists for the target, each with a sample number."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from babel import Locale, UnknownLocaleError

from attendant.service.tasks.documents.icu import NAME, Argument, Branch, Node, Pound, Verbatim
from attendant.service.tasks.translation.placeholders import PROTECTED, likeness_of

COUNTS = (37, 12, 23, 22, 25, 137, 102, 100, 101, *range(20))
"""To show the model for a plural form, best first: it would spell a small one out."""
FRACTIONS = 22
"""Stands for a form that only fractions or millions take, which would confuse a model."""
MOST_DEPTH = 2
"""Plurals that are nested deeper gain no forms, as each level multiplies the branches."""

_CATEGORIES = ("zero", "one", "two", "few", "many", "other")
_NAMESAKES = {"zero": 0, "one": 1, "two": 2}
_NUMBER = re.compile(r"-?\d++")
_WORD = re.compile(r"[^\W\d_]++")
_NEXT_WORDS = re.compile(r"(?: (?!(?:is|are|has|have|was|were)\b)[^\W\d_]++){1,2}")

Forms = Mapping[str, Sequence[int]]
"""For each category of a language, in CLDR's order, some numbers that take it."""


@lru_cache(maxsize=256)
def plural_forms(language: str, *, ordinal: bool = False) -> Forms:
    """English's, for a language that CLDR lacks."""
    locale = Locale("en")
    for code in (language.partition("-")[0], language):
        with suppress(UnknownLocaleError, ValueError):
            locale = Locale.parse(code, sep="-")
    rule = locale.ordinal_form if ordinal else locale.plural_form
    return {
        category: [count for count in dict.fromkeys((1, *COUNTS, 21)) if rule(count) == category]
        for category in _CATEGORIES
        if category in rule.tags or category == "other"
    }


def count_between(low: float, high: float) -> int | None:
    """The best number to show for a form that is taken from `low` to `high`, both included."""
    within = (count for count in COUNTS if low <= count <= high)
    return next(within, int(low) if low.is_integer() and low >= 0 else None)


def counting_placeholder(singular: str, plural: str) -> str:
    """The one that stands for the count though its name does not say so, as `%s` in `%s files`.

    It comes shortly before a word that the singular lacks. Empty if there is none.
    """
    found = list(PROTECTED.finditer(plural))
    if any(likeness_of(each[0]) for each in found) or sum(bool(f["ordered"]) for f in found) > 1:
        return ""
    own = set(_WORD.findall(singular))
    for each in found:
        after = _NEXT_WORDS.match(plural, each.end())
        if each[0][0] in "%{:$" and after and not own.issuperset(after[0].split()):
            return each[0]
    return ""


def with_forms(nodes: Sequence[Node], target: str, depth: int = 0) -> list[Node]:
    """Each plural has the target's forms, and each branch that a number selects has a count."""
    result: list[Node] = []
    for node in nodes:
        if not isinstance(node, Argument):
            result.append(node)
            continue
        branches = node.branches
        if node.type == "choice":
            branches = list(_counted_choices(branches))
        elif node.is_plural and depth < MOST_DEPTH:
            branches = _retargeted(node, target)
        inner = depth + node.is_plural
        branches = [replace(each, nodes=with_forms(each.nodes, target, inner)) for each in branches]
        result.append(replace(node, branches=branches))
    return result


def _counted_choices(branches: Sequence[Branch]) -> Iterator[Branch]:
    lows = [
        float(found[0]) + branch.selector.endswith("<")
        if (found := _NUMBER.match(branch.selector))
        else -1.0
        for branch in branches
    ]
    for branch, low, after in zip(branches, lows, [*lows[1:], float("inf")], strict=True):
        yield replace(branch, count=count_between(low, after - 1))


def _retargeted(plural: Argument, target: str) -> list[Branch]:
    """The exact branches, such as `=0`, and then one for each form that a number still reaches."""
    is_ordinal = plural.type == "selectordinal"
    forms, offset = plural_forms(target, ordinal=is_ordinal), plural.offset
    given = {branch.selector: branch for branch in plural.branches}
    exact = {selector: branch for selector, branch in given.items() if selector not in _CATEGORIES}
    other = given.get("other", plural.branches[-1])
    for category, number in _NAMESAKES.items():
        # "One file" will not do where 21 takes the form too, and must not be lost where none does.
        is_spelt_out = category in given and not _shows(given[category].nodes, plural.name)
        is_spelt_out &= category != "one" or _shows(other.nodes, plural.name)
        left = {count for count in forms.get(category, ()) if f"={count + offset}" not in exact}
        if is_spelt_out and left != {number}:
            exact.setdefault(f"={number + offset}", given.pop(category))
    branches = [_exact(selector, branch.nodes, forms, offset) for selector, branch in exact.items()]
    for category, counts in forms.items():
        reached = [count for count in counts if f"={count + offset}" not in exact]
        if counts and not reached and category not in given and category != "other":
            continue
        count = _sample(category, reached or counts)
        source = given.get(_english_ordinal(count) if is_ordinal else category, other)
        branches.append(Branch(category, source.nodes, count + offset))
    return branches


def _exact(selector: str, nodes: Sequence[Node], forms: Forms, offset: int) -> Branch:
    if not selector[1:].isdecimal():
        return Branch(selector, nodes)
    number = int(selector[1:])
    categories = (category for category, counts in forms.items() if number - offset in counts)
    return Branch(selector, nodes, number, next(categories, "other"))


def _sample(category: str, counts: Sequence[int]) -> int:
    plurals = [count for count in counts if count != 1 or category == "one"]
    return next(iter(plurals or counts), FRACTIONS)


def _english_ordinal(count: int) -> str:
    """So that the model reads "23rd", and not "23th"."""
    forms = plural_forms("en", ordinal=True)
    return next(category for category, counts in forms.items() if count in counts)


def _shows(nodes: Sequence[Node], name: str) -> bool:
    """Whether the argument's number is written anywhere in them."""
    for node in nodes:
        if isinstance(node, Argument):
            is_shown = any(_shows(branch.nodes, name) for branch in node.branches)
        elif isinstance(node, Pound):
            is_shown = node.name == name
        else:
            is_shown = name in NAME.findall(node.written if isinstance(node, Verbatim) else node)
        if is_shown:
            return True
    return False
