"""Which row of the cache holds which beam. It plans copies, and touches no tensor."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from attendant.export.runtime.cache import RowCopy
from attendant.export.runtime.step import Prediction, Query
from attendant.service.engine.request import Prompt, Request
from attendant.service.engine.search import BeamSearch


@dataclass(eq=False)
class Decoding:
    """One prompt of a request, from its admission to its last token."""

    request: Request
    index: int
    search: BeamSearch
    cache_bytes: int
    """Reserved for all of its beams at their longest."""
    rows: list[int] = field(default_factory=list)
    """The row of each of the search's beams."""

    @property
    def prompt(self) -> Prompt:
        return self.request.prompts[self.index]


class Batch:
    """Live rows are 0, 1, 2... without gaps, so that one run of the decoder serves them all."""

    def __init__(self) -> None:
        self.decodings: list[Decoding] = []
        self.owners: list[Decoding] = []
        """By row."""

    def add(self, decoding: Decoding) -> None:
        """Give a decoding its first row. It gets the others when its beams fork."""
        self.decodings.append(decoding)
        decoding.rows = [self._new_row(decoding)]

    def queries(self) -> list[Query]:
        """The next step, by row."""
        queries = {
            row: Query(row, decoding.search.unread(beam), decoding.search.candidates)
            for decoding in self.decodings
            for row, beam in zip(decoding.rows, decoding.search.beams, strict=True)
        }
        return [queries[row] for row in range(len(self.owners))]

    def advance(self, decoding: Decoding, predictions: Sequence[Prediction]) -> list[RowCopy]:
        """Advance a search, and give each new beam a row that holds its parent's tokens.

        A parent's first child takes over its row. Any other takes the row of a beam that died, and
        copies only the tokens in which that differs from its parent.
        """
        old_beams, old_rows = decoding.search.beams, decoding.rows
        decoding.search.advance(predictions)
        parents = [beam.parent for beam in decoding.search.beams]
        childless = [beam for beam in range(len(old_beams)) if beam not in parents]
        decoding.rows, copies = [], []
        for parent in parents:
            row = old_rows[parent]
            if row not in decoding.rows:
                decoding.rows.append(row)
                continue
            if childless:
                dead = childless.pop()
                common = _common_length(old_beams[parent].tokens, old_beams[dead].tokens)
                copy = RowCopy(row, old_rows[dead], len(decoding.prompt.start) + common)
            else:
                copy = RowCopy(row, self._new_row(decoding))
            decoding.rows.append(copy.to_row)
            copies.append(copy)
        return copies

    def compact(self, leaving: Collection[Decoding]) -> tuple[list[RowCopy], range]:
        """Remove decodings. Gives the moves that fill the gaps, and the rows left empty."""
        self.decodings = [decoding for decoding in self.decodings if decoding not in leaving]
        live = {row for decoding in self.decodings for row in decoding.rows}
        emptied = range(len(live), len(self.owners))
        gaps = [row for row in range(len(live)) if row not in live]
        copies = list(map(RowCopy, (row for row in emptied if row in live), gaps))
        for copy in copies:
            owner = self.owners[copy.to_row] = self.owners[copy.from_row]
            owner.rows[owner.rows.index(copy.from_row)] = copy.to_row
        del self.owners[len(live) :]
        return copies, emptied

    def _new_row(self, owner: Decoding) -> int:
        self.owners.append(owner)
        return len(self.owners) - 1


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=True))
    return next((index for index, (one, other) in pairs if one != other), len(first))
