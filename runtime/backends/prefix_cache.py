"""The prefix cache: the keys and values of earlier prompts, in blocks that any row can reuse.

In int8, a block holds the very numbers that a prefill would compute, so reuse changes no result.
"""

import threading
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from attendant.runtime.backends.base import BLOCK_TOKENS
from attendant.runtime.backends.kv_tensors import KVTensor, copy_slots, layout_of, token_bytes
from attendant.runtime.backends.packing import Indices, concat_ranges
from attendant.runtime.backends.session import Session
from attendant.runtime.backends.variants import graph_file
from attendant.runtime.bundle.files import CACHE_COPY, CACHE_TRANSFER
from attendant.runtime.bundle.transformer import Bundle


class PrefixCache:
    """Evicts the least recently used block. A model's workers share one, from their threads.

    A block counts as used after those that follow it, since they are worthless without it.
    """

    def __init__(self, bundle: Bundle, most_bytes: int) -> None:
        shape, dtype = layout_of(bundle)
        count = most_bytes // (BLOCK_TOKENS * token_bytes(shape, dtype))
        copier = Session(graph_file(bundle, CACHE_COPY), threads=1, device=bundle.device)
        self._blocks = KVTensor("prefix", shape, max(count, 1), BLOCK_TOKENS, copier, dtype)
        self._transfer = Session(
            graph_file(bundle, CACHE_TRANSFER), threads=1, device=bundle.device
        )
        self._free = list(range(count))
        self._kept: OrderedDict[bytes, int] = OrderedDict()
        self._lock = threading.Lock()

    def restore(self, hashes: Sequence[bytes], cache: KVTensor, row: int) -> int:
        """Append a prompt's next cached blocks to a row. Returns the tokens added."""
        start = int(cache.lengths[row])
        if start % BLOCK_TOKENS:
            return 0
        first = end = start // BLOCK_TOKENS
        with self._lock:
            while end < len(hashes) and hashes[end] in self._kept:
                end += 1
            if end == first:
                return 0
            self._touch(hashes[:end])
            copier = self._transfer.bind({"cache": cache.flat}, origin=self._blocks.flat)
            held = cache.is_held(end * BLOCK_TOKENS, np.arange(start, end * BLOCK_TOKENS))
            ends = self._slots(hashes[first:end]), _row_slots(cache, row, first, end)
            copy_slots(copier, *(slots[held] for slots in ends))
        cache.set_lengths(np.array([row]), np.array([end * BLOCK_TOKENS]))
        return (end - first) * BLOCK_TOKENS

    def save(self, hashes: Sequence[bytes], cache: KVTensor, row: int) -> None:
        """Store the whole blocks that a row has computed of its prompt, as far as they fit."""
        hashes = hashes[: cache.lengths[row] // BLOCK_TOKENS]
        with self._lock:
            self._touch(hashes)
            for index, key in enumerate(hashes):
                if key in self._kept:
                    continue
                if index * BLOCK_TOKENS < cache.first_whole(row):
                    break  # It was evicted, and has left the row's sliding window since.
                if not self._free and len(self._kept) <= index:
                    break  # All that is kept is this prompt's own beginning.
                self._kept[key] = self._free.pop() if self._free else self._kept.popitem(False)[1]
                copier = self._transfer.bind({"cache": self._blocks.flat}, origin=cache.flat)
                copy_slots(copier, _row_slots(cache, row, index, index + 1), self._slots([key]))
            self._touch(hashes)

    def _touch(self, hashes: Sequence[bytes]) -> None:
        for key in reversed(hashes):
            if key in self._kept:
                self._kept.move_to_end(key)

    def _slots(self, hashes: Sequence[bytes]) -> Indices:
        blocks = np.array([self._kept[key] for key in hashes])
        owners, positions = concat_ranges(np.zeros_like(blocks), np.full_like(blocks, BLOCK_TOKENS))
        return self._blocks.slots(blocks[owners], positions)


def _row_slots(cache: KVTensor, row: int, first: int, end: int) -> Indices:
    positions = np.arange(first * BLOCK_TOKENS, end * BLOCK_TOKENS)
    return cache.slots(np.full_like(positions, row), positions)
