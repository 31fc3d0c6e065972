"""One prompt's way through a lane: it is read in chunks, and then its search goes on by tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from attendant.export.runtime.prefixes import BLOCK_TOKENS, block_keys
from attendant.export.runtime.step import Prediction, Query
from attendant.service.engine.request import Decoded, Prompt, Request, Written
from attendant.service.engine.search import Beam

FAR_TOKENS = 2048
"""From here on attention is most of a chunk's cost, and chunks are half as long."""


class Search(Protocol):
    beams: list[Beam]
    """Empty once the search is over."""

    def unread(self, beam: Beam) -> tuple[int, ...]: ...

    def query(self, row: int, tokens: Sequence[int]) -> Query: ...

    def draft(self, boldness: int, most: int) -> Sequence[int]: ...

    def read(self, start: int, prediction: Prediction) -> None:
        """See what the model made of the prompt's chunk that begins at `start`."""

    def advance(self, predictions: Sequence[Prediction]) -> None:
        """Replace `beams`, given one prediction for each."""

    def outcome(self, index: int, cached_tokens: int) -> Decoded | Written | None:
        """What the last advance has for the request."""


@dataclass(eq=False)
class Decoding:
    """One prompt of a request, from its admission to its last token."""

    request: Request
    index: int
    search: Search
    cache_bytes: int
    """Reserved for all of its beams, up to `room`."""
    rows: list[int] = field(default_factory=list)
    """The row of each of the search's beams."""
    room: int = 0
    length: int = 0
    """The tokens in each of its rows."""
    cached_tokens: int = 0
    advanced: float | None = None
    """When it last wrote a token."""

    @property
    def prompt(self) -> Prompt:
        return self.request.prompts[self.index]

    @cached_property
    def block_keys(self) -> list[bytes]:
        return block_keys(self.prompt.start, self.prompt.tenant)

    @property
    def unread(self) -> int:
        """The prompt's tokens that are not in the cache yet."""
        return max(len(self.prompt.start) - self.length, 0)

    @property
    def is_over(self) -> bool:
        return self.request.closed or self.index in self.request.dropped or not self.search.beams

    def chunk(self) -> Sequence[int]:
        """Where a chunk ends depends on nothing but its position, and so no result does."""
        size = BLOCK_TOKENS if self.length < FAR_TOKENS else BLOCK_TOKENS // 2
        return self.prompt.start[self.length : self.length + size]

    def queries(self, boldness: int = 0) -> list[Query]:
        if self.unread:
            return [self.search.query(self.rows[0], self.chunk())]
        beams = zip(self.rows, self.search.beams, strict=True)
        queries = [self.search.query(row, self.search.unread(beam)) for row, beam in beams]
        if boldness and (drafts := self.search.draft(boldness, self.room - self.length - 1)):
            return [replace(queries[0], drafts=drafts)]
        return queries
