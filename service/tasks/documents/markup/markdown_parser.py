"""markdown-it, extended for MkDocs, Docusaurus and MDX, and the reader of its inline tokens."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markdown_it.utils import EnvType

from attendant.core.warnings import ResultWarning
from attendant.service.tasks.documents.document import (
    Item,
    MalformedDocumentError,
    concat,
    postprocess,
    splice,
)
from attendant.service.tasks.documents.markup import jsx
from attendant.service.tasks.documents.markup.elements import HTML, JSX, MarkupLanguage
from attendant.service.tasks.documents.markup.html import MarkupReader
from attendant.service.tasks.documents.unit_builder import UnitBuilder, text_unit
from attendant.service.tasks.documents.untranslated import warn_of_phrase
from attendant.service.tasks.translation import layout
from attendant.service.tasks.translation.spans import SpanKind

BODY_INDENT = 4
"""How far the body of an admonition or a tab is indented."""

ADMONITION = re.compile(
    r'(?:(?:!!!|\?\?\?\+?) ?[\w-][\w -]*+|===[!+]{0,2} ++(?="))(?:"(?P<title>.*)")?'
)
"""The first line of an admonition or a tab of MkDocs."""
DIRECTIVE = re.compile(
    r":{3,}+ *+(?:[A-Za-z][\w-]*+|\{(?:admonition|dropdown|tab-item|card)\})"
    r"(?: ++(?P<title>[^{=]++)|\[(?P<label>.+)\](?:\{.*+)?)"
    r"|/{3,}+ *+[\w-]++ *+\| *+(?P<caption>.++)|:{3,}+.*+|/{3,}+(?: *+[\w-]++)?"
)
"""A line that begins or ends a directive, such as `:::tip Be careful`."""
_VERBATIM = re.compile(r"<(?:[!?]|(?:script|style|pre|textarea)\b(?![^>\n]*+(?<=/)>))")
_BLANKS = re.compile(r"[ \t]*+")

_Rule = Callable[[StateInline, bool], bool]

MAX_NESTING = 50
_GUARDED = "*_`[]<|"
_WIKI_LINK = re.compile(r"(\[\[[^|]++\|)(.+)(\]\])")
"""A wiki link with a label of its own, as in `[[Page|the label]]`."""
_EXTENSIONS = re.compile(
    r"(?P<BOUNDARY>^\[\^[^\]\s]{1,80}\]:|\A\[[ xX]\](?= )|^\[![A-Za-z]{1,20}\]"
    r"|^\*\[[^\]\n]{1,80}\]:"
    r"|\{[#:.][^{}\n]{1,200}\}$|\$\$[^$]{1,5000}\$\$|\{\{[<%][^{}]{1,500}\}\})"
    r"|(?P<VOID>\[\^[^\]\s]{1,80}\]|(?<!\w):[a-z][a-z0-9_+-]{1,40}:(?!\w))"
    r"|(?P<PLACEHOLDER>\$(?![\s\d])[^$\n]{1,300}(?<!\s)\$(?!\w)|\[\[[^\[\]\n]{1,200}\]\](?![(\[]))"
    r"|://[^\s<>()\[\]*`\\]*[A-Za-z0-9/]",
    re.M,
)
"""Footnotes, tasks, alerts, formulas and the like, by kind of tag; and URLs, which are text."""
_TITLE = re.compile(r"""\s(["'])((?:(?!\1)[^\\]|\\.)*+)\1\s*+\)\Z""", re.S)


def _add_block_rules(parser: MarkdownIt, *, is_mdx: bool) -> None:
    rules = parser.block.ruler
    interrupting = ["paragraph", "reference", "blockquote"]
    rules.before("table", "statements", _statements)
    rules.before("table", "directive", _directive, {"alt": interrupting})
    if is_mdx:
        rules.disable("code")
        rules.at("html_block", _jsx_block, {"alt": interrupting})


def _line(state: StateBlock, line: int) -> tuple[int, int]:
    """Return the span of a line, without its indent."""
    return state.bMarks[line] + state.tShift[line], state.eMarks[line]


def _push(state: StateBlock, kind: str, line: int, stop: int) -> None:
    """Add a token for the lines from `line` to the one that holds the offset `stop`."""
    state.line = bisect_left(state.eMarks, stop, line) + 1
    token = state.push(kind, "", 0)
    token.content, token.map = state.src[_line(state, line)[0] : stop], [line, state.line]


def _statements(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """The block rule for MDX's imports and exports. It is on for plain Markdown too."""
    start, _ = _line(state, line)
    if state.level or state.sCount[line] or not jsx.STATEMENT.match(state.src, start):
        return False
    _push(state, "statements", line, jsx.statements_end(state.src, start))
    return True


def _directive(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """The block rule for directives. The indented body of an admonition is Markdown, not code."""
    start, stop = _line(state, line)
    if state.is_code_block(line) or not state.src.startswith(tuple("!?=:/"), start):
        return False
    head = state.src[start:stop].rstrip()
    if not ((has_body := ADMONITION.fullmatch(head)) or DIRECTIVE.fullmatch(head)):
        return False
    if silent:
        return True
    _push(state, "directive", line, stop)
    if has_body:
        outer, state.blkIndent = state.blkIndent, state.sCount[line] + BODY_INDENT
        state.push("body_open", "", 1).map = [line, line + 1]
        state.md.block.tokenize(state, line + 1, end)
        state.push("body_close", "", -1)
        state.blkIndent = outer
    return True


def _jsx_block(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """The block rule for lines of only tags and expressions. Text between them is Markdown."""
    text, (done, _) = state.src, _line(state, line)
    if _VERBATIM.match(text, done):
        return html_block(state, line, end, silent)
    if not text.startswith("<" if silent else ("<", "{"), done):
        return False
    while done < len(text) and text[done] != "\n":
        if text[done] == "{":
            done = jsx.expression_end(text, done)
        elif tag := jsx.masked_tag(text, done):
            done += len(tag)
        else:
            return False
        done = blanks.end() if (blanks := _BLANKS.match(text, done)) else done
    if not silent:
        _push(state, "jsx_block", line, done)
    return True


def _extension(state: StateInline, silent: bool) -> bool:
    if silent or not (found := _EXTENSIONS.match(state.src, state.pos, state.posMax)):
        return False
    if found.lastgroup:
        state.push("kept", "", 0).meta = {"source": found[0], "kind": SpanKind[found.lastgroup]}
    else:
        state.pending += found[0]
    state.pos = found.end()
    return True


def _jsx(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] == "{":
        stop = jsx.expression_end(state.src, state.pos)
    elif tag := jsx.masked_tag(state.src, state.pos):
        stop = state.pos + len(tag)
    else:
        return False
    if not silent:
        state.push("jsx", "", 0).meta = {"source": state.src[state.pos : stop]}
    state.pos = stop
    return True


def _recording(name: str, rule: _Rule) -> _Rule:
    """Wrap an inline rule so that its token records the source that it was parsed from."""

    def recorded(state: StateInline, silent: bool) -> bool:
        start, count = state.pos, len(state.tokens)
        if not (matched := rule(state, silent)) or silent or len(state.tokens) == count:
            return matched
        source, last = state.src[start : state.pos], state.tokens[-1]
        if name == "autolink":
            state.tokens[-3].meta["source"] = state.tokens[-2].meta["source"] = ""
        elif name in ("link", "image"):
            end = state.md.helpers.parseLinkLabel(state, start + (name == "image"))
            last.meta["label"] = state.src[start + 1 + (name == "image") : end]
            source = source[end - start :] if name == "link" else source
        last.meta["source"] = source
        return True

    return recorded


def _parser(*, is_mdx: bool) -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": MAX_NESTING}).enable(
        ["table", "strikethrough"]
    )
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    rules = parser.inline.ruler
    for name, rule in zip(rules.get_active_rules(), rules.getRules(""), strict=True):
        if name not in ("text", "emphasis", "strikethrough"):
            rules.at(name, _recording(name, rule))
    rules.after("text", "extension", _extension)
    if is_mdx:
        rules.after("extension", "jsx", _jsx)
    _add_block_rules(parser, is_mdx=is_mdx)
    return parser


PARSERS = {HTML: _parser(is_mdx=False), JSX: _parser(is_mdx=True)}
"""The parser for Markdown and that for MDX, by the dialect of their tags."""


class InlineReader:
    """Makes a translation unit of the inline content of one block."""

    def __init__(self, target: str, env: EnvType, dialect: MarkupLanguage) -> None:
        """`env` is the parser's environment, with the document's link definitions."""
        self._target, self._env, self._dialect = target, env, dialect
        self.warnings: list[ResultWarning] = []

    def read(self, content: str, gaps: Iterator[str]) -> Item:
        """`gaps` has the source of each line feed: the line ending and the next line's indent."""
        parser = PARSERS[self._dialect]
        tokens = parser.inline.parse(content, parser, self._env, [])
        if "".join(map(_source, tokens)) != content:
            raise MalformedDocumentError("a block", "its parts do not add up")
        guarded = _GUARDED + "{}" * self._dialect.is_jsx
        reader = MarkupReader(self._target, self._dialect, lambda: UnitBuilder(guarded=guarded))
        breaks, done = _sentence_starts(content, is_mdx=self._dialect.is_jsx), 0
        for token in filter(_source, tokens):
            done += len(_source(token))
            if token.type == "image" and not reader.keeps:
                reader.builder.add_tag(SpanKind.VOID, self._image(token, gaps))
                continue
            source = _with_gaps(_source(token), gaps)
            if token.type == "html_inline":
                reader.feed(source)
            elif token.type == "jsx":
                reader.feed_jsx(source)
            elif reader.keeps:
                reader.hold(source)
            elif token.type == "softbreak" and done in breaks:
                reader.builder.add_tag(SpanKind.BOUNDARY, source)
            else:
                _add(reader.builder, token, source)
                if token.type == "kept" and source.startswith("{{"):
                    self.warnings += warn_of_phrase("a shortcode", source)
        item = concat(reader.take())
        self.warnings += reader.warnings
        return item

    def _image(self, token: Token, gaps: Iterator[str]) -> Item:
        label: str = token.meta["label"]
        alt, rest = self.read(label, gaps), _with_gaps(_source(token)[len(label) + 2 :], gaps)
        closing = _with_reference(rest, label) or _with_title(rest)
        return concat(["![", alt, closing])


def _sentence_starts(content: str, *, is_mdx: bool) -> set[int]:
    """Find the lines that start a new sentence: with a time, a speaker, or a component."""
    starts = [end.end() for end in re.finditer("\n", content)]
    between_tags = {at for at in starts if is_mdx and content.startswith(">\n<", at - 2)}
    timed = {start for start, _ in layout.prefixes(content)}
    return between_tags | timed | layout.turns(content, [0, *starts])


def _source(token: Token) -> str:
    if "source" in token.meta:
        return str(token.meta["source"])
    if token.type == "link_open":
        return "["
    return token.content if token.type == "text" else token.markup


def _with_gaps(source: str, gaps: Iterator[str]) -> str:
    return re.sub("\n", lambda _: next(gaps), source)


def _add(builder: UnitBuilder, token: Token, source: str) -> None:
    name = token.type.rpartition("_")[0]
    if token.type == "text":
        builder.add_text(source)
    elif token.type == "text_special":
        builder.add_text(token.content, source)
    elif token.type.endswith("break"):
        builder.add_tag(
            SpanKind.BOUNDARY if source.startswith(("  ", "\\")) else SpanKind.LINE_BREAK, source
        )
    elif token.type == "kept" and (link := _WIKI_LINK.fullmatch(source)):
        builder.open_tag("wiki", link[1])
        builder.add_text(link[2])
        builder.close_tag("wiki", link[3])
    elif token.nesting == 0 or token.markup == "autolink":
        builder.add_tag(token.meta.get("kind", SpanKind.PLACEHOLDER), source)
    elif token.nesting > 0:
        builder.open_tag(name, source)
    elif name == "link":
        builder.close_tag(name, _with_title(source), _with_reference(source, token.meta["label"]))
    else:
        builder.close_tag(name, source)


def _with_reference(closing: str, label: str) -> str | None:
    """Give a shortcut link its label as a reference: `[manual]` becomes `[Handbuch][manual]`."""
    return f"][{' '.join(label.split())}]" if closing in ("]", "][]") else None


def _with_title(closing: str) -> Item:
    if not closing.startswith("](") or not (found := _TITLE.search(closing)):
        return closing
    quote, escaped = found[1], f"\\{found[1]}"
    title = text_unit(found[2].replace(escaped, quote), {quote: escaped})
    return concat(splice(closing, [(*found.span(2), postprocess(title, str, found[2]))]))
