"""BBCode and HTML tags in a text that is not parsed as markup.

A pair of tags becomes a stretch, so its words are translated and the tags go back around them.
"""

from collections.abc import Iterator
from dataclasses import replace

import regex

from attendant.service.tasks.translation.marks import Found, Mark
from attendant.service.tasks.translation.placeholders import likeness_of
from attendant.service.tasks.translation.tags import RESERVED, Kind

MOST_DEPTH = 32

_IN = rf"\n{RESERVED}"
_INDEX = rf"<(?:sup|sub)>[^<{_IN}]{{1,12}}</(?:sup|sub)>|\[su[pb]\][^\[{_IN}]{{1,12}}\[/su[pb]\]"
_TAG = regex.compile(
    rf"(?P<skipped>`[^`{_IN}]{{1,500}}`)"
    # `m<sup>3</sup>` and `H<sub>2</sub>O` are one word. After a longer word it is a footnote.
    rf"|(?P<formula>\b(?:[^\W_]{{1,3}}(?:{_INDEX}))++[A-Z]{{0,3}}+)"
    rf"|(?P<footnote>(?<=\S)(?:{_INDEX}))"
    # Android's tag for what is not to be translated.
    rf"|<xliff:g(?: [^<>{_IN}]{{0,200}})?>(?P<placeholder>[^<{_IN}]{{1,200}})</xliff:g>"
    rf"|(?P<code><(?P<element>code|kbd|tt|pre)>[^<{RESERVED}]{{0,500}}</(?P=element)>"
    rf"|\[(?P<element>code|kbd|noparse|img|url|email|youtube|video)\](?:[^\[{RESERVED}]"
    rf"|\[(?!/?(?P=element)\b)){{0,2000}}+\[/(?P=element)\]"
    rf"|\[(?P<element>code|img)[= ][^\[\]{_IN}]{{1,200}}\](?:[^\[{RESERVED}]"
    rf"|\[(?!/?(?P=element)\b)){{0,2000}}+\[/(?P=element)\])"
    rf"|\[(?P<end>/?)(?P<name>[a-z]\w{{0,20}}+|\*)(?P<value>(?: \w++)?=[^\[\]{_IN}]{{1,500}})?\]"
    rf"|<(?P<end>/?)(?P<name>[a-z0-9][\w:-]{{0,40}}+)(?: [^<>={_IN}]{{1,40}}=[^<>{_IN}]{{1,500}})?"
    r" ?/?>"
    rf"|(?P<outer>[{Kind.OPEN}{Kind.CLOSE}])",
    regex.I,
)
_BREAKS = frozenset(("br", "hr", "*"))
_BLOCKS = regex.compile(r"p|div|[uo]l|li|list|quote|center|table|t[rdh]|h[1-6]")


def inline_tags(text: str) -> Iterator[Found]:
    """A bracket that is not closed, such as `[sic]`, is prose."""
    if "</" not in text and "[/" not in text and "<br" not in text and "[br" not in text:
        return
    tags = [found for found in _TAG.finditer(text) if not found["skipped"]]
    kinds = dict(_pairs(tags))
    for index, found in enumerate(tags):
        name, mark = (found["name"] or "").lower(), Mark(Kind.ATOM, found[0])
        if found["formula"]:
            mark = replace(mark, likeness=_spelling(found[0]))
        elif found["placeholder"]:
            mark = replace(mark, likeness=likeness_of(found["placeholder"]))
        elif found["footnote"]:
            mark = replace(mark, kind=Kind.VOID)
        elif name in _BREAKS or (index in kinds and _BLOCKS.fullmatch(name)):
            mark = replace(mark, kind=Kind.WALL)
        elif index in kinds:
            mark = replace(mark, kind=kinds[index])
        elif found[0][0] == "[" and (found["end"] or found["value"]):
            mark = replace(mark, kind=Kind.VOID, likeness=" ")
        elif not found["code"]:
            continue
        yield found.span(), [mark]


def _spelling(formula: str) -> str:
    """`m3` for `m<sup>3</sup>`, if every model can read and copy that."""
    bare = regex.sub(r"[<\[]/?su[pb][>\]]", "", formula, flags=regex.I)
    return bare if regex.fullmatch(r"[A-Za-z][A-Za-z0-9]*", bare) else ""


def _pairs(tags: list[regex.Match[str]]) -> Iterator[tuple[int, Kind]]:
    """Which tags open and close a stretch. None crosses another, or one of the document's own."""
    opened: list[tuple[str, int]] = []
    for index, found in enumerate(tags):
        name = found[0][0] + (found["name"] or "").lower()
        if found["outer"]:
            opened.clear()
        elif not found["name"] or found[0].endswith("/>"):
            continue
        elif not found["end"]:
            opened = [*opened[1 - MOST_DEPTH :], (name, index)]
        elif any(name == each for each, _ in opened):
            while (opening := opened.pop())[0] != name:
                pass
            if not _are_mentioned(tags[opening[1]], found):
                yield from ((opening[1], Kind.OPEN), (index, Kind.CLOSE))


def _are_mentioned(opening: regex.Match[str], closing: regex.Match[str]) -> bool:
    """As in `Put it between <b> and </b>`."""
    between = opening.string[opening.end() : min(closing.start(), opening.end() + 8)]
    return opening[0][0] == "<" and bool(regex.fullmatch(r",? (?:\w{1,4} )?", between))
