"""The KV cache of the ONNX back end: allocated once, with a contiguous row for each sequence."""

from collections.abc import Collection, Sequence
from typing import Any

from numpy.typing import NDArray

from attendant.runtime.backends.base import RowCopy
from attendant.runtime.backends.cache_sizes import PADDING
from attendant.runtime.backends.kv_tensors import (
    KVTensor,
    SharedKVTensor,
    layout_of,
)
from attendant.runtime.backends.prefix_cache import PrefixCache
from attendant.runtime.backends.session import Session
from attendant.runtime.backends.variants import graph_file, runs_native
from attendant.runtime.bundle.files import CACHE_COPY
from attendant.runtime.bundle.transformer import Bundle


class RowKVCache:
    """A `KVCache` of two tensors: `source` for cross-attention, and `target` for self-attention.

    It keeps up to `spare_bytes` that no row uses any more, to save faulting them in again.
    """

    def __init__(
        self,
        bundle: Bundle,
        rows: int,
        tokens: int | None = None,
        spare_bytes: int = 0,
        prefix_cache: PrefixCache | None = None,
    ) -> None:
        shape, dtype = layout_of(bundle)
        copier = Session(graph_file(bundle, CACHE_COPY), threads=1, device=bundle.device)
        self._spare_bytes, self._prefix_cache = spare_bytes, prefix_cache
        self.rows = rows
        self.tokens = tokens or shape.max_target_tokens
        self.short_context = shape.short_context
        sources = SharedKVTensor if runs_native(bundle) else KVTensor
        self.source = sources("source", shape, rows, shape.max_source_tokens, copier, dtype)
        padding = PADDING if bundle.manifest.kind == "decoder" else 0
        self.target = KVTensor("target", shape, rows, self.tokens + padding, copier, dtype)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Its whole tensors, under a native graph's names for them."""
        sides = {"source": self.source, "target": self.target}
        return {name: side.on_host() for name, side in sides.items() if side.layers}

    def row_bytes(self, source_tokens: int, target_tokens: int) -> int:
        return self.source.row_bytes(source_tokens) + self.target.row_bytes(target_tokens)

    def used_bytes(self) -> int:
        return self.source.used_bytes() + self.target.used_bytes()

    def allocate(self, row: int, length: int) -> bool:
        """Admission has reserved each row's memory."""
        return True

    def copy(self, copies: Sequence[RowCopy]) -> None:
        self.source.copy([copy for copy in copies if copy.shared is None])
        self.target.copy(copies)

    def accept(self, row: int, drafts: int) -> None:
        self.target.lengths[row] += drafts

    def restore_prefix(self, row: int, block_hashes: Sequence[bytes]) -> int:
        return (
            self._prefix_cache.restore(block_hashes, self.target, row) if self._prefix_cache else 0
        )

    def save_prefix(self, row: int, block_hashes: Sequence[bytes]) -> None:
        if self._prefix_cache:
            self._prefix_cache.save(block_hashes, self.target, row)

    def free(self, rows: Collection[int]) -> None:
        for row in rows:
            self.source.lengths[row] = self.target.lengths[row] = 0
        if rows and self.stale_bytes() > self._spare_bytes:
            self.trim()

    def stale_bytes(self) -> int:
        """The memory that earlier sequences wrote, and that no row uses now."""
        return self.source.stale_bytes() + self.target.stale_bytes()

    def trim(self) -> None:
        self.source.trim()
        self.target.trim()
