"""N-gram speculative decoding: draft the tokens that followed the same tokens earlier in the text.

The model verifies all drafts in one step, for little more than the cost of one token. A draft is
accepted only if the model would have written it, so no result changes.
"""

from collections.abc import Sequence

from attendant.runtime.backends.base import MAX_DRAFTS

KEY_LENGTHS = (3, 2, 1)


class NgramProposer:
    def __init__(self, prompt: Sequence[int]) -> None:
        self.tokens = list(prompt)
        """The prompt, to which the sampler appends the reply's tokens."""
        self._followers: dict[tuple[int, ...], int] = {}
        self._indexed = 1

    def draft(self, draft_factor: int, most: int) -> list[int]:
        """After a match of n tokens, draft `draft_factor` * n - 1, and no more than `most`."""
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
        count = min(draft_factor * match - 1, MAX_DRAFTS, most)
        return [tokens[start + ahead % (end - start)] for ahead in range(count)]

    def _keys(self, place: int) -> list[tuple[int, ...]]:
        return [tuple(self.tokens[place - n : place]) for n in KEY_LENGTHS if n <= place]
