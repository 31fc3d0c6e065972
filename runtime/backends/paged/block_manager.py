"""Which blocks of a paged KV cache hold which sequence's tokens. It touches no tensor."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence

PADDING_BLOCK = 0
"""No sequence has this block. The rows that fill up a batch write to it."""


class BlockManager:
    """Keeps a block table for each row. Rows share blocks by reference count, with copy on write.

    A full block of a prompt keeps its hash when its last row lets go. It then serves as a cached
    prefix, until it is the free block that was used longest ago.
    """

    def __init__(self, blocks: int, block_tokens: int) -> None:
        self.blocks, self.block_tokens = blocks, block_tokens
        self.tables: defaultdict[int, list[int]] = defaultdict(list)
        self.lengths: defaultdict[int, int] = defaultdict(int)
        """The tokens that each row has written. Its table may have room for more."""
        self._references: Counter[int] = Counter()
        self._free = OrderedDict.fromkeys(range(1, blocks + 1))
        self._by_hash: dict[bytes, int] = {}
        self._hashes: dict[int, bytes] = {}
        self._copies: dict[int, int] = {}

    @property
    def used(self) -> int:
        return self.blocks - len(self._free)

    def allocate(self, row: int, length: int) -> bool:
        """Give a row its own blocks for its tokens up to `length`, or none if too few are free."""
        table, needed = self.tables[row], -(-length // self.block_tokens)
        first, begun = divmod(self.lengths[row], self.block_tokens)
        shared = [
            at for at in range(first, min(needed, len(table))) if self._references[table[at]] > 1
        ]
        if len(shared) + needed - len(table) > len(self._free) or len(shared) > len(self._free):
            return False
        for at in shared:
            old, table[at] = table[at], self._take()
            if at == first and begun:
                self._copies[table[at]] = self._copies.get(old, old)
            self._release(old)
        table += [self._take() for _ in range(needed - len(table))]
        return True

    def take_copies(self) -> dict[int, int]:
        """By block, the one to copy into it before the next step. All are read, then written."""
        copies, self._copies = self._copies, {}
        return copies

    def fork(self, from_row: int, to_row: int) -> None:
        table = self.tables[from_row].copy()
        self._references.update(table)
        self.free(to_row)
        self.tables[to_row], self.lengths[to_row] = table, self.lengths[from_row]

    def free(self, row: int) -> None:
        # From the end, since a block is worthless without those before it.
        for block in reversed(self.tables.pop(row, [])):
            self._release(block)
        self.lengths.pop(row, None)

    def restore(self, row: int, hashes: Sequence[bytes]) -> int:
        """Extend a row by the cached blocks with its next hashes. Returns the tokens added."""
        table, before = self.tables[row], self.lengths[row]
        first, begun = divmod(before, self.block_tokens)
        for at in range(first, 0 if begun else len(hashes)):
            if (block := self._by_hash.get(hashes[at])) is None:
                break
            self._free.pop(block, None)
            self._references[block] += 1
            for unwritten in table[at : at + 1]:
                self._release(unwritten)
            table[at : at + 1] = [block]
            self.lengths[row] += self.block_tokens
        return self.lengths[row] - before

    def save(self, row: int, hashes: Sequence[bytes]) -> None:
        """Give the blocks that a row has filled their hashes, unless others have them."""
        full = self.tables[row][: self.lengths[row] // self.block_tokens]
        for block, key in zip(full, hashes, strict=False):
            if key not in self._by_hash and block not in self._hashes:
                self._by_hash[key], self._hashes[block] = block, key

    def check_integrity(self) -> None:
        """Every block is free or in a table, and its count says in how many."""
        held = Counter(block for table in self.tables.values() for block in table)
        assert held == self._references
        assert sorted([*held, *self._free]) == list(range(1, self.blocks + 1))
        assert self._by_hash == {key: block for block, key in self._hashes.items()}
        assert self._copies.keys() <= held.keys()

    def _take(self) -> int:
        block, _ = self._free.popitem(last=False)
        if block in self._hashes:
            del self._by_hash[self._hashes.pop(block)]
        self._references[block] = 1
        return block

    def _release(self, block: int) -> None:
        self._references[block] -= 1
        if not self._references[block]:
            self._copies.pop(block, None)
            self._free[block] = None
            self._free.move_to_end(block, last=block in self._hashes)
