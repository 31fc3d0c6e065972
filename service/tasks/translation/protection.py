"""The protect stage: find everything in a text that has to be kept from the model.

That is layout (`layout.py`), inline tags, variables and URLs (`patterns.py`), glossary terms, and
characters that the model's vocabulary lacks.
"""

import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import regex

from attendant.service.tasks.translation.facts import localized_prices
from attendant.service.tasks.translation.layout import find_layout
from attendant.service.tasks.translation.patterns import (
    NUMBER,
    find_icu_syntax,
    find_patterns,
    likeness_of,
)
from attendant.service.tasks.translation.prompts import PairModel
from attendant.service.tasks.translation.sentences import UNSPACED
from attendant.service.tasks.translation.spans import (
    MARKER,
    RESERVED,
    SOFT_HYPHEN,
    ProtectedSpan,
    ProtectedText,
    Replacement,
    SpanKind,
)

_UNSEEN = f"{SpanKind.OPEN}{SpanKind.CLOSE}{SpanKind.VOID}{SpanKind.LINE_BREAK}{SpanKind.SPACE}"
_SEEN = str.maketrans(
    f"{SpanKind.LINE_BREAK}{SpanKind.SPACE}",
    "  ",
    f"{SpanKind.OPEN}{SpanKind.CLOSE}{SpanKind.VOID}",
)
_TOKEN = regex.compile(rf"[\w--[{UNSPACED}]]++|[^\s{_UNSEEN}]|[\t\n\r]", regex.V1)

MOST_DEPTH = 32
"""How deep inline tags may nest. Outer ones beyond this are left unpaired."""

_IN = rf"\n{RESERVED}"
_INDEX = rf"<(?:sup|sub)>[^<{_IN}]{{1,12}}</(?:sup|sub)>|\[su[pb]\][^\[{_IN}]{{1,12}}\[/su[pb]\]"
_TAG = regex.compile(
    rf"(?P<skipped>`[^`{_IN}]{{1,500}}`)"
    # `m<sup>3</sup>` and `H<sub>2</sub>O` are one word. After a longer word it is a footnote.
    rf"|(?P<formula>\b(?:[^\W_]{{1,3}}(?:{_INDEX}))++[A-Z]{{0,3}}+)"
    rf"|(?P<footnote>(?<=\S)(?:{_INDEX}))"
    # Android's tag for what is not to be translated.
    rf"|<xliff:g(?: [^<>{_IN}]{{0,200}})?>(?P<variable>[^<{_IN}]{{1,200}})</xliff:g>"
    rf"|(?P<code><(?P<element>code|kbd|tt|pre)>[^<{RESERVED}]{{0,500}}</(?P=element)>"
    rf"|\[(?P<element>code|kbd|noparse|img|url|email|youtube|video)\](?:[^\[{RESERVED}]"
    rf"|\[(?!/?(?P=element)\b)){{0,2000}}+\[/(?P=element)\]"
    rf"|\[(?P<element>code|img)[= ][^\[\]{_IN}]{{1,200}}\](?:[^\[{RESERVED}]"
    rf"|\[(?!/?(?P=element)\b)){{0,2000}}+\[/(?P=element)\])"
    rf"|\[(?P<end>/?)(?P<name>[a-z]\w{{0,20}}+|\*)(?P<value>(?: \w++)?=[^\[\]{_IN}]{{1,500}})?\]"
    rf"|<(?P<end>/?)(?P<name>[a-z0-9][\w:-]{{0,40}}+)(?: [^<>={_IN}]{{1,40}}=[^<>{_IN}]{{1,500}})?"
    r" ?/?>"
    rf"|(?P<outer>[{SpanKind.OPEN}{SpanKind.CLOSE}])",
    regex.I,
)
_BREAKS = frozenset(("br", "hr", "*"))
_BLOCKS = regex.compile(r"p|div|[uo]l|li|list|quote|center|table|t[rdh]|h[1-6]")

