"""Find where the JavaScript in MDX ends: expressions in braces, JSX tags, imports and exports."""

import re

from attendant.service.tasks.documents.document import MalformedDocumentError

MAX_DEPTH = 64

_TOKEN = re.compile(
    r"""(?<!\w)(?:"(?:[^"\\\n]|\\.){0,2000}+"|'(?:[^'\\\n]|\\.){0,2000}+')|`(?:[^`\\]|\\.)*+`?"""
    r"|/\*.*?(?:\*/|\Z)|(?<![^\s{(,;])//[^\n]*+|\\."
    r"|(?P<open>[{(\[])|(?P<close>[})\]])|(?P<blank>\n[ \t]*+(?=\n))",
    re.S,
)
"""Strings, comments, brackets and blank lines. A quote after a letter is an apostrophe."""
_NAME = re.compile(r"</?(?:[A-Za-z_$][\w$.:-]*+(?=[\s/>])|(?=>))")
_ATTRIBUTES = re.compile(r"""(?:\s++|[\w$:.-]++|=\s*+(?:"[^"]*+"|'[^']*+'|(?=\{)))*+""")
_END = re.compile(r"/?\s*+>")
_BINDINGS = r"(?:[\w$]++|\*(?:\s++as\s++[\w$]++)?|\{[\w$\s,]*+\})"
STATEMENT = re.compile(
    rf"import\s++(?:type\s++)?(?:{_BINDINGS}(?:\s*+,\s*+{_BINDINGS})?\s*+from\s*+)?"
    r"""["'][^"'\s]++["']\s*?(?:;|$|with\b)"""
    r"|export\s++(?:(?:const|let|var)\s++(?:[\w$]++\s*+[=:]|[{\[])|(?:async\s++)?function\b\s*+"
    r"[\w$*]*+\s*+\(|class\s++[\w$]++\s*+(?:\{|extends)|\*\s++(?:from|as)\b|\{"
    r"|default\s++(?:[({\[<]|(?:async|function|class)\b|[\w$.]++\s*?(?:[(;]|=>|$)))",
    re.M,
)
"""The start of an import or an export, but not of a sentence that begins with such a word."""


def expression_end(text: str, start: int) -> int:
    """Return the offset after the brace that closes the one at `start`."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return token.end()
        if depth > MAX_DEPTH:
            raise MalformedDocumentError.at(text, start, "its braces are nested too deeply")
    raise MalformedDocumentError.at(text, start, "{ has no }")


def statements_end(text: str, start: int) -> int:
    """Return where imports and exports end: at the first blank line outside any bracket."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += bool(token["open"]) - bool(token["close"])
        if token["blank"] and (depth <= 0 or _is_markdown(text, token.end() + 1)):
            return token.start()
    return len(text.rstrip())


def _is_markdown(text: str, start: int) -> bool:
    """Whether prose or a heading starts here, so that an open bracket before it was only text."""
    return text[start : start + 1].isupper() or text.startswith("#", start)


def masked_tag(text: str, start: int) -> str | None:
    """Return the JSX tag at `start`, if any, as an HTML tag of the same length.

    Each expression in it is masked by a quoted value without words.
    """
    if not (name := _NAME.match(text, start)):
        return None
    parts, done = [name[0]], name.end()
    while attributes := _ATTRIBUTES.match(text, done):
        parts.append(attributes[0])
        if not text.startswith("{", attributes.end()):
            end = _END.match(text, attributes.end())
            return "".join(parts) + end[0] if end else None
        done = expression_end(text, attributes.end())
        parts.append('"'.ljust(done - attributes.end() - 1, "_") + '"')
    return None
