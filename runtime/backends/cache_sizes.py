"""A model's memory budget for its KV cache: the default, and how it is divided."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from attendant.core.errors import DeviceError
from attendant.core.system import usable_memory
from attendant.runtime.backends.base import BLOCK_TOKENS, MAX_DRAFTS
from attendant.runtime.backends.kv_tensors import held_tokens, layout_of, token_bytes
from attendant.runtime.bundle.files import Device
from attendant.runtime.bundle.transformer import Bundle, Kind, Shape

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
SPARE_WINDOWS = 2
"""The most windows of audio with spare pages. Encoding one costs more than faulting them in."""
GPU_SHARE = 0.9
"""Of a replica's part of its card. The rest is for CUDA itself."""
ACTIVATION_BYTES = 2**31
"""What a model's steps take on a GPU, beside its weights and its cache."""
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
    held = (
        held_tokens(shape, tokens)
        if bundle.device == "cpu" and not bundle.manifest.paged
        else tokens * shape.layers
    )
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
    if manifest.paged:
        return _pool_sizes(shape, token, total, rows, context)
    spare = int(total * SPARE_SHARE) if bundle.device == "cpu" else 0
    if shape.source_features:
        spare = min(spare, SPARE_WINDOWS * shape.max_source_tokens * token)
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


def block_tokens(shape: Shape) -> int:
    """The size of a paged cache's blocks: the least that flash attention takes for these heads."""
    return 256 if shape.head_size <= 64 else 128 if shape.head_size <= 128 else 64


def _pool_sizes(shape: Shape, token: int, total: int, rows: int, context: int | None) -> CacheSizes:
    """A paged cache is one pool, for sequences and prefixes alike. One block is for padding."""
    size = block_tokens(shape)
    tokens = min(context or shape.max_target_tokens, shape.max_target_tokens)
    useful = 2 * rows * -(-tokens // size)  # Every row at its longest, and as much for prefixes.
    indexable = DEVICE_VALUES // (size * shape.heads * shape.head_size) - 1
    blocks = max(min(total // (size * token) - 1, useful, indexable), 1)
    pool = blocks * size * token
    return CacheSizes(pool + size * token, rows, min(tokens, blocks * size), pool, 0, 0)


def share_card(part: int, weight_bytes: int, budgets: Mapping[str, int | None]) -> int:
    """The `cache_mb` of each model on a GPU whose budget is None, in a replica that has `part`."""
    fixed = weight_bytes + sum(ACTIVATION_BYTES + (mb or 0) * 2**20 for mb in budgets.values())
    sharing = sum(mb is None for mb in budgets.values())
    if (left := (int(part * GPU_SHARE) - fixed) // 2**20) < sharing * LEAST_CACHE_MB:
        raise DeviceError(
            f"{', '.join(budgets)} would take {fixed // 2**20 + sharing * LEAST_CACHE_MB:,} MB of "
            f"the GPU's memory, and a replica may use {int(part * GPU_SHARE) // 2**20:,} MB; "
            "raise num_gpus, lower cache_mb, or use int4"
        )
    return left // max(sharing, 1)