_LETTER, _SIGN = "\ufde0", "\ufde1"
_GRAPHEME = regex.compile(rf"[{RESERVED}]|\X")
_READ = rf"[[\p{{L}}\p{{M}}\p{{N}}{SOFT_HYPHEN}]--[{UNSPACED}]]"
_PART = rf"(?:{_READ}|{_LETTER})++"
_WORD = regex.compile(
    rf"(?:{_SIGN}++(?:\d++[.,])*(?=\d))?{_PART}(?:{_SIGN}++{_PART})*+|(?P<signs>{_SIGN}++)",
    regex.V1,
)
_BETWEEN = regex.compile(rf"[ ,'’{_SIGN}-]{{1,3}}")
_NUMBER_BEFORE = regex.compile(r"(?r)\d\s?")
_UNIT = regex.compile(r"°?[A-Za-z]\w*\Z")
_WITHOUT_STROKES = str.maketrans(
    dict(zip("ŁłØøĐđðÐıĦħ", "LlOoDddDiHh", strict=True))
    | {"Æ": "Ae", "æ": "ae", "Œ": "Oe", "œ": "oe", "Þ": "Th", "þ": "th", "ß": "ss"}
)


class Glossary:
    """Terms with fixed translations.

    The longest term wins. One in lower case matches in any case, and any other only as it is spelt.
    """

    def __init__(self, terms: Mapping[str, str]) -> None:
        self._terms = {
            tuple(_TOKEN.findall(_plain(term))): wanted for term, wanted in terms.items()
        }
        sizes: dict[str, set[int]] = {}
        for tokens in filter(None, self._terms):
            sizes.setdefault(tokens[0].lower(), set()).add(len(tokens))
        self._sizes = {first: sorted(each, reverse=True) for first, each in sizes.items()}

    def find(self, source: ProtectedText, reads: Callable[[str], bool]) -> Iterator[Replacement]:
        """Protect each term. `reads` says whether the model knows a character."""
        if not self._sizes:
            return
        ranges = [token.span() for token in _TOKEN.finditer(source.text)]
        tokens = [_plain(source.text[start:stop]) or "\n" for start, stop in ranges]
        index = 0
        while index < len(tokens):
            size, wanted = self._longest(tokens, index)
            if wanted is not None:
                span = (ranges[index][0], ranges[index + size - 1][1])
                own = " ".join(source.text[slice(*span)].translate(_SEEN).split())
                hint, original = (_if_legible(words, reads) for words in (wanted, own))
                term = ProtectedSpan(
                    SpanKind.PLACEHOLDER, wanted, hint, is_term=True, original=hint and original
                )
                yield span, source[span].around(term)
            index += size

    def _longest(self, tokens: list[str], index: int) -> tuple[int, str | None]:
        for size in self._sizes.get(tokens[index].lower(), ()):
            spelt = tuple(tokens[index : index + size])
            for key in (spelt, tuple(map(str.lower, spelt))):
                if key in self._terms:
                    return len(key), self._terms[key]
        return 1, None


def protect(
    source: ProtectedText, glossary: Glossary, model: PairModel, *, has_layout: bool
) -> ProtectedText:
    """Run each finder in turn. What one has protected is hidden from those after it."""
    reads = model.reads
    source = source.replace(
        (span, [ProtectedSpan(kind, source[span].written(), hint)])
        for span, kind, hint in find_icu_syntax(source.text)
    )
    if has_layout:
        source = source.replace(find_layout(source.text))
    source = source.replace(find_inline_tags(source.text))
    source = _with_counts(source.replace(find_patterns(source.text)))
    source = source.replace(glossary.find(source, reads))
    source = source.replace(find_unreadable(source.text, reads))
    return localized_prices(source, *model.conventions) if model.checks and source.spans else source


def _with_counts(source: ProtectedText) -> ProtectedText:
    """Hint each count with the number of its plural branch, so that it gets the right form."""
    spans, count = [], NUMBER
    for protected in source.spans:
        count = (protected.kind == SpanKind.BOUNDARY and protected.hint) or count
        is_count = protected.kind == SpanKind.PLACEHOLDER and protected.hint == NUMBER
        spans.append(replace(protected, hint=count) if is_count else protected)
    return ProtectedText(source.text, spans)


def _if_legible(words: str, reads: Callable[[str], bool]) -> str:
    return words if words.isprintable() and all(map(reads, words.replace(" ", ""))) else ""


def _plain(text: str) -> str:
    return " ".join(text.split()).replace("’", "'")


