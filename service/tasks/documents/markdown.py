"""Markdown: find where in the source each block's words are, and leave the rest as it is."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, pairwise

from markdown_it.token import Token
from markdown_it.utils import EnvType

from attendant.core.warnings import ResultWarning
from attendant.service.tasks.documents.anchors import Anchors
from attendant.service.tasks.documents.document import (
    Document,
    Item,
    MalformedDocumentError,
    finished,
    joined,
)
from attendant.service.tasks.documents.elements import HTML, JSX, Dialect
from attendant.service.tasks.documents.front_matter import FRONT_MATTER, read_front_matter
from attendant.service.tasks.documents.html import Flow
from attendant.service.tasks.documents.markdown_blocks import FENCING, INDENTING
from attendant.service.tasks.documents.markdown_inline import MOST_NESTING, PARSERS, Inline
from attendant.service.tasks.documents.untranslated import left, phrases_in_code, sentences_in_code
from attendant.service.tasks.translation.segments import Span

MOST_INDENTS = 8
"""Of footnotes inside footnotes."""

_LINE = re.compile(r"[^\r\n]*+(?:\r\n|\r|\n|\Z)")
_DEFINITION = re.compile(r"(?<![^\r\n])([ \t>]*+)[:~](?=[ \t]++\S)")
"""In a definition list. To the parser it is shown as a bullet, which nests in the same way."""
_NEW_BLOCK = re.compile(r"\A(?:\d{1,9}(?=[.)](?:\s|\Z))|(?=[-+#:~]+(?:\s|\Z)|>))")
"""`1. Mai` would begin a list."""
_COMPONENT = re.compile(
    r"^[ \t]*+(?:\{/\*|<(?!(?:Br|Center|Details|Div|Img|Summary|Table)\b)"
    r"(?:/[A-Z][a-z][\w.]*+>|[A-Z][a-z][\w.]*+(?:\s[^<>]*?)?(?:/>|=\{)))",
    re.M,
)
_FENCE = re.compile(r'\s*+"\s*+(?:`{3,}|~{3,}) ?([\w+#-]++)')


def read_markdown(text: str, target: str) -> Document:
    """One with imports or components is MDX, as Docusaurus takes a `.md` file to be."""
    reader = _Reader(text, target, HTML)
    if any(map(_is_mdx, reader.tokens)):
        with suppress(MalformedDocumentError):
            return read_mdx(text, target)
    return reader.document()


def read_mdx(text: str, target: str) -> Document:
    return _Reader(text, target, JSX).document()


def _is_mdx(token: Token) -> bool:
    is_words = token.type in ("inline", "html_block") and not token.content.startswith("<pre")
    return token.type == "statements" or (is_words and bool(_COMPONENT.search(token.content)))


def _masked(text: str, start: int) -> str:
    """Of the same length, without what the parser would misread, or change in a block's content.

    The Markdown begins at `start`.
    """
    text = re.sub(r"[^\r\n]", " ", text[:start]) + text[start:]
    text = _DEFINITION.sub(r"\1-", re.sub(r"(\[\^[^\]\s]{1,80}\]):", r"\1;", text))
    return text.replace("\\|", "\\!").replace("\ufeff", " ", text.startswith("\ufeff"))


class _Reader:
    def __init__(self, text: str, target: str, dialect: Dialect) -> None:
        self._text, self._target, self._parser = text, target, PARSERS[dialect]
        self._front = FRONT_MATTER.match(text)
        self._done = self._front.end() if self._front else 0
        self._masked = _masked(text, self._done)
        self._starts = [0, *accumulate(map(len, _LINE.findall(text)))]
        self._env: EnvType = {}
        self._inline, self._html = Inline(target, self._env, dialect), Flow(target, dialect)
        self._anchors = Anchors(text)
        self._items: list[Item] = []
        self._warnings: list[ResultWarning] = []
        self.tokens = self._parse(re.sub(r"\r\n?", "\n", self._masked))

    def document(self) -> Document:
        front = read_front_matter(self._front, self._target) if self._front else Document([])
        self._read(self.tokens)
        titles = (link["title"] for link in self._env.get("references", {}).values())
        self._warnings += (
            left("a link definition's title", each) for each in titles if " " in each
        )
        return Document(
            [*front.items, *self._items, self._text[self._done :]],
            [*front.warnings, *self._warnings, *self._inline.warnings, *self._html.warnings],
        )

    def _parse(self, blocks: str) -> list[Token]:
        return self._parser.block.parse(blocks, self._parser, self._env, []) or []

    def _read(self, tokens: list[Token], line: int = 0, depth: int = 0) -> None:
        """`line` is where in the source these begin."""
        in_footnote = in_heading = False
        for token in tokens:
            if not token.map:
                continue
            first, last = (line + each for each in token.map)
            in_heading = token.type == "heading_open" or (in_heading and token.type == "inline")
            if token.nesting > 0 and token.level >= MOST_NESTING - 1:
                self._leave(first, last)
            if not token.content.strip():
                continue
            if token.type == "code_block" and in_footnote and depth < MOST_INDENTS:
                self._read(self._parse(token.content), first, depth + 1)
            elif token.type in ("inline", "html_block", "jsx_block", "directive"):
                self._add(token, first, last, in_heading)
            elif not self._html.keeps:
                self._warnings += _prose_in(token)
            in_footnote = token.type == "inline" and token.content.startswith("[^")

    def _add(self, token: Token, first: int, last: int, is_heading: bool) -> None:
        is_markup = token.type in ("html_block", "jsx_block")
        if not is_markup and self._html.keeps:
            self._html.skip(token.content)
            return
        spans = list(self._locate(token.content, first))
        start, stop = spans[0][0], spans[-1][1]
        try:
            if token.type == "inline":
                items = self._paragraph(spans, last)
                if is_heading:
                    items = [self._anchors.kept(joined(items), self._text[start:stop])]
            elif token.type == "directive":
                items = self._directive(start, stop)
            elif any(self._text[a:b].strip() for (_, a), (b, _) in pairwise(spans)):
                raise MalformedDocumentError("HTML", "it runs over lines of a quotation")
            else:
                items = self._markup(token, self._text[start:stop])
        except MalformedDocumentError:
            self._html.take()
            self._leave(first, last)
            return
        self._items += self._text[self._done : start], *items
        self._done = stop

    def _leave(self, first: int, last: int) -> None:
        message = f"lines {first + 1} to {last} are left as they are"
        self._warnings.append(ResultWarning("not_translated", message))

    def _locate(self, content: str, first: int) -> Iterator[Span]:
        """The parser gives a block's lines without their margins."""
        for number, line in enumerate(content.rstrip().split("\n"), first):
            start = self._masked.index(line.strip(), max(self._starts[number], self._done))
            yield start, start + len(line.strip())

    def _markup(self, token: Token, source: str) -> list[Item]:
        if token.type == "jsx_block":
            self._html.feed_jsx(source)
        else:
            self._html.feed(source)
        return self._html.take()

    def _paragraph(self, spans: list[Span], next_line: int) -> list[Item]:
        """Above a definition, each line is a term, unless it goes on with the definition before."""
        text, terms = self._text, len(spans)
        if len(spans) > 1 and _DEFINITION.match(text, self._starts[next_line]):
            terms = (
                len(spans) - 1 if _DEFINITION.match(text, self._starts[next_line - terms]) else 1
            )
        items = [self._words(spans[:terms])]
        for (_, stop), span in pairwise(spans[terms - 1 :]):
            items += text[stop : span[0]], self._words([span])
        return items

    def _directive(self, start: int, stop: int) -> list[Item]:
        """Its title is translated, unless it names the language of the code below it."""
        text = self._text
        head = INDENTING.fullmatch(text, start, stop) or FENCING.fullmatch(text, start, stop)
        if not head or not head.lastgroup or not head[head.lastgroup]:
            return [text[start:stop]]
        first, last = head.span(head.lastgroup)
        if (fence := _FENCE.match(text, last)) and fence[1].lower() == text[first:last].lower():
            return [text[start:stop]]
        return [text[start:first], self._words([(first, last)]), text[last:stop]]

    def _words(self, spans: list[Span]) -> Item:
        text, source = self._text, self._text[spans[0][0] : spans[-1][1]]
        gaps = [text[stop:start] for (_, stop), (start, _) in pairwise(spans)]
        item = self._inline.read("\n".join(text[slice(*span)] for span in spans), iter(gaps))
        if _NEW_BLOCK.match(source):
            return item
        return finished(item, lambda new: _NEW_BLOCK.sub(r"\g<0>\\", new), source)


def _prose_in(code: Token) -> list[ResultWarning]:
    """Text may be indented by mistake, and MyST puts the text of a note in a fence."""
    if code.type == "statements":
        return phrases_in_code("an export", code.content)
    if code.type == "code_block":
        return sentences_in_code("an indented block", code.content)
    if code.info.startswith(("{", "mdx-code-block")) and "code}" not in code.info:
        return sentences_in_code("a fenced directive", code.content)
    return []
