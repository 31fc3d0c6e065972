"""The KV cache of the ONNX back end: allocated once, with a contiguous row for each sequence."""

import math
from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from attendant.core.system import usable_memory
from attendant.runtime.backends.base import BLOCK_TOKENS, MAX_DRAFTS, RowCopy
from attendant.runtime.backends.kv_tensors import (
    KVTensor,
    SharedKVTensor,
    held_tokens,
    layout_of,
    token_bytes,
)
from attendant.runtime.backends.prefix_cache import PrefixCache
from attendant.runtime.backends.session import Session, View
from attendant.runtime.backends.variants import graph_file, runs_native
from attendant.runtime.bundle.files import CACHE_COPY, Device
from attendant.runtime.bundle.transformer import Bundle, Kind

PADDING = MAX_DRAFTS + 1
"""Past a row's context: a portable decoder pads each query to the longest one of its run."""
USUAL_CACHE_MB: dict[Device, dict[Kind, int]] = {
    "cpu": {"encoder-decoder": 1024, "decoder": 2048},
    "cuda": {"encoder-decoder": 2048, "decoder": 4096},
}
LEAST_CACHE_MB = 128
SERVER_BYTES = 2**30
"""What a server takes beside its weights and its caches."""
MEMORY_SHARE = 3 / 4
"""Of the memory that is then left: for the KV caches of all models."""
CONTEXT_SHARE = 5 / 8
"""Of a decoder's budget: the most for one sequence. Others could not run beside a larger one."""
BESIDE_SHARE = 1 / 8
"""Of that budget: the least for other sequences."""
SPARE_SHARE = 1 / 4
"""Of the budget on a CPU: for pages kept after a row has left them. Faulting them in is slow."""
PREFIX_SHARE = 1 / 4
"""Of a decoder's budget: for the prefix cache. This and the last shrink for a long context."""
DEVICE_VALUES = 2**31 - 1
"""The most values in one tensor on a GPU. Some of CUDA's kernels index with 32 bits."""


@dataclass(frozen=True)
class CacheSizes:
    """How a model's memory budget is divided."""

    total_bytes: int
    rows: int
    context: int
    """The most decoder tokens in a row."""
    row_bytes: int
    """What the running sequences may reserve together."""
    spare_bytes: int
    prefix_bytes: int


def default_cache_mb(bundle: Bundle, context: int | None) -> int:
    """A budget for the model's whole context, as far as the memory of a CPU allows."""
    usual, shape = USUAL_CACHE_MB[bundle.device][bundle.manifest.kind], bundle.manifest.shape
    if bundle.device != "cpu":
        return usual
    tokens = min(context or shape.max_target_tokens, shape.max_target_tokens)
    wanted = max(usual, cache_mb_for(bundle, tokens))
    room = (
        cache_room(bundle.manifest.weight_bytes) if bundle.cache_room is None else bundle.cache_room
    )
    return max(min(wanted, int(room) // 2**20), LEAST_CACHE_MB)


def cache_mb_for(bundle: Bundle, context: int) -> int:
    """The least budget that gives a decoder this context."""
    whole_blocks = context + -context % BLOCK_TOKENS
    return math.ceil(_sequence_bytes(bundle, whole_blocks) / CONTEXT_SHARE / 2**20)


def cache_room(weight_bytes: int) -> float:
    """The memory for the KV caches of the models on this machine, whose weights take this much."""
    return (usable_memory() - weight_bytes - SERVER_BYTES) * MEMORY_SHARE


def _sequence_bytes(bundle: Bundle, tokens: int) -> int:
    shape, dtype = layout_of(bundle)
    held = held_tokens(shape, tokens) if bundle.device == "cpu" else tokens * shape.layers
    return held * token_bytes(shape, dtype) // shape.layers


def cache_sizes(
    bundle: Bundle, rows: int, cache_mb: float | None, context: int | None
) -> CacheSizes:
    """Divide the budget, and find the longest context that it has room for.

    A CPU commits memory as tokens come. On a GPU every row has all of its memory at once.
    """
    manifest = bundle.manifest
    total = int((cache_mb or default_cache_mb(bundle, context)) * 2**20)
    shape, dtype = layout_of(bundle)
    is_decoder, token = manifest.kind == "decoder", token_bytes(shape, dtype)
    spare = int(total * SPARE_SHARE) if bundle.device == "cpu" else 0
    prefix = int(total * PREFIX_SHARE) if is_decoder else 0
    tokens = shape.max_target_tokens
    if is_decoder:
        lengths = range(2 * BLOCK_TOKENS, tokens + BLOCK_TOKENS, BLOCK_TOKENS)
        more = bisect_right(lengths, total * CONTEXT_SHARE, key=partial(_sequence_bytes, bundle))
        tokens = min(tokens, context or tokens, (1 + more) * BLOCK_TOKENS)
        left = max(total * (1 - BESIDE_SHARE) - _sequence_bytes(bundle, tokens), 0)
        spare, prefix = (int(part * min(left / (spare + prefix), 1)) for part in (spare, prefix))
    usable = total - spare - prefix
    if bundle.device == "cpu":
        return CacheSizes(total, rows, tokens, usable, spare, prefix)

    sides = (shape.max_source_tokens * token, (tokens + PADDING * is_decoder) * token)
    most = DEVICE_VALUES * dtype.itemsize
    rows = max(min(rows, usable // sum(sides), most // max(sides)), 1)
    # Nothing can be handed back, so all of it may be left stale.
    return CacheSizes(total, rows, tokens, rows * sum(sides), rows * sum(sides), min(prefix, most))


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

    def views(self) -> dict[str, View]:
        """Its whole tensors, under a native graph's names for them."""
        sides = {"source": self.source, "target": self.target}
        return {name: side.whole for name, side in sides.items() if side.layers}

    def row_bytes(self, source_tokens: int, target_tokens: int) -> int:
        return self.source.row_bytes(source_tokens) + self.target.row_bytes(target_tokens)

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
