"""Other ways to present a sentence, which often break a model's habit of inventing or copying.

A frame has no words, so it suits every language, and is easy to take off the translation.
"""

import re
from dataclasses import dataclass, replace

_QUOTES = '"“”„«»'


@dataclass(frozen=True, slots=True)
class Frame:
    before: str = ""
    after: str = ""
    opening: str = ""
    """A pattern for what the model makes of `before`."""
    closing: str = ""
    lowers: bool = False
    """Whether the capital is taken off, so that a label no longer looks like a name."""
    curls: bool = False
    """Whether the text's own straight quotation marks become typographic ones."""

    def suits(self, text: str) -> bool:
        """Not if the text's own first or last sign could be taken for the frame's."""
        if self.lowers and not (text[0].isupper() and len(text.lower()) == len(text)):
            return False
        if self.curls:
            return text.startswith('"')
        is_alike = self.opening and re.match(self.opening, text)
        return not (is_alike or (self.closing and re.search(self.closing, text)))

    def around(self, text: str) -> str:
        if self.lowers:
            text = text.lower() if text.isupper() else text[:1].lower() + text[1:]
        if self.curls:
            text = re.sub(r'(?<!\S)"', "“", text).replace('"', "”")
        return self.before + text + self.after

    def inside(self, output: str, source: str) -> tuple[str, int]:
        """The translation without the frame, and where in the output it begins."""
        text = output.lstrip()
        if opening := self.opening and re.match(self.opening, text):
            text = text[opening.end() :]
        start, text = len(output) - len(text), text.rstrip()
        if self == BARE:
            return text, start
        text = re.sub(self.closing, "", text) if self.closing else text
        if source[0].isupper():
            text = text.upper() if source.isupper() else text[:1].upper() + text[1:]
        return text.removesuffix(".") if source[-1].isalnum() else text, start


BARE = Frame()
_QUOTED = Frame("“", "”", rf"[{_QUOTES}]\s*", rf"\s*[{_QUOTES}](?=[.!?]?\Z)")
_SPOKEN = Frame("- ", opening=r"[-–—•](?:\s+|(?=[^\W\d]))")
_NUMBERED = Frame("(1) ", opening=r"\(?1[.)](?!\d)\s*")
_BRACKETED = Frame("(", ")", r"\(\s*", r"\s*\)(?=[.!?]?\Z)")
FRAMES = (
    Frame(curls=True),
    _QUOTED,
    _SPOKEN,
    _NUMBERED,
    Frame(lowers=True),
    _BRACKETED,
    *(replace(frame, lowers=True) for frame in (_QUOTED, _SPOKEN, _NUMBERED)),
)
"""The most helpful first."""
