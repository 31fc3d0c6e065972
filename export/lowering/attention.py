"""What the encoder's and the decoder's attention share: the fused operator and its bias."""

from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from attendant.core.errors import ExportError
from attendant.export.lowering.graph import MICROSOFT, Graph, Operand, ints
from attendant.export.lowering.products import Floats
from attendant.export.lowering.tracing import floats
from attendant.models.transformer.config import HEAD_MULTIPLE, Rotary, TransformerConfig
from attendant.models.transformer.model import Stack
from attendant.models.transformer.rotary import rotary_tables
from attendant.runtime.backends.base import MAX_DRAFTS


class FusedAttention:
    """`GroupQueryAttention` nodes over rows that have `lengths` keys each.

    They work in `dtype`, which is that of the cache. Queries and results are fp32.
    """

    def __init__(
        self, graph: Graph, config: TransformerConfig, lengths: str, dtype: DTypeLike = np.float32
    ) -> None:
        if config.head_size % HEAD_MULTIPLE:
            raise ExportError(
                f"the model's heads are {config.head_size} wide, and only multiples of "
                f"{HEAD_MULTIPLE} can be served"
            )
        self._dtype = dtype
        self._graph = graph
        self._config = config
        self._last_keys = graph.op("Sub", lengths, np.array(1, np.int32))
        self._longest = graph.op("ReduceMax", lengths, keepdims=0)
        self._rotary: list[Operand] = [None, None]
        if isinstance(config.positions, Rotary):
            positions = torch.arange(config.max_positions + MAX_DRAFTS + 1)  # With a run's padding.
            tables = rotary_tables(config.positions, config.head_size, positions)
            self._rotary = [graph.constant(floats(table).astype(dtype)) for table in tables]

    def key_positions(self) -> str:
        """0, 1, ... up to the longest row."""
        return self._graph.op("Range", np.array(0, np.int32), self._longest, np.array(1, np.int32))

    def attend(
        self,
        query: str,
        *,
        new_keys: Operand = None,
        cache: tuple[str, str] | tuple[None, None] = (None, None),
        bias: str | None = None,
        query_lengths: str | None = None,
        **attributes: Any,
    ) -> list[str]:
        """The result [rows, queries, width], the cache after it, and the weights if asked for.

        Without `new_keys`, `query` holds the queries, keys and values side by side.
        """
        is_self = new_keys is None
        if is_self and self._rotary[0] is not None:
            attributes["do_rotary"] = 1
        query = self.to_own_type(query)
        mixed, keys, values, *weights = self._graph.multi_op(
            "GroupQueryAttention",
            4 if "qk_output" in attributes else 3,
            *(query, new_keys, new_keys, *cache, self._last_keys, self._longest),
            *(self._rotary if is_self else (None, None)),
            *(None, bias, None, None, None, None, None, query_lengths),
            domain=MICROSOFT,
            num_heads=self._config.heads,
            kv_num_heads=self._config.key_heads if is_self else self._config.heads,
            scale=self._config.attention_scale,
            **attributes,
        )
        return [self._to_fp32(mixed), keys, values, *map(self._to_fp32, weights)]

    def to_own_type(self, value: str) -> str:
        return value if self._dtype == np.float32 else self._graph.cast(value, self._dtype)

    def _to_fp32(self, value: str) -> str:
        return value if self._dtype == np.float32 else self._graph.cast(value, np.float32)


def relative_bias(
    graph: Graph,
    config: TransformerConfig,
    stack: Stack,
    queries: str,
    keys: str,
    dtype: DTypeLike = np.float32,
) -> str | None:
    """The bias [rows, heads, queries, keys], from positions [rows, queries] and [keys]."""
    if (by_offset := bias_by_offset(config, stack)) is None:
        return None
    shifted = graph.op("Add", keys, np.array(len(by_offset) // 2, np.int32))
    offsets = graph.op("Sub", shifted, graph.op("Unsqueeze", queries, ints(-1)))
    biases = graph.op("Gather", by_offset.astype(dtype), offsets)
    return graph.op("Transpose", biases, perm=[0, 3, 1, 2])


def bias_by_offset(config: TransformerConfig, stack: Stack) -> Floats | None:
    """[offsets, heads], for a key's position less its query's. The middle row is for 0."""
    if stack.relative_bias is None:
        return None
    return floats(stack.relative_bias(torch.arange(1 - config.max_positions, config.max_positions)))
