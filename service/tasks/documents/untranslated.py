"""Text that a document reader leaves in the source language: marks for it, and warnings of it."""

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
"""A line of words that begins with a capital, or a long one from the middle of a paragraph."""
_MARK = regex.compile(
    r"\A\W*+(?:(?:do not|don.t|no)[ _-]?(?:translate|locali[sz]e)|DNT|NOI18N)\W*+\Z|#bc-ignore!",
    regex.I,
)


def forbids_translation(comment: str) -> bool:
    """Whether a comment marks its whole entry. "Do not translate the name" does not."""
    return bool(_MARK.search(comment))


def not_translated(what: str, words: str) -> ResultWarning:
    """The warning for text that stays in the source language. `what` is "a textarea", say."""
    quoted = repr(shorten(" ".join(words.split())))
    return ResultWarning("not_translated", f"the text of {what} is left as it is: {quoted}")


def warn_of_phrase(what: str, code: str) -> list[ResultWarning]:
    """Warn if a string or an element in untranslated code holds a phrase for people to read."""
    found = _QUOTED.search(" ".join(code.split()))
    return [not_translated(what, found["words"])] if found else []


def warn_of_sentence(what: str, code: str) -> list[ResultWarning]:
    """Warn if a whole line of untranslated code reads as a sentence."""
    found = _SENTENCE.search(code)
    return [not_translated(what, found[0])] if found else []
