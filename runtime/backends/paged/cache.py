"""A paged KV cache: each layer's keys and values lie in blocks, which any sequence may hold."""

from collections.abc import Collection, Sequence

import numpy as np

from attendant.runtime.backends.base import BLOCK_TOKENS, RowCopy
from attendant.runtime.backends.cache_sizes import CacheSizes, block_tokens
from attendant.runtime.backends.kv_tensors import PAGES, layout_of, token_bytes
from attendant.runtime.backends.paged.block_manager import BlockManager
from attendant.runtime.backends.session import Session, View
from attendant.runtime.bundle.files import BLOCK_COPY
from attendant.runtime.bundle.transformer import Bundle


class PagedKVCache:
    """A `KVCache`. Forks, moves and cached prefixes only change block tables."""

    def __init__(self, bundle: Bundle, sizes: CacheSizes) -> None:
        shape, dtype = layout_of(bundle)
        size = block_tokens(shape)
        self.tokens, self.short_context = sizes.context, shape.short_context
        self.block_bytes = size * token_bytes(shape, dtype)
        self.manager = BlockManager(sizes.row_bytes // self.block_bytes, size)
        pool = (1 + self.manager.blocks, size, shape.heads, shape.head_size)
        self._pages = {
            f"{part}_{layer}": PAGES[bundle.device](int(np.prod(pool)) * dtype.itemsize)
            for layer in range(shape.layers)
            for part in ("keys", "values")
        }
        self.views = {
            name: View(bundle.device, each.address, pool, dtype)
            for name, each in self._pages.items()
        }
        copy = BLOCK_COPY[bundle.device]
        self._copier = Session(bundle.folder / copy, 1, device=bundle.device).bind(self.views)

    def row_bytes(self, source_tokens: int, target_tokens: int) -> int:
        return -(-target_tokens // self.manager.block_tokens) * self.block_bytes

    def used_bytes(self) -> int:
        return self.manager.used * self.block_bytes

    def allocate(self, row: int, length: int) -> bool:
        return self.manager.allocate(row, length)

    def copy(self, copies: Sequence[RowCopy]) -> None:
        for copy in copies:
            self.manager.fork(copy.from_row, copy.to_row)

    def copy_blocks(self, copies: dict[int, int]) -> None:
        to_blocks, from_blocks = np.array(list(copies.items())).T
        self._copier.run(
            {"from_blocks": from_blocks.copy(), "to_blocks": to_blocks[:, None].copy()}
        )

    def accept(self, row: int, drafts: int) -> None:
        self.manager.lengths[row] += drafts

    def restore_prefix(self, row: int, block_hashes: Sequence[bytes]) -> int:
        return self.manager.restore(row, self._own_hashes(block_hashes))

    def save_prefix(self, row: int, block_hashes: Sequence[bytes]) -> None:
        self.manager.save(row, self._own_hashes(block_hashes))

    def free(self, rows: Collection[int]) -> None:
        for row in rows:
            self.manager.free(row)

    def trim(self) -> None:
        """The pool is allocated once."""

    def _own_hashes(self, hashes: Sequence[bytes]) -> Sequence[bytes]:
        """A hash covers all tokens before it, so that of a block's last part serves for all."""
        parts = self.manager.block_tokens // BLOCK_TOKENS
        return hashes[parts - 1 :: parts]
