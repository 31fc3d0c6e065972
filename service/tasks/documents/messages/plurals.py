"""Plural forms: the target's CLDR categories, in files and in ICU syntax, and forms between pipes.

Each form gets a sample number, which the model sees in place of the count so that it inflects the
words around it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from babel import Locale, UnknownLocaleError

from attendant.service.tasks.documents.messages.icu import (
    NAME,
    Argument,
    Branch,
    Node,
    Pound,
    Verbatim,
)
from attendant.service.tasks.translation.patterns import PROTECTED, likeness_of

SAMPLE_COUNTS = (37, 12, 23, 22, 25, 137, 102, 100, 101, *range(20))
"""Sample numbers, best first. Small ones come last, as a model would spell them out."""
FRACTION_COUNT = 22
"""The sample for a form that only fractions or millions take, which would confuse a model."""
MAX_DEPTH = 2
"""Plurals that are nested deeper keep their forms, as each level multiplies the branches."""

CATEGORIES = ("zero", "one", "two", "few", "many", "other")
_NAMED_NUMBERS = {"zero": 0, "one": 1, "two": 2}
_NUMBER = re.compile(r"-?\d++")
_WORD = re.compile(r"[^\W\d_]++")
_NEXT_WORDS = re.compile(r"(?: (?!(?:is|are|has|have|was|were)\b)[^\W\d_]++){1,2}")

PluralForms = Mapping[str, Sequence[int]]
"""For each plural category of a language, in CLDR's order, some numbers that take it."""

MAX_FORMS = 12

_BOUND = r"\s*+(?:-?\d{1,9}(?:\.\d{1,9})?|\*|[-+]?Inf)\s*+"
_CONDITION = re.compile(
    rf"\s*+(?:(?P<set>\{{{_BOUND}(?:,{_BOUND})*+\}})"
    rf"|(?P<left>[\[\]])(?P<low>{_BOUND})(?:,(?P<high>{_BOUND}))?(?P<right>[\[\]])"
    r"|(?:zero|none|one|two|few|some|many|more|other):(?=\s))\s*+"
)
_BRACKETED = re.compile(r"\([^()]{0,200}\)|\[[^\[\]]{0,200}\]|\{[^{}]{0,200}\}|<[^<>]{0,200}>")
_LONG_WORD = re.compile(r"[^\W\d_]{3,}")


@lru_cache(maxsize=256)
def plural_forms(language: str, *, ordinal: bool = False) -> PluralForms:
    """Look up a language's plural categories. One that CLDR lacks gets those of English."""
    locale = Locale("en")
    for code in (language.partition("-")[0], language):
        with suppress(UnknownLocaleError, ValueError):
            locale = Locale.parse(code, sep="-")
    rule = locale.ordinal_form if ordinal else locale.plural_form
    return {
        category: [
            count for count in dict.fromkeys((1, *SAMPLE_COUNTS, 21)) if rule(count) == category
        ]
        for category in CATEGORIES
        if category in rule.tags or category == "other"
    }


def _count_between(low: float, high: float) -> int | None:
    """Pick the best sample number from `low` to `high`, inclusive."""
    within = (count for count in SAMPLE_COUNTS if low <= count <= high)
    return next(within, int(low) if low.is_integer() and low >= 0 else None)


def counting_placeholder(singular: str, plural: str) -> str:
    """Find the count among placeholders without a telling name, as `%s` in `%s files`.

    It is the one just before a word that the singular lacks. Returns "" if there is none.
    """
    found = list(PROTECTED.finditer(plural))
    positional = sum(bool(each["positional"]) for each in found)
    if positional > 1 or any(likeness_of(each[0]) for each in found):
        return ""
    own = set(_WORD.findall(singular))
    for each in found:
        after = _NEXT_WORDS.match(plural, each.end())
        if each[0][0] in "%{:$" and after and not own.issuperset(after[0].split()):
            return each[0]
    return ""


@dataclass(frozen=True)
class TargetForm:
    """One form of a plural that a file keeps as a message for each category."""

    source: str
    """The category whose message it is translated from."""
    count: int
    counter: str
    """The `counting_placeholder`."""


def target_forms(
    given: Mapping[str, str], target: str, *, ordinal: bool = False
) -> dict[str, TargetForm]:
    """The given categories, which include `other`, and those that the target has besides."""
    forms, other = plural_forms(target, ordinal=ordinal), given["other"]
    counter = counting_placeholder(given.get("one", other), other)
    result = {}
    for category in (each for each in CATEGORIES if each in given or each in forms):
        number, counts = _NAMED_NUMBERS.get(category), _counts(category, forms)
        count = _sample(category, counts)
        source = _english_ordinal(count) if ordinal else category
        # "One file" will not do for a form that 21 takes too.
        hides_count = source in given and _placeholders(given[source]) < _placeholders(other)
        is_usable = source in given and not (hides_count and list(counts) != [number])
        result[category] = TargetForm(source if is_usable else "other", count, counter)
    return result


def sample_count(category: str, language: str) -> int:
    """A number that takes this plural category in a language."""
    return _sample(category, _counts(category, plural_forms(language)))


def _counts(category: str, forms: PluralForms) -> Sequence[int]:
    """Where a language lacks `zero`, `one` or `two`, frameworks use it for that number alone."""
    named = [_NAMED_NUMBERS[category]] if category in _NAMED_NUMBERS else []
    return forms.get(category, named)


def _placeholders(message: str) -> int:
    return sum(found[0][0] in "%{:$" for found in PROTECTED.finditer(message))


