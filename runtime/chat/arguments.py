"""A call's arguments as they are written: where they end, and how to close them if they do not."""

import string
from collections import Counter
from collections.abc import Callable

LOOP_CHARACTERS = 1024
MAX_LOOP_PERIOD = 256
MAX_CLOSING_CHARACTERS = 4096
OUTSIDE_STRINGS = '}],:"' + string.digits + "nft" + string.ascii_letters + "-.[{"
"""What may come next, with what ends the JSON soonest first."""
INSIDE_STRINGS = string.ascii_letters + string.digits + string.punctuation + " "


class Arguments:
    """A JSON object that comes in parts."""

    def __init__(self) -> None:
        self.text = ""
        self.is_complete = False
        self._depth = 0
        self._in_string = self._is_escaped = False

    @property
    def loops(self) -> bool:
        """Whether the text has long been repeating itself, as a small model's may without end."""
        tail = self.text[-LOOP_CHARACTERS:]
        return len(tail) == LOOP_CHARACTERS and tail[:-MAX_LOOP_PERIOD] in tail[1:]

    def read(self, text: str) -> str:
        """Take the start of a text that belongs to the object, and return it."""
        length = 0
        while length < len(text) and not self.is_complete:
            self._scan(text[length])
            length += 1
        self.text += text[:length]
        return text[:length]

    def close(self, consume: Callable[[str], bool], more_characters: str = "") -> str | None:
        """A short ending, or None if none is found. `consume` takes a character if it fits."""
        start, used = len(self.text), Counter[str]()
        inside = list(dict.fromkeys(INSIDE_STRINGS + more_characters))
        while not self.is_complete:
            # Taking turns among the characters gets past a pattern such as `[a-z]+@[a-z]+`.
            in_turn = ['"', *sorted(inside, key=used.__getitem__)]
            character = next(filter(consume, in_turn if self._in_string else OUTSIDE_STRINGS), "")
            if not character or used.total() == MAX_CLOSING_CHARACTERS:
                return None
            used[self.read(character)] += 1
        return self.text[start:]

    def _scan(self, character: str) -> None:
        if self._is_escaped:
            self._is_escaped = False
        elif character == '"':
            self._in_string = not self._in_string
        elif self._in_string:
            self._is_escaped = character == "\\"
        elif character in "{}":
            self._depth += 1 if character == "{" else -1
            self.is_complete = not self._depth
