"""Which of a lane's prompts are read in a step, and how much of them is known already."""

from collections.abc import Sequence

from attendant.export.runtime.cache import KeyValues
from attendant.export.runtime.prefixes import BLOCK_TOKENS, Prefixes
from attendant.service.engine.decoding import Decoding

STEP_TOKENS = BLOCK_TOKENS
"""Of prompts, in one step: the running rows stand still while they are read."""
RUN_TOKENS = 16
"""In a portable graph a chunk runs by itself, which costs about this many, however short."""


class Reader:
    """Turns go to the oldest prompt and to the shortest alternately, so neither waits for long."""

    def __init__(self, cache: KeyValues, prefixes: Prefixes | None) -> None:
        self._cache = cache
        self._prefixes = prefixes
        self._shortest_first = False

    def choose(self, decodings: Sequence[Decoding]) -> list[Decoding]:
        """Those that take part in this step. A single token joins the batch, and needs no turn."""
        chosen = [decoding for decoding in decodings if decoding.unread <= 1]
        waiting = [decoding for decoding in decodings if decoding.unread > 1]
        if not waiting:
            return chosen
        self._shortest_first = not self._shortest_first
        if self._shortest_first:
            waiting.sort(key=lambda decoding: decoding.unread)
        tokens = 0
        for decoding in waiting:
            self._restore(decoding)
            cost = max(len(decoding.chunk()), RUN_TOKENS)
            if tokens + cost > STEP_TOKENS:
                break
            tokens += cost
            chosen.append(decoding)
        return chosen

    def keep(self, decoding: Decoding) -> None:
        """After a chunk, so that others with the same beginning need not wait for its end."""
        if self._prefixes:
            self._prefixes.keep(decoding.block_keys, self._cache, decoding.rows[0])

    def _restore(self, decoding: Decoding) -> None:
        sampling = decoding.request.options.sampling
        if self._prefixes is None or (sampling and sampling.score_prompt):
            return
        # The last token has to be read, for its prediction.
        keys = decoding.block_keys[: (len(decoding.prompt.start) - 1) // BLOCK_TOKENS]
        restored = self._prefixes.restore(keys, self._cache, decoding.rows[0])
        decoding.length += restored
        decoding.cached_tokens += restored
