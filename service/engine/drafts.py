"""Guess a reply's next tokens from where its last ones stood before, in it or in its prompt.

The model checks all guesses in one step, for little more than the cost of one token. A guess counts
only if the model would have written it, so no result changes.
"""

from collections.abc import Sequence

from attendant.export.runtime.step import MAX_DRAFTS

KEY_LENGTHS = (3, 2, 1)


class Drafter:
    def __init__(self, prompt: Sequence[int]) -> None:
        self.tokens = list(prompt)
        """The reply's are to be appended."""
        self._followers: dict[tuple[int, ...], int] = {}
        self._indexed = 1

    def draft(self, boldness: int, most: int) -> list[int]:
        """A match of n tokens is trusted for `boldness` * n - 1 more."""
        tokens, end = self.tokens, len(self.tokens)
        for place in range(self._indexed, end):
            self._followers.update(dict.fromkeys(self._keys(place), place))
        self._indexed = end
        start = next(filter(None, map(self._followers.get, self._keys(end))), 0)
        match = 0
        while (
            match < min(start, MAX_DRAFTS + 1) and tokens[start - match - 1] == tokens[-match - 1]
        ):
            match += 1
        count = min(boldness * match - 1, MAX_DRAFTS, most)
        return [tokens[start + ahead % (end - start)] for ahead in range(count)]

    def _keys(self, place: int) -> list[tuple[int, ...]]:
        return [tuple(self.tokens[place - n : place]) for n in KEY_LENGTHS if n <= place]
