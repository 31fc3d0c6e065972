"""The keys and values of prompts that were read before, kept in blocks for any row to start from.

Only whole blocks of prompts are kept. In int8, a block holds the very numbers that reading it again
would give, so reuse changes no result.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from attendant.export.bundle import CACHE_COPY, CACHE_TRANSFER, Bundle
from attendant.export.runtime.cache import (
    Indices,
    KeyValues,
    copy_slots,
    layout_of,
    spans,
    token_bytes,
)
from attendant.export.runtime.session import Session
from attendant.export.twins import graph_file

BLOCK_TOKENS = 64


def block_keys(tokens: Sequence[int], owner: str = "") -> list[bytes]:
    """For each whole block, a digest of its owner and of all tokens up to its end."""
    digest, keys = hashlib.sha256(f"{owner}\0".encode()), []
    for end in range(BLOCK_TOKENS, len(tokens) + 1, BLOCK_TOKENS):
        digest.update(np.array(tokens[end - BLOCK_TOKENS : end], np.int32).tobytes())
        keys.append(digest.digest())
    return keys


class Prefixes:
    """Drops the block that was used longest ago. The lanes share one, from their own threads.

    A block counts as used after those that follow it, since they are worthless without it.
    """

    def __init__(self, bundle: Bundle, most_bytes: int) -> None:
        shape, dtype = layout_of(bundle)
        count = most_bytes // (BLOCK_TOKENS * token_bytes(shape, dtype))
        copier = Session(graph_file(bundle, CACHE_COPY), threads=1, device=bundle.device)
        self._blocks = KeyValues("prefix", shape, max(count, 1), BLOCK_TOKENS, copier, dtype)
        self._transfer = Session(
            graph_file(bundle, CACHE_TRANSFER), threads=1, device=bundle.device
        )
        self._free = list(range(count))
        self._kept: OrderedDict[bytes, int] = OrderedDict()
        self._lock = threading.Lock()

    def restore(self, keys: Sequence[bytes], cache: KeyValues, row: int) -> int:
        """Extend a row by its prompt's next blocks, while they are kept. Gives the tokens added."""
        start = int(cache.lengths[row])
        if start % BLOCK_TOKENS:
            return 0
        first = end = start // BLOCK_TOKENS
        with self._lock:
            while end < len(keys) and keys[end] in self._kept:
                end += 1
            if end == first:
                return 0
            self._touch(keys[:end])
            copier = self._transfer.bind({"cache": cache.flat}, origin=self._blocks.flat)
            copy_slots(copier, self._slots(keys[first:end]), _row_slots(cache, row, first, end))
        cache.set_lengths(np.array([row]), np.array([end * BLOCK_TOKENS]))
        return (end - first) * BLOCK_TOKENS

    def keep(self, keys: Sequence[bytes], cache: KeyValues, row: int) -> None:
        """Keep the whole blocks that a row has read of its prompt, as far as they find room."""
        keys = keys[: cache.lengths[row] // BLOCK_TOKENS]
        with self._lock:
            self._touch(keys)
            for index, key in enumerate(keys):
                if key in self._kept:
                    continue
                if not self._free and len(self._kept) <= index:
                    break  # All that is kept is this prompt's own beginning.
                self._kept[key] = self._free.pop() if self._free else self._kept.popitem(False)[1]
                copier = self._transfer.bind({"cache": self._blocks.flat}, origin=cache.flat)
                copy_slots(copier, _row_slots(cache, row, index, index + 1), self._slots([key]))
            self._touch(keys)

    def _touch(self, keys: Sequence[bytes]) -> None:
        for key in reversed(keys):
            if key in self._kept:
                self._kept.move_to_end(key)

    def _slots(self, keys: Sequence[bytes]) -> Indices:
        blocks = np.array([self._kept[key] for key in keys])
        owners, positions = spans(np.zeros_like(blocks), np.full_like(blocks, BLOCK_TOKENS))
        return self._blocks.slots(blocks[owners], positions)


def _row_slots(cache: KeyValues, row: int, first: int, end: int) -> Indices:
    positions = np.arange(first * BLOCK_TOKENS, end * BLOCK_TOKENS)
    return cache.slots(np.full_like(positions, row), positions)