def find_inline_tags(text: str) -> Iterator[Replacement]:
    """Protect the BBCode and HTML tags of a text that is not parsed as markup.

    The words between a pair of tags are still translated. A lone bracket, such as `[sic]`, is
    prose.
    """
    if "</" not in text and "[/" not in text and "<br" not in text and "[br" not in text:
        return
    tags = [found for found in _TAG.finditer(text) if not found["skipped"]]
    kinds = dict(_tag_pairs(tags))
    for index, found in enumerate(tags):
        name, protected = (
            (found["name"] or "").lower(),
            ProtectedSpan(SpanKind.PLACEHOLDER, found[0]),
        )
        if found["formula"]:
            protected = replace(protected, hint=_formula_hint(found[0]))
        elif found["variable"]:
            protected = replace(protected, hint=likeness_of(found["variable"]))
        elif found["footnote"]:
            protected = replace(protected, kind=SpanKind.VOID)
        elif name in _BREAKS or (index in kinds and _BLOCKS.fullmatch(name)):
            protected = replace(protected, kind=SpanKind.BOUNDARY)
        elif index in kinds:
            protected = replace(protected, kind=kinds[index])
        elif found[0][0] == "[" and (found["end"] or found["value"]):
            protected = replace(protected, kind=SpanKind.VOID, hint=" ")
        elif not found["code"]:
            continue
        yield found.span(), [protected]


def _formula_hint(formula: str) -> str:
    """`m3` for `m<sup>3</sup>`, if every model can read and copy that."""
    bare = regex.sub(r"[<\[]/?su[pb][>\]]", "", formula, flags=regex.I)
    return bare if regex.fullmatch(r"[A-Za-z][A-Za-z0-9]*", bare) else ""


def _tag_pairs(tags: list[regex.Match[str]]) -> Iterator[tuple[int, SpanKind]]:
    """The indices of the tags that form pairs. No pair crosses another, or a document's own."""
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
                yield from ((opening[1], SpanKind.OPEN), (index, SpanKind.CLOSE))


def _are_mentioned(opening: regex.Match[str], closing: regex.Match[str]) -> bool:
    """Whether two tags are only talked about, as in `Put it between <b> and </b>`."""
    between = opening.string[opening.end() : min(closing.start(), opening.end() + 8)]
    return opening[0][0] == "<" and bool(regex.fullmatch(r",? (?:\w{1,4} )?", between))


def find_unreadable(text: str, reads: Callable[[str], bool]) -> Iterator[Replacement]:
    """Protect words with characters that the model lacks, and phrases in another script."""
    lacking = {
        grapheme: (_LETTER if grapheme[0].isalnum() else _SIGN) * len(grapheme)
        for grapheme in set(text if text.isascii() else _GRAPHEME.findall(text))
        if grapheme.strip().strip(SOFT_HYPHEN)
        and not MARKER.search(grapheme)
        and not _is_read(grapheme, reads)
    }
    if not lacking:
        return
    flagged = _GRAPHEME.sub(lambda found: lacking.get(found[0], found[0]), text)
    phrase: tuple[int, int] | None = None
    for found in _WORD.finditer(flagged):
        if _LETTER not in found[0] and _SIGN not in found[0]:
            continue
        start, stop = found.span()
        hint = _readable_spelling(text[start:stop], reads) if not found["signs"] else " "
        spelt = unicodedata.normalize("NFKC", text[start:stop])
        if found["signs"] and _NUMBER_BEFORE.match(text, 0, start) and _UNIT.match(spelt):
            hint = spelt  # A unit, such as `㎡`.
        if phrase and not hint and _BETWEEN.fullmatch(flagged, phrase[1], start):
            phrase = (phrase[0], stop)
            continue
        if phrase:
            yield phrase, [ProtectedSpan(SpanKind.PLACEHOLDER, text[slice(*phrase)])]
        phrase = None if hint else (start, stop)
        if hint:
            kind = SpanKind.VOID if hint == " " else SpanKind.PLACEHOLDER
            yield (start, stop), [ProtectedSpan(kind, text[start:stop], hint)]
    if phrase:
        yield phrase, [ProtectedSpan(SpanKind.PLACEHOLDER, text[slice(*phrase)])]


def _is_read(grapheme: str, reads: Callable[[str], bool]) -> bool:
    """Whether the model keeps a character. A tokenizer may spell one out, as `m2` for `㎡`."""
    is_spelt_out = unicodedata.category(grapheme[0]) == "So" and not unicodedata.is_normalized(
        "NFKC", grapheme
    )
    return reads(grapheme) and not is_spelt_out


def _readable_spelling(word: str, reads: Callable[[str], bool]) -> str:
    """`Lodz` for `Łódź`. Empty if the word has no such spelling."""
    if not any(map(str.isalpha, word)):
        return NUMBER
    parts = unicodedata.normalize("NFD", word.translate(_WITHOUT_STROKES))
    bare = "".join(part for part in parts if not unicodedata.combining(part))
    return bare if bare.isalpha() and all(map(reads, bare)) else ""
