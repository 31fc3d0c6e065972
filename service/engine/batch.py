"""Which row of the cache holds which beam. It plans copies, and touches no tensor."""

from collections.abc import Collection, Sequence

from attendant.export.runtime.cache import RowCopy
from attendant.export.runtime.step import Prediction, Query
from attendant.service.engine.decoding import Decoding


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

    def queries(self, due: Sequence[Decoding] | None = None, boldness: int = 0) -> list[Query]:
        """The next step of all decodings, or of those that are `due`, by row."""
        decodings = self.decodings if due is None else due
        queries = (query for decoding in decodings for query in decoding.queries(boldness))
        return sorted(queries, key=lambda query: query.row)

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
