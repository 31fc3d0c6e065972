"""Markdown: find where in the source each block's words are, and leave the rest as it is."""

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise

from markdown_it.token import Token
from markdown_it.utils import EnvType

from attendant.models.notices import Notices
from attendant.service.documents.document import DamagedError, Document, Item, finished
from attendant.service.documents.html import Flow
from attendant.service.documents.markdown_inline import PARSER, Inline
from attendant.service.translation.segments import Span

_LINE = re.compile(r"[^\r\n]*+(?:\r\n|\r|\n|\Z)")
_FRONT_MATTER = re.compile(
    r"(---|\+\+\+)[ \t]*+[\r\n]++(?=[\w\"' .-]++[:=]|#).*?[\r\n](?:\1|\.\.\.)[ \t]*+(?![^\r\n])",
    re.S,
)
_ADMONITION = re.compile(r'(?:!!!|\?\?\?\+?) [\w -]++(?:"(?P<title>.+)")?')
_INDENTING = ("!!!", "???", "[^")
"""What is indented below an admonition or a footnote is its text, and no code."""
MOST_INDENTS = 8
_NEW_BLOCK = re.compile(r"\A(?:\d{1,9}(?=[.)](?:\s|\Z))|(?=[-+#]+(?:\s|\Z)|>))")
"""`1. Mai` would begin a list."""


def read_markdown(text: str, target: str) -> Document:
    masked, env = _masked(text), dict[str, object]()
    reader = _Reader(text, masked, target, env)
    reader.read(re.sub(r"\r\n?", "\n", masked))
    return Document([*reader.items, text[reader.done :]], reader.notices)


def _masked(text: str) -> str:
    """Of the same length, without what the parser would misread, or change in a block's content."""
    if front := _FRONT_MATTER.match(text):
        text = re.sub(r"[^\r\n]", " ", front[0]) + text[front.end() :]
    text = re.sub(r"(\[\^[^\]\s]{1,80}\]):", r"\1;", text)
    return text.replace("\\|", "\\!").replace("\ufeff", " ", text.startswith("\ufeff"))


class _Reader:
    def __init__(self, text: str, masked: str, target: str, env: EnvType) -> None:
        self._text, self._masked, self._inline = text, masked, Inline(target, env)
        self._starts = [0, *accumulate(map(len, _LINE.findall(text)))]
        self._html, self._env = Flow(target), env
        self.items: list[Item] = []
        self.notices = Notices()
        self.done = 0

    def read(self, blocks: str, line: int = 0, depth: int = 0) -> None:
        """`line` is where in the source these begin."""
        indents = False
        for token in PARSER.block.parse(blocks, PARSER, self._env, []) or ():
            if not token.map or not token.content.strip():
                continue
            if token.type == "code_block" and indents and depth < MOST_INDENTS:
                self.read(token.content, line + token.map[0], depth + 1)
            elif token.type in ("inline", "html_block"):
                self._add(token, line + token.map[0], line + token.map[1])
            indents = token.type == "inline" and token.content.startswith(_INDENTING)

    def _add(self, token: Token, first: int, last: int) -> None:
        if token.type == "inline" and self._html.keeps:
            return
        spans = list(self._locate(token.content, first))
        start, stop = spans[0][0], spans[-1][1]
        try:
            if token.type == "inline":
                items = self._paragraph(spans)
            elif any(self._text[a:b].strip() for (_, a), (b, _) in pairwise(spans)):
                raise DamagedError("HTML", "it runs over lines of a quotation")
            else:
                self._html.feed(self._text[start:stop])
                items = self._html.take()
        except DamagedError:
            self._html.take()
            self.notices.add("not_translated", f"lines {first + 1} to {last} are left as they are")
            return
        self.items += self._text[self.done : start], *items
        self.done = stop

    def _locate(self, content: str, first: int) -> Iterator[Span]:
        """The parser gives a block's lines without their margins."""
        for number, line in enumerate(content.rstrip().split("\n"), first):
            start = self._masked.index(line.strip(), max(self._starts[number], self.done))
            yield start, start + len(line.strip())

    def _paragraph(self, spans: list[Span]) -> list[Item]:
        text, (start, stop), body = self._text, spans[0], spans[1:]
        if not (head := _ADMONITION.fullmatch(text, start, stop)):
            return [self._words(spans)]
        items: list[Item] = [head[0]]
        if head["title"]:
            items = [text[start : head.start("title")], self._words([head.span("title")]), '"']
        return [*items, text[stop : body[0][0]], self._words(body)] if body else items

    def _words(self, spans: list[Span]) -> Item:
        text, source = self._text, self._text[spans[0][0] : spans[-1][1]]
        gaps = [text[stop:start] for (_, stop), (start, _) in pairwise(spans)]
        item = self._inline.read("\n".join(text[slice(*span)] for span in spans), iter(gaps))
        if _NEW_BLOCK.match(source):
            return item
        return finished(item, lambda new: _NEW_BLOCK.sub(r"\g<0>\\", new), source)
