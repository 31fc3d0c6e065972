"""Move a sentence's words into the branches of its plurals and selects.

`{g, select, male {He} other {They}} left.` becomes `{g, select, male {He left.} other {They
left.}}`, which means the same, and lets each verb agree with its subject in a translation.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from attendant.service.tasks.documents.icu import Argument, Branch, Node, Pound, Verbatim, merged
from attendant.service.tasks.translation.segments import Span, sentences, trimmed

_STRETCH = re.compile(r"<([\w-]{1,40})[^<>]{0,500}>.{0,1000}?</\1>", re.S)
_ENDS = re.compile(r"[.!?…。！？\t\r\n]")
_WRAPPING = re.compile(r"(?<![.!?:\s])[ \t]*+\r?\n[ \t]*+(?=\S)")
_CHOICE_SYNTAX = re.compile(r"[#<≤|']")


def with_whole_sentences(nodes: Sequence[Node], most: int) -> list[Node]:
    """No sentence becomes more than `most`. An argument that does not fit stays where it is."""
    if most < 2 or not any(isinstance(node, Argument) for node in nodes):
        return list(nodes)
    units = [unit for node in nodes for unit in (node if isinstance(node, str) else [node])]
    result: list[Node] = []
    done = 0
    for start, stop in _sentence_spans(units):
        result += *units[done:start], *_expanded(merged(units[start:stop]), most)
        done = stop
    return merged([*result, *units[done:]])


def _sentence_spans(units: Sequence[Node]) -> Iterator[Span]:
    """`units` are single characters and arguments. No pair of tags is cut apart."""
    view = "".join(unit if isinstance(unit, str) else "#" for unit in units)
    view = _STRETCH.sub(lambda found: _ENDS.sub(",", found[0]), view).replace("\\n", "\n\n")
    view = _WRAPPING.sub(lambda found: " " * len(found[0]), view)
    return (trimmed(view, span) for span in sentences(view, "en") if view[slice(*span)].strip())


def _expanded(sentence: Sequence[Node], most: int) -> Sequence[Node]:
    """Selects go outermost and offsets innermost, as `#` only works directly in its plural."""
    arguments = [node for node in sentence if isinstance(node, Argument)]
    if not arguments:
        return sentence
    outer = min(arguments, key=lambda each: (each.type != "select", each.offset != 0))
    alike = [each for each in arguments if _key(each) == _key(outer)]
    choices = {branch.selector: branch for each in alike[::-1] for branch in each.branches}
    selectors = list(dict.fromkeys(branch.selector for each in alike for branch in each.branches))
    if len(selectors) > most or not _can_hold(outer, [n for n in sentence if n not in alike]):
        return sentence
    if outer.type != "choice" and alike[1:]:
        selectors.sort(key=lambda each: (not each.startswith("="), each == "other"))
    branches = []
    for selector in selectors:
        nodes = merged(
            [
                inner
                for node in sentence
                for inner in (_chosen(node, choices[selector]) if node in alike else [node])
            ]
        )
        nodes = with_whole_sentences(nodes, most // max(len(selectors), 2))
        branches.append(replace(choices[selector], nodes=nodes))
    return [replace(outer, branches=branches, is_sentence=True)]


def _key(argument: Argument) -> object:
    """Arguments with the same one always choose together, as in `# file(s) was/were`."""
    limits = [branch.selector for branch in argument.branches if argument.type == "choice"]
    return argument.name, argument.type, argument.offset, limits


def _chosen(argument: Node, choice: Branch) -> Sequence[Node]:
    assert isinstance(argument, Argument)
    given = {branch.selector: branch.nodes for branch in argument.branches}
    keys = (choice.selector, choice.category, "other")
    return next((given[key] for key in keys if key in given), [])


def _can_hold(argument: Argument, rest: Sequence[Node]) -> bool:
    """Whether the rest of its sentence would mean the same inside it."""
    for node in rest:
        if isinstance(node, Pound) and node.offset:
            return False
        if isinstance(node, Verbatim) and node.written.startswith("'#") and not argument.is_plural:
            return False
        if argument.type == "choice" and _has_choice_syntax(node):
            return False
    return True


def _has_choice_syntax(node: Node) -> bool:
    """Java looks for a choice's signs even inside the braces of its branches."""
    if isinstance(node, Argument | Pound):
        return True
    text = node.written if isinstance(node, Verbatim) else node.replace("'", "")
    return _CHOICE_SYNTAX.search(text) is not None
