"""`PagedAttention` in plain operators, from the same inputs, for the CPU. It is slow."""

from collections.abc import Sequence

import numpy as np

from attendant.export.lowering.common import write_rotation
from attendant.export.lowering.graph import GraphBuilder, ints
from attendant.models.transformer.config import AttentionSpec


def write_reference_attention(
    graph: GraphBuilder,
    spec: AttentionSpec,
    x: str,
    cache: Sequence[str],
    sequences: Sequence[str],
    rotary: Sequence[str],
) -> list[str]:
    """Returns the output, and the keys and the values with those of the new tokens written in."""
    op = graph.op
    tables, positions = _token_places(graph, x, *(graph.cast(each, np.int64) for each in sequences))
    if rotary:
        x = write_rotation(graph, spec, rotary, x, positions)
    query, *new = graph.multi_op("Split", 3, x, ints(*spec.query_key_value_widths), axis=1)

    size = op("Shape", cache[0], start=1, end=2)
    blocks = op("GatherElements", tables, op("Div", positions, size), axis=1)
    slots = op("Concat", blocks, op("Mod", positions, size), axis=1)
    heads = spec.kv_heads, spec.head_size
    updated = [
        op("ScatterND", old, slots, op("Reshape", part, ints(0, *heads)))
        for old, part in zip(cache, new, strict=True)
    ]

    # Each token gets its own copy of its sequence: [tokens, keys, kv_heads, head_size].
    keys, values = (
        op("Reshape", op("Gather", each, tables), ints(0, -1, *heads)) for each in updated
    )
    query = op("Reshape", query, ints(0, spec.kv_heads, -1, spec.head_size))
    scores = op("MatMul", query, op("Transpose", keys, perm=[0, 2, 3, 1]))
    scores = op("Mul", scores, np.array(spec.scale, np.float32))
    if spec.softcap:
        cap = np.array(spec.softcap, np.float32)
        scores = op("Mul", op("Tanh", op("Div", scores, cap)), cap)
    count = op("Squeeze", op("Shape", keys, start=1, end=2))
    behind = op("Sub", positions, op("Range", np.array(0), count, np.array(1)))
    is_seen = op("GreaterOrEqual", behind, ints(0))
    if spec.window:
        is_seen = op("And", is_seen, op("Less", behind, ints(spec.window)))
    scores = op(
        "Where", op("Unsqueeze", is_seen, ints(1, 2)), scores, np.array(-np.inf, np.float32)
    )
    mixed = op("MatMul", op("Softmax", scores), op("Transpose", values, perm=[0, 2, 1, 3]))
    return [op("Flatten", mixed), *updated]


def _token_places(
    graph: GraphBuilder, x: str, starts: str, past: str, table: str
) -> tuple[str, str]:
    """Each token's block table, and its position as [tokens, 1]."""
    op = graph.op
    tokens = op("Range", np.array(0), op("Squeeze", op("Shape", x, end=1)), np.array(1))
    has_begun = op("LessOrEqual", starts, op("Unsqueeze", tokens, ints(1)))
    rows = op("Sub", op("ReduceSum", graph.cast(has_begun, np.int64), ints(1), keepdims=0), ints(1))
    positions = op("Add", op("Gather", past, rows), op("Sub", tokens, op("Gather", starts, rows)))
    return op("Gather", table, rows), op("Unsqueeze", positions, ints(1))
