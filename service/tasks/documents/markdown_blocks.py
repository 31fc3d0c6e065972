"""Parser rules for the blocks that MkDocs, Docusaurus and MDX add to CommonMark."""

import re
from bisect import bisect_left

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block

from attendant.service.tasks.documents import jsx

INDENT = 4
"""Of the body of an admonition or a tab."""

INDENTING = re.compile(
    r'(?:(?:!!!|\?\?\?\+?) ?[\w-][\w -]*+|===[!+]{0,2} ++(?="))(?:"(?P<title>.*)")?'
)
"""The first line of an admonition or a tab of MkDocs."""
FENCING = re.compile(
    r":{3,}+ *+(?:[A-Za-z][\w-]*+|\{(?:admonition|dropdown|tab-item|card)\})"
    r"(?: ++(?P<title>[^{=]++)|\[(?P<label>.+)\](?:\{.*+)?)"
    r"|/{3,}+ *+[\w-]++ *+\| *+(?P<caption>.++)|:{3,}+.*+|/{3,}+(?: *+[\w-]++)?"
)
"""A line that begins or ends a directive, such as `:::tip Be careful`."""
_VERBATIM = re.compile(r"<(?:[!?]|(?:script|style|pre|textarea)\b(?![^>\n]*+(?<=/)>))")
_BLANKS = re.compile(r"[ \t]*+")


def add_block_rules(parser: MarkdownIt, *, is_mdx: bool) -> None:
    rules = parser.block.ruler
    interrupting = ["paragraph", "reference", "blockquote"]
    rules.before("table", "statements", _statements)
    rules.before("table", "directive", _directive, {"alt": interrupting})
    if is_mdx:
        rules.disable("code")
        rules.at("html_block", _jsx_block, {"alt": interrupting})


def _line(state: StateBlock, line: int) -> tuple[int, int]:
    """Where it lies, without its margin."""
    return state.bMarks[line] + state.tShift[line], state.eMarks[line]


def _push(state: StateBlock, kind: str, line: int, stop: int) -> None:
    """A token for the lines from this one to that which holds the offset `stop`."""
    state.line = bisect_left(state.eMarks, stop, line) + 1
    token = state.push(kind, "", 0)
    token.content, token.map = state.src[_line(state, line)[0] : stop], [line, state.line]


def _statements(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """MDX's imports and exports. They are not words in any Markdown."""
    start, _ = _line(state, line)
    if state.level or state.sCount[line] or not jsx.STATEMENT.match(state.src, start):
        return False
    _push(state, "statements", line, jsx.statements_end(state.src, start))
    return True


def _directive(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """What is indented below an admonition or a tab is Markdown, and no code."""
    start, stop = _line(state, line)
    if state.is_code_block(line) or not state.src.startswith(tuple("!?=:/"), start):
        return False
    head = state.src[start:stop].rstrip()
    if not ((has_body := INDENTING.fullmatch(head)) or FENCING.fullmatch(head)):
        return False
    if silent:
        return True
    _push(state, "directive", line, stop)
    if has_body:
        outer, state.blkIndent = state.blkIndent, state.sCount[line] + INDENT
        state.push("body_open", "", 1).map = [line, line + 1]
        state.md.block.tokenize(state, line + 1, end)
        state.push("body_close", "", -1)
        state.blkIndent = outer
    return True


def _jsx_block(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Lines of only tags and expressions. Unlike in HTML, what lies between them is Markdown."""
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
