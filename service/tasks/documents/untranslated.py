"""Tell prose from code in what a reader leaves as it is, and warn of the prose."""

import regex

from attendant.core.errors import shorten
from attendant.core.warnings import ResultWarning

_REST = r"(?:[\p{L}\p{M}\d-]|['’](?=\p{L})){0,40}+"
_WORDS = rf"\p{{L}}{_REST}(?:[,.:;!?]? {{1,2}}+[\p{{L}}\d]{_REST})"
_PHRASE = rf"(?!\p{{Ll}}){_WORDS}{{1,200}}+[.:!?…。]?"
_QUOTED = regex.compile(
    r"(?<!(?:name|author)[\"']?[:=] ?)"
    rf"(?:(?P<quote>[\"'`])(?P<words>{_PHRASE})(?P=quote)|>\s{{0,80}}+(?P<words>{_PHRASE})\s*+[<{{])"
)
_SENTENCE = regex.compile(
    rf"^[ \t*-]*+(?:(?!\p{{Ll}}){_WORDS}{{3,200}}+|{_WORDS}{{8,200}}+)[.,:!?]?[ \t]*+\r?$", regex.M
)
"""A line that begins with a capital, or a long one from the middle of a paragraph."""


def left(what: str, words: str) -> ResultWarning:
    """`what` is where the words stand, such as "a chart's labels"."""
    quoted = repr(shorten(" ".join(words.split())))
    return ResultWarning("not_translated", f"the text of {what} is left as it is: {quoted}")


def phrases_in_code(what: str, code: str) -> list[ResultWarning]:
    """A warning if a string or an element in the code holds a phrase for people."""
    found = _QUOTED.search(" ".join(code.split()))
    return [left(what, found["words"])] if found else []


def sentences_in_code(what: str, code: str) -> list[ResultWarning]:
    """A warning if a whole line of what may be code reads as a sentence."""
    found = _SENTENCE.search(code)
    return [left(what, found[0])] if found else []