def with_target_forms(nodes: Sequence[Node], target: str, depth: int = 0) -> list[Node]:
    """Give each plural the target's categories, and each numeric branch a sample number."""
    result: list[Node] = []
    for node in nodes:
        if not isinstance(node, Argument):
            result.append(node)
            continue
        branches = node.branches
        if node.type == "choice":
            branches = list(_counted_choices(branches))
        elif node.is_plural and depth < MAX_DEPTH:
            branches = _retargeted(node, target)
        inner = depth + node.is_plural
        branches = [
            replace(each, nodes=with_target_forms(each.nodes, target, inner)) for each in branches
        ]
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
        yield replace(branch, count=_count_between(low, after - 1))


def _retargeted(plural: Argument, target: str) -> list[Branch]:
    """Return a plural's exact branches, such as `=0`, then one for each reachable category."""
    is_ordinal = plural.type == "selectordinal"
    forms, offset = plural_forms(target, ordinal=is_ordinal), plural.offset
    given = {branch.selector: branch for branch in plural.branches}
    exact = {selector: branch for selector, branch in given.items() if selector not in CATEGORIES}
    other = given.get("other", plural.branches[-1])
    for category, number in _NAMED_NUMBERS.items():
        # "One file" will not do where 21 takes the form too, and must not be lost where none does.
        is_spelt_out = category in given and not _prints_count(given[category].nodes, plural.name)
        is_spelt_out &= category != "one" or _prints_count(other.nodes, plural.name)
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


def _exact(selector: str, nodes: Sequence[Node], forms: PluralForms, offset: int) -> Branch:
    if not selector[1:].isdecimal():
        return Branch(selector, nodes)
    number = int(selector[1:])
    categories = (category for category, counts in forms.items() if number - offset in counts)
    return Branch(selector, nodes, number, next(categories, "other"))


def _sample(category: str, counts: Sequence[int]) -> int:
    plurals = [count for count in counts if count != 1 or category == "one"]
    return next(iter(plurals or counts), FRACTION_COUNT)


def _english_ordinal(count: int) -> str:
    """Return a number's English ordinal category, so that the model reads "23rd", not "23th"."""
    forms = plural_forms("en", ordinal=True)
    return next(category for category, counts in forms.items() if count in counts)


def _prints_count(nodes: Sequence[Node], name: str) -> bool:
    """Whether any of the nodes prints the number of the argument `name`."""
    for node in nodes:
        if isinstance(node, Argument):
            is_shown = any(_prints_count(branch.nodes, name) for branch in node.branches)
        elif isinstance(node, Pound):
            is_shown = node.name == name
        else:
            is_shown = name in NAME.findall(node.written if isinstance(node, Verbatim) else node)
        if is_shown:
            return True
    return False


@dataclass(frozen=True, slots=True)
class PipeForm:
    """One plural form of a message such as `one file|:count files`, in Laravel, Symfony or Vue."""

    before: str
    """The syntax before the text: the pipe, and any condition such as `[2,*]`."""
    text: str
    count: int | None
    """A sample number that selects this form."""


def pipe_forms(text: str) -> list[PipeForm]:
    """Split a message into its plural forms. Pipes in prose, as in "on|off switch", give none."""
    if "|" not in text or "||" in text or "\\|" in text:
        return []
    texts = _split(text)
    if not 1 < len(texts) <= MAX_FORMS or not all(map(str.strip, texts)):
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
        # With three forms, Vue's are for zero, one and many.
        count = _count_of(condition) or (1 if index == (len(texts) == 3) else SAMPLE_COUNTS[0])
        forms.append(PipeForm("|" * bool(index) + each[:start], each[start:], count))
    return forms


def _split(text: str) -> list[str]:
    """Split at pipes, except those in brackets, code or URLs. `[0,1[` opens no bracket."""

    def hidden(span: str) -> str:
        return span if _CONDITION.search(span) and span[0] == "[" else span.replace("|", " ")

    free = PROTECTED.sub(lambda found: found[0].replace("|", " "), text)
    free = _BRACKETED.sub(lambda found: hidden(found[0]), free)
    cuts = [-1, *(at for at, sign in enumerate(free) if sign == "|"), len(text)]
    return [text[start + 1 : stop] for start, stop in pairwise(cuts)]


def _are_forms(texts: list[str]) -> bool:
    """Guess if texts are plural forms: they are alike or very short, or the last has a count."""
    if any("\n" in each.strip() for each in texts):
        return False
    one, many = ({word[:4].lower() for word in _LONG_WORD.findall(each)} for each in texts[-2:])
    shared = sum(any(a.startswith(b) or b.startswith(a) for b in many) for a in one)
    is_alike = shared > 0 and 3 * shared >= max(len(one), len(many))
    return is_alike or _has_count(texts[-1]) or all(len(each.split()) <= 2 for each in texts)


def _has_count(text: str) -> bool:
    return any(likeness_of(found[0]) for found in PROTECTED.finditer(text))


def _count_of(condition: re.Match[str] | None) -> int | None:
    if condition is None or not (condition["set"] or condition["left"]):
        return None
    if condition["set"]:
        return _count_between(*[_bound(condition["set"][1:-1].split(",")[0], 0)] * 2)
    low = _bound(condition["low"], 0) + (condition["left"] == "]")
    high = _bound(condition["high"] or condition["low"], float("inf"))
    return _count_between(low, high - (condition["right"] == "["))


def _bound(written: str, unbounded: float) -> float:
    return float(unbounded if "*" in written else written)
