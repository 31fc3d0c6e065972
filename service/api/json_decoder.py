"""A JSON decoder that lets other threads run.

The standard library's scanner holds the GIL until its value ends, which for a large body stops the
event loop for seconds. Here it only ever sees a window of the text. An array or an object that does
not end in the window is walked by the library's Python code, an item at a time.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from json import decoder
from typing import Any

WINDOW = 2**16


class YieldingDecoder(json.JSONDecoder):
    """For one text."""

    scan_once: Callable[[str, int], tuple[Any, int]]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._scan_whole, self.scan_once = self.scan_once, self._scan
        self._window, self._start = "", -1
        self._keys: dict[str, str] = {}

    def _scan(self, text: str, at: int) -> tuple[Any, int]:
        if len(text) <= WINDOW or not text.startswith(("[", "{"), at):
            return self._scan_whole(text, at)
        while True:
            with suppress(json.JSONDecodeError, StopIteration):
                value, end = self._scan_whole(self._window, at - self._start)
                return value, self._start + end
            if self._start == at:
                break
            self._window, self._start = text[at : at + WINDOW], at
        walkers: Any = decoder
        found: tuple[Any, int] = (
            walkers.JSONArray((text, at + 1), self._scan)
            if text[at] == "["
            else walkers.JSONObject(
                (text, at + 1), self.strict, self._scan, None, self.object_pairs_hook, self._keys
            )
        )
        return found
