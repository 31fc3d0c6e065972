"""The markup inside a block of Markdown. The parser's rules are made to note what they read."""

import re
from collections.abc import Callable, Iterator

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markdown_it.utils import EnvType

from attendant.core.warnings import ResultWarning
from attendant.service.tasks.documents import jsx
from attendant.service.tasks.documents.document import (
    Item,
    MalformedDocumentError,
    finished,
    joined,
)
from attendant.service.tasks.documents.elements import HTML, JSX, Dialect
from attendant.service.tasks.documents.html import Flow
from attendant.service.tasks.documents.markdown_blocks import add_block_rules
from attendant.service.tasks.documents.passage import Passage
from attendant.service.tasks.documents.untranslated import phrases_in_code
from attendant.service.tasks.translation import transcripts
from attendant.service.tasks.translation.tags import Kind

Rule = Callable[[StateInline, bool], bool]

MOST_NESTING = 50
_GUARDED = "*_`[]<|"
_LABELLED = re.compile(r"(\[\[[^|]++\|)(.+)(\]\])")
"""A wiki's link with words of its own."""
_EXTENSIONS = re.compile(
    r"(?P<WALL>^\[\^[^\]\s]{1,80}\]:|\A\[[ xX]\](?= )|^\[![A-Za-z]{1,20}\]|^\*\[[^\]\n]{1,80}\]:"
    r"|\{[#:.][^{}\n]{1,200}\}$|\$\$[^$]{1,5000}\$\$|\{\{[<%][^{}]{1,500}\}\})"
    r"|(?P<VOID>\[\^[^\]\s]{1,80}\]|(?<!\w):[a-z][a-z0-9_+-]{1,40}:(?!\w))"
    r"|(?P<ATOM>\$(?![\s\d])[^$\n]{1,300}(?<!\s)\$(?!\w)|\[\[[^\[\]\n]{1,200}\]\](?![(\[]))"
    r"|://[^\s<>()\[\]*`\\]*[A-Za-z0-9/]",
    re.M,
)
"""Footnotes, tasks, alerts, anchors, formulas and the like. An address holds no emphasis."""
_TITLE = re.compile(r"""\s(["'])((?:(?!\1)[^\\]|\\.)*+)\1\s*+\)\Z""", re.S)


def _extension(state: StateInline, silent: bool) -> bool:
    if silent or not (found := _EXTENSIONS.match(state.src, state.pos, state.posMax)):
        return False
    if found.lastgroup:
        state.push("kept", "", 0).meta = {"source": found[0], "kind": Kind[found.lastgroup]}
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


def _noting(name: str, rule: Rule) -> Rule:
    def noted(state: StateInline, silent: bool) -> bool:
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

    return noted


def _parser(*, is_mdx: bool) -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": MOST_NESTING}).enable(
        ["table", "strikethrough"]
    )
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    rules = parser.inline.ruler
    for name, rule in zip(rules.get_active_rules(), rules.getRules(""), strict=True):
        if name not in ("text", "emphasis", "strikethrough"):
            rules.at(name, _noting(name, rule))
    rules.after("text", "extension", _extension)
    if is_mdx:
        rules.after("extension", "jsx", _jsx)
    add_block_rules(parser, is_mdx=is_mdx)
    return parser


PARSERS = {HTML: _parser(is_mdx=False), JSX: _parser(is_mdx=True)}
"""For Markdown and for MDX, by the dialect of their tags."""


class Inline:
    def __init__(self, target: str, env: EnvType, dialect: Dialect) -> None:
        """`env` has the document's link definitions."""
        self._target, self._env, self._dialect = target, env, dialect
        self.warnings: list[ResultWarning] = []

    def read(self, content: str, gaps: Iterator[str]) -> Item:
        """`gaps` are what the source has for each line feed: a line's end, and the next margin."""
        parser = PARSERS[self._dialect]
        tokens = parser.inline.parse(content, parser, self._env, [])
        if "".join(map(_source, tokens)) != content:
            raise MalformedDocumentError("a block", "its parts do not add up")
        guarded = _GUARDED + "{}" * self._dialect.is_jsx
        flow = Flow(self._target, self._dialect, lambda: Passage(guarded=guarded))
        turns, done = _turns(content, is_mdx=self._dialect.is_jsx), 0
        for token in filter(_source, tokens):
            done += len(_source(token))
            if token.type == "image" and not flow.keeps:
                flow.passage.mark(Kind.VOID, self._image(token, gaps))
                continue
            source = _with_gaps(_source(token), gaps)
            if token.type == "html_inline":
                flow.feed(source)
            elif token.type == "jsx":
                flow.feed_jsx(source)
            elif flow.keeps:
                flow.hold(source)
            elif token.type == "softbreak" and done in turns:
                flow.passage.mark(Kind.WALL, source)
            else:
                _add(flow.passage, token, source)
                if token.type == "kept" and source.startswith("{{"):
                    self.warnings += phrases_in_code("a shortcode", source)
        item = joined(flow.take())
        self.warnings += flow.warnings
        return item

    def _image(self, token: Token, gaps: Iterator[str]) -> Item:
        label: str = token.meta["label"]
        alt, rest = self.read(label, gaps), _with_gaps(_source(token)[len(label) + 2 :], gaps)
        closing = _named(rest, label) or _with_title(rest)
        return joined(["![", alt, closing])


def _turns(content: str, *, is_mdx: bool) -> set[int]:
    """Where the lines begin that go on with no sentence: timed ones, a speaker's, a component."""
    starts = [end.end() for end in re.finditer("\n", content)]
    between_tags = {at for at in starts if is_mdx and content.startswith(">\n<", at - 2)}
    timed = {start for start, _ in transcripts.prefixes(content)}
    return between_tags | timed | transcripts.turns(content, [0, *starts])


def _source(token: Token) -> str:
    if "source" in token.meta:
        return str(token.meta["source"])
    if token.type == "link_open":
        return "["
    return token.content if token.type == "text" else token.markup


def _with_gaps(source: str, gaps: Iterator[str]) -> str:
    return re.sub("\n", lambda _: next(gaps), source)


def _add(passage: Passage, token: Token, source: str) -> None:
    name = token.type.rpartition("_")[0]
    if token.type == "text":
        passage.words(source)
    elif token.type == "text_special":
        passage.words(token.content, source)
    elif token.type.endswith("break"):
        passage.mark(Kind.WALL if source.startswith(("  ", "\\")) else Kind.SOFT, source)
    elif token.type == "kept" and (link := _LABELLED.fullmatch(source)):
        passage.open("wiki", link[1])
        passage.words(link[2])
        passage.close("wiki", link[3])
    elif token.nesting == 0 or token.markup == "autolink":
        passage.mark(token.meta.get("kind", Kind.ATOM), source)
    elif token.nesting > 0:
        passage.open(name, source)
    elif name == "link":
        passage.close(name, _with_title(source), _named(source, token.meta["label"]))
    else:
        passage.close(name, source)


def _named(closing: str, label: str) -> str | None:
    """A link that is found by its own words needs them as a name once they are translated."""
    return f"][{' '.join(label.split())}]" if closing in ("]", "][]") else None


def _with_title(closing: str) -> Item:
    if not closing.startswith("](") or not (found := _TITLE.search(closing)):
        return closing
    passage = Passage({found[1]: f"\\{found[1]}"})
    passage.words(found[2].replace(f"\\{found[1]}", found[1]))
    title = finished(passage.item(), str, found[2])
    return joined([closing[: found.start(2)], title, closing[found.end(2) :]])
