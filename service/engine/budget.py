"""How a model's cache budget is divided. It needs no weights, so any replica can work it out."""

from dataclasses import dataclass

from attendant.export.bundle import Bundle, Device, Kind
from attendant.export.runtime.cache import PADDING, cache_type, token_bytes
from attendant.export.runtime.prefixes import BLOCK_TOKENS
from attendant.service.config import ModelConfig
from attendant.service.engine.reservations import Capacity

DEFAULT_CACHE_MB: dict[Device, dict[Kind, int]] = {
    "cpu": {"encoder-decoder": 1024, "decoder": 2048},
    "cuda": {"encoder-decoder": 2048, "decoder": 4096},
}
SPARE_SHARE = 1 / 4
"""On a CPU: for pages kept after a row has left them. Faulting them in again is slow."""
PREFIX_SHARE = 1 / 4
"""Of a decoder's budget: for the beginnings of earlier prompts."""
DEVICE_VALUES = 2**31 - 1
"""In one side of the cache. Some of CUDA's kernels index a tensor with 32 bits."""


@dataclass(frozen=True)
class Division:
    rows: int
    context: int
    """The most tokens in a row of the decoder."""
    row_bytes: int
    """For all rows together."""
    spare_bytes: int
    prefix_bytes: int


def budget_for(bundle: Bundle, model: ModelConfig) -> Capacity:
    cache_mb = model.cache_mb or DEFAULT_CACHE_MB[bundle.device][bundle.manifest.kind]
    return Capacity(model.max_rows, cache_mb * 2**20)


def divide(bundle: Bundle, budget: Capacity, context: int | None = None) -> Division:
    """A CPU commits memory as tokens come. On a GPU every row has all of its room at once.

    A native graph's tokens are smaller, but all replicas must agree on the context.
    """
    shape, dtype = bundle.manifest.shape, cache_type(bundle.manifest.precision)
    is_decoder, token = bundle.manifest.kind == "decoder", token_bytes(shape, dtype)
    spare = int(budget.cache_bytes * SPARE_SHARE) if bundle.device == "cpu" else 0
    prefix = int(budget.cache_bytes * PREFIX_SHARE) if is_decoder else 0
    room, tokens = budget.cache_bytes - spare - prefix, shape.max_target_tokens
    if is_decoder:
        blocks = max(room // (BLOCK_TOKENS * token), 1)
        tokens = min(tokens, context or tokens, blocks * BLOCK_TOKENS)
    if bundle.device == "cpu":
        return Division(budget.rows, tokens, room, spare, prefix)

    sides = (shape.max_source_tokens * token, (tokens + PADDING * is_decoder) * token)
    most = DEVICE_VALUES * dtype.itemsize
    rows = max(min(budget.rows, room // sum(sides), most // max(sides)), 1)
    # Nothing can be handed back, so all of it may be left stale.
    return Division(rows, tokens, rows * sum(sides), rows * sum(sides), min(prefix, most))
