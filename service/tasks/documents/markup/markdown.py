"""Markdown and MDX: find the text of each block in the source, and keep the rest as skeleton."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from html import escape
from itertools import accumulate, pairwise
from urllib.parse import unquote

from markdown_it.token import Token
from markdown_it.utils import EnvType

from attendant.core.warnings import ResultWarning
from attendant.service.tasks.documents.document import (
    Document,
    Item,
    MalformedDocumentError,
    concat,
    postprocess,
)
from attendant.service.tasks.documents.markup.elements import HTML, JSX, MarkupLanguage
from attendant.service.tasks.documents.markup.front_matter import FRONT_MATTER, read_front_matter
from attendant.service.tasks.documents.markup.html import MarkupReader
from attendant.service.tasks.documents.markup.markdown_parser import (
    ADMONITION,
    DIRECTIVE,
    MAX_NESTING,
    PARSERS,
    InlineReader,
)
from attendant.service.tasks.documents.untranslated import (
    not_translated,
    warn_of_phrase,
    warn_of_sentence,
)
from attendant.service.tasks.translation.sentences import Span

_ANCHOR_LINK = re.compile(r"""(?:\]\(<?|\]:[ \t]*+|href=["'])#([^\s()<>"']{1,200})""")
_NOT_WORDS = re.compile(r"\]\([^()]*+\)|<[^<>]*+>|[\W_]")

MAX_INDENTS = 8
"""How deeply the indented paragraphs of footnotes may nest."""

_LINE = re.compile(r"[^\r\n]*+(?:\r\n|\r|\n|\Z)")
_DEFINITION = re.compile(r"(?<![^\r\n])([ \t>]*+)[:~](?=[ \t]++\S)")
"""The marker of a definition. The parser is shown a bullet, which nests in the same way."""
_NEW_BLOCK = re.compile(r"\A(?:\d{1,9}(?=[.)](?:\s|\Z))|(?=[-+#:~]+(?:\s|\Z)|>))")
"""Where a translation needs a backslash so as not to start a block, as `1. Mai` would."""
_COMPONENT = re.compile(
    r"^[ \t]*+(?:\{/\*|<(?!(?:Br|Center|Details|Div|Img|Summary|Table)\b)"
    r"(?:/[A-Z][a-z][\w.]*+>|[A-Z][a-z][\w.]*+(?:\s[^<>]*?)?(?:/>|=\{)))",
    re.M,
)
_FENCE = re.compile(r'\s*+"\s*+(?:`{3,}|~{3,}) ?([\w+#-]++)')


def read_markdown(text: str, target: str) -> Document:
    """Read Markdown, or MDX if it has imports or components, as Docusaurus does with `.md`."""
    reader = _BlockReader(text, target, HTML)
    if any(map(_is_mdx, reader.tokens)):
        with suppress(MalformedDocumentError):
            return read_mdx(text, target)
    return reader.document()


def read_mdx(text: str, target: str) -> Document:
    return _BlockReader(text, target, JSX).document()


def _is_mdx(token: Token) -> bool:
    is_words = token.type in ("inline", "html_block") and not token.content.startswith("<pre")
    return token.type == "statements" or (is_words and bool(_COMPONENT.search(token.content)))


def _masked(text: str, start: int) -> str:
    """Hide the front matter, up to `start`, and what the parser would misread or unescape.

    The result has the same length, so offsets in it are offsets in the source.
    """
    text = re.sub(r"[^\r\n]", " ", text[:start]) + text[start:]
    text = _DEFINITION.sub(r"\1-", re.sub(r"(\[\^[^\]\s]{1,80}\]):", r"\1;", text))
    return text.replace("\\|", "\\!").replace("\ufeff", " ", text.startswith("\ufeff"))


class _BlockReader:
    """Walks the parser's block tokens, and makes a unit of each block's text in the source."""

    def __init__(self, text: str, target: str, dialect: MarkupLanguage) -> None:
        self._text, self._target, self._parser = text, target, PARSERS[dialect]
        self._front = FRONT_MATTER.match(text)
        self._done = self._front.end() if self._front else 0
        self._masked = _masked(text, self._done)
        self._starts = [0, *accumulate(map(len, _LINE.findall(text)))]
        self._env: EnvType = {}
        self._inline = InlineReader(target, self._env, dialect)
        self._html = MarkupReader(target, dialect)
        self._anchors = _Anchors(text)
        self._items: list[Item] = []
        self._warnings: list[ResultWarning] = []
        self.tokens = self._parse(re.sub(r"\r\n?", "\n", self._masked))

    def document(self) -> Document:
        front = read_front_matter(self._front, self._target) if self._front else Document([])
        self._read(self.tokens)
        titles = (link["title"] for link in self._env.get("references", {}).values())
        self._warnings += (
            not_translated("a link definition's title", each) for each in titles if " " in each
        )
        return Document(
            [*front.items, *self._items, self._text[self._done :]],
            [*front.warnings, *self._warnings, *self._inline.warnings, *self._html.warnings],
        )

    def _parse(self, blocks: str) -> list[Token]:
        return self._parser.block.parse(blocks, self._parser, self._env, []) or []

    def _read(self, tokens: list[Token], line: int = 0, depth: int = 0) -> None:
        """Add the items for these block tokens, whose line numbers count from `line`."""
        in_footnote = in_heading = False
        for token in tokens:
            if not token.map:
                continue
            first, last = (line + each for each in token.map)
            in_heading = token.type == "heading_open" or (in_heading and token.type == "inline")
            if token.nesting > 0 and token.level >= MAX_NESTING - 1:
                self._skip_lines(first, last)
            if not token.content.strip():
                continue
            if token.type == "code_block" and in_footnote and depth < MAX_INDENTS:
                self._read(self._parse(token.content), first, depth + 1)
            elif token.type in ("inline", "html_block", "jsx_block", "directive"):
                self._add(token, first, last, in_heading)
            elif not self._html.keeps:
                self._warnings += _warn_of_prose(token)
            in_footnote = token.type == "inline" and token.content.startswith("[^")

    def _add(self, token: Token, first: int, last: int, is_heading: bool) -> None:
        is_markup = token.type in ("html_block", "jsx_block")
        if not is_markup and self._html.keeps:
            self._html.warn_of_skipped(token.content)
            return
        spans = list(self._locate(token.content, first))
        start, stop = spans[0][0], spans[-1][1]
        try:
            if token.type == "inline":
                items = self._paragraph(spans, last)
                if is_heading:
                    items = [self._anchors.keep_anchor(concat(items), self._text[start:stop])]
            elif token.type == "directive":
                items = self._directive(start, stop)
            elif any(self._text[a:b].strip() for (_, a), (b, _) in pairwise(spans)):
                raise MalformedDocumentError("HTML", "it runs over lines of a quotation")
            else:
                items = self._markup(token, self._text[start:stop])
        except MalformedDocumentError:
            self._html.take()
            self._skip_lines(first, last)
            return
        self._items += self._text[self._done : start], *items
        self._done = stop

    def _skip_lines(self, first: int, last: int) -> None:
        message = f"lines {first + 1} to {last} are left as they are"
        self._warnings.append(ResultWarning("not_translated", message))

    def _locate(self, content: str, first: int) -> Iterator[Span]:
        """Yield the span in the source of each line of a block, without its indent or `>`."""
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
        """Make a paragraph's unit. Above a definition, each line that is a term gets its own."""
        text, terms = self._text, len(spans)
        if len(spans) > 1 and _DEFINITION.match(text, self._starts[next_line]):
            in_definition = _DEFINITION.match(text, self._starts[next_line - terms])
            terms = len(spans) - 1 if in_definition else 1
        items = [self._unit(spans[:terms])]
        for (_, stop), span in pairwise(spans[terms - 1 :]):
            items += text[stop : span[0]], self._unit([span])
        return items

    def _directive(self, start: int, stop: int) -> list[Item]:
        """Translate a directive's title, unless it names the language of the code below it."""
        text = self._text
        head = ADMONITION.fullmatch(text, start, stop) or DIRECTIVE.fullmatch(text, start, stop)
        if not head or not head.lastgroup or not head[head.lastgroup]:
            return [text[start:stop]]
        first, last = head.span(head.lastgroup)
        if (fence := _FENCE.match(text, last)) and fence[1].lower() == text[first:last].lower():
            return [text[start:stop]]
        return [text[start:first], self._unit([(first, last)]), text[last:stop]]

    def _unit(self, spans: list[Span]) -> Item:
        text, source = self._text, self._text[spans[0][0] : spans[-1][1]]
        gaps = [text[stop:start] for (_, stop), (start, _) in pairwise(spans)]
        item = self._inline.read("\n".join(text[slice(*span)] for span in spans), iter(gaps))
        if _NEW_BLOCK.match(source):
            return item
        return postprocess(item, lambda new: _NEW_BLOCK.sub(r"\g<0>\\", new), source)


def _warn_of_prose(code: Token) -> list[ResultWarning]:
    """Warn of prose in code: text may be indented by mistake, and MyST puts notes in fences."""
    if code.type == "statements":
        return warn_of_phrase("an export", code.content)
    if code.type == "code_block":
        return warn_of_sentence("an indented block", code.content)
    if code.info.startswith(("{", "mdx-code-block")) and "code}" not in code.info:
        return warn_of_sentence("a fenced directive", code.content)
    return []


class _Anchors:
    """Keeps a page's links to its own headings working, though the headings' words change."""

    def __init__(self, markdown: str) -> None:
        names = map(unquote, _ANCHOR_LINK.findall(markdown))
        self._linked = {_slug(name): name for name in names}
        self._seen: Counter[str] = Counter()

    def keep_anchor(self, heading: Item, source: str) -> Item:
        """Add the old anchor to a heading that is linked to.

        Call it for every heading in order, since renderers number the anchors that repeat.
        """
        key = _slug(source)
        name = self._linked.get(f"{key}{self._seen[key] or ''}")
        self._seen[key] += 1
        if name is None:
            return heading
        anchor = f'<a id="{escape(name)}"></a>'
        return postprocess(heading, lambda new: new if _slug(new) == key else new + anchor, source)


def _slug(text: str) -> str:
    """Reduce a heading or an anchor to its letters and digits, on which all renderers agree."""
    return _NOT_WORDS.sub("", text).lower()
