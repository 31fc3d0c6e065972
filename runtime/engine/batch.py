"""A worker's running batch: which row of the KV cache holds which beam."""

from collections.abc import Collection, Sequence

from attendant.runtime.backends.base import Prediction, RowCopy
from attendant.runtime.engine.sequence import SequenceGroup


class Batch:
    """Live rows are 0, 1, 2... without gaps, so that one run of the decoder serves them all."""

    def __init__(self) -> None:
        self.groups: list[SequenceGroup] = []
        self.owners: list[SequenceGroup] = []
        """The group in each row."""

    def add(self, group: SequenceGroup) -> None:
        """Give a group its first row. It gets the others when its beams fork."""
        self.groups.append(group)
        group.rows = [self._new_row(group)]

    def advance(self, group: SequenceGroup, predictions: Sequence[Prediction]) -> list[RowCopy]:
        """Advance a search, and give each new beam a row that holds its parent's tokens.

        A parent's first child takes over its row. Any other takes the row of a beam that died, and
        copies only the tokens in which that differs from its parent.
        """
        old_beams, old_rows = group.search.beams, group.rows
        group.search.advance(predictions)
        parents = [beam.parent for beam in group.search.beams]
        childless = [beam for beam in range(len(old_beams)) if beam not in parents]
        group.rows, copies = [], []
        for parent in parents:
            row = old_rows[parent]
            if row not in group.rows:
                group.rows.append(row)
                continue
            if childless:
                dead = childless.pop()
                common = _common_length(old_beams[parent].tokens, old_beams[dead].tokens)
                copy = RowCopy(row, old_rows[dead], len(group.prompt.start) + common)
            else:
                copy = RowCopy(row, self._new_row(group))
            group.rows.append(copy.to_row)
            copies.append(copy)
        return copies

    def remove(self, leaving: Collection[SequenceGroup]) -> tuple[list[RowCopy], range]:
        """Remove groups. Returns the moves that fill the gaps, and the rows left empty."""
        self.groups = [group for group in self.groups if group not in leaving]
        live = {row for group in self.groups for row in group.rows}
        emptied = range(len(live), len(self.owners))
        gaps = [row for row in range(len(live)) if row not in live]
        copies = list(map(RowCopy, (row for row in emptied if row in live), gaps))
        for copy in copies:
            owner = self.owners[copy.to_row] = self.owners[copy.from_row]
            owner.rows[owner.rows.index(copy.from_row)] = copy.to_row
        del self.owners[len(live) :]
        return copies, emptied

    def _new_row(self, owner: SequenceGroup) -> int:
        self.owners.append(owner)
        return len(self.owners) - 1


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=True))
    return next((index for index, (one, other) in pairs if one != other), len(first))
