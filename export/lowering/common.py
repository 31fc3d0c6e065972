"""The parts of a Transformer's graphs that are the same in the portable and the native variant."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from attendant.core.errors import ExportError
from attendant.export.lowering.graph import ExternalArray, GraphBuilder, Operand, ints
from attendant.export.lowering.matrices import Floats, floats
from attendant.export.lowering.tracing import Tracer, name_of
from attendant.models.transformer.attention import Attention
from attendant.models.transformer.config import (
    HEAD_MULTIPLE,
    AttentionSpec,
    RelativePositions,
    Rotary,
    TransformerConfig,
)
from attendant.models.transformer.model import Transformer
from attendant.models.transformer.positions import rotary_tables
from attendant.runtime.backends.base import MAX_DRAFTS

HIDDEN_BIAS = -1e4
"""It fits fp16 and, unlike minus infinity, leaves no NaN in padding that sees no key."""


def head_layout(config: TransformerConfig) -> AttentionSpec:
    """A spec with the head counts and head size of every layer. The KV cache has one layout."""
    specs = config.encoder + config.decoder
    if len({(spec.heads, spec.kv_heads, spec.head_size) for spec in specs}) > 1:
        raise ExportError(
            "the model's layers differ in the number or size of their heads, which cannot be served"
        )
    if not all(spec.is_servable for spec in specs):
        raise ExportError(
            f"the model's heads are {specs[0].head_size} wide, and only multiples of "
            f"{HEAD_MULTIPLE} can be served, with multiples of {2 * HEAD_MULTIPLE} rotated"
        )
    return specs[0]


def rotary_table(spec: AttentionSpec, max_positions: int) -> tuple[Floats, Floats]:
    """The cosines and the sines. LongRoPE's for a long sequence follow those for a short one."""
    rotary = spec.positions
    assert isinstance(rotary, Rotary)
    # A row's padding, and its draft tokens, may lie past the last real position.
    positions = torch.arange(max_positions + MAX_DRAFTS + 1)
    tables = [rotary_tables(rotary, spec.head_size, positions, long=True)]
    if rotary.scaling == "longrope":
        tables.insert(
            0, rotary_tables(rotary, spec.head_size, torch.arange(rotary.trained_positions))
        )
    cos, sin = (floats(torch.cat(parts)) for parts in zip(*tables, strict=True))
    return cos, sin


def rotary_constants(
    graph: GraphBuilder, spec: AttentionSpec, max_positions: int, dtype: DTypeLike = np.float32
) -> list[str]:
    """The `rotary_table` in a graph. Empty for a layer without rotary positions."""
    if not isinstance(spec.positions, Rotary):
        return []
    return [graph.constant(table.astype(dtype)) for table in rotary_table(spec, max_positions)]


def rotary_rows(graph: GraphBuilder, rotary: Rotary, positions: str) -> str:
    """Each token's row of a `rotary_table`. For LongRoPE, it depends on its sequence's length."""
    if rotary.scaling != "longrope":
        return positions
    trained = np.array(rotary.trained_positions, np.int32)
    is_long = graph.op("Greater", graph.input("text_lengths", np.int32, ["tokens"]), trained)
    return graph.op("Where", is_long, graph.op("Add", positions, trained), positions)


def write_rotation(
    graph: GraphBuilder, spec: AttentionSpec, table: Sequence[Operand], x: str, positions: str
) -> str:
    """Rotate the queries and the keys in x, where they lie before the values."""
    rotary = spec.positions
    assert isinstance(rotary, Rotary)
    op, rows = graph.op, graph.cast(rotary_rows(graph, rotary, positions), np.int64)
    widths = ints(spec.query_width + spec.kv_width, spec.kv_width)
    turned, values = graph.multi_op("Split", 2, x, widths, axis=-1)
    turned = op(
        "RotaryEmbedding",
        *(op("Unsqueeze", turned, ints(0)), *table, op("Reshape", rows, ints(1, -1))),
        num_heads=spec.heads + spec.kv_heads,
        rotary_embedding_dim=rotary.size(spec.head_size),
    )
    return op("Concat", op("Reshape", turned, ints(-1, widths[0])), values, axis=-1)


def window_bias(graph: GraphBuilder, spec: AttentionSpec, positions: str, bias: str | None) -> str:
    """A bias of [..., queries, keys] with the keys outside the window hidden, among one text's."""
    op, hidden = graph.op, np.array(HIDDEN_BIAS, np.float32)
    distances = op("Abs", op("Sub", positions, op("Unsqueeze", positions, ints(1))))
    is_near = op("Less", distances, np.array(spec.window, np.int32))
    return op("Where", is_near, bias or np.array(0, np.float32), hidden)


def bias_by_offset(model: Transformer, stack: str, spec: AttentionSpec) -> Floats | None:
    """The relative position bias as [offsets, heads]. Offset 0 is the middle row."""
    if not isinstance(spec.positions, RelativePositions):
        return None
    offsets = torch.arange(1 - model.config.max_positions, model.config.max_positions)
    return floats(getattr(model, stack).relative_bias(offsets, spec.positions, spec.causal))


def gather_bias(graph: GraphBuilder, by_offset: Floats, queries: str, keys: str) -> str:
    """The bias as [rows, heads, queries, keys], for positions of [rows, queries] and [keys]."""
    shifted = graph.op("Add", keys, np.array(len(by_offset) // 2, np.int32))
    offsets = graph.op("Sub", shifted, graph.op("Unsqueeze", queries, ints(-1)))
    return graph.op("Transpose", graph.op("Gather", by_offset, offsets), perm=[0, 3, 1, 2])


def trace_encoder(tracer: Tracer, model: Transformer, attention: Attention) -> Tensor:
    """Add the encoder's inputs and layers to the graph. Returns its hidden states."""
    config = model.config

    def by_token(name: str, dtype: DTypeLike = np.int32, *shape: int) -> Tensor:
        return tracer.tensor(tracer.graph.input(name, dtype, ["tokens", *shape]))

    features = config.input_features
    source = by_token("tokens", np.float32, features) if features else by_token("tokens")
    segments = by_token("segments") if config.segments else None
    return model.encode(source, by_token("positions"), attention, segments)


def write_encoder_output(
    tracer: Tracer, model: Transformer, memory: Tensor, slot_size: int
) -> None:
    """Output the hidden states or, for a decoder, cache the keys and values for cross-attention."""
    graph, dtype = tracer.graph, tracer.cache_type
    if not model.config.decoder:
        graph.output("states", np.float32, name_of(memory))
        return
    layers = list(map(name_of, model.cross_key_values(memory)))
    if dtype != np.float32:  # Each by itself, so that they are never all held in fp32.
        layers = [graph.cast(each, dtype) for each in layers]
    vectors = graph.op("Reshape", graph.op("Concat", *layers, axis=1), ints(-1, slot_size))
    _write_slots(graph, graph.input("cache", dtype, ["slots", slot_size]), vectors, dtype)


def trace_generator(
    tracer: Tracer, model: Transformer, hidden: Tensor
) -> tuple[str, str, ExternalArray, Floats | None]:
    """Returns the states of the `scored` tokens, their logits, and the exact weights and bias.

    The generator is the largest matrix product, and most tokens of a prompt do not need it.
    """
    graph, generator = tracer.graph, model.generator
    scored = graph.op("Gather", name_of(hidden), graph.input("scored", np.int32, ["scored"]))
    bias = floats(generator.bias) if model.config.generator_bias else None
    logits = name_of(model.logits(tracer.tensor(scored)))
    return scored, logits, tracer.matrices.table(generator.weight), bias


def write_cache_copy(
    graph: GraphBuilder, slot_size: int, dtype: DTypeLike, *, transfer: bool
) -> None:
    """Copy slots within a KV cache or, with `transfer`, from another, on their own device."""
    origin = graph.input("origin", dtype, ["origin_slots", slot_size]) if transfer else "cache"
    cache = graph.input("cache", dtype, ["slots", slot_size])
    vectors = graph.op("Gather", origin, graph.input("from_slots", np.int64, ["written"]))
    _write_slots(graph, cache, vectors, dtype)


def _write_slots(graph: GraphBuilder, cache: str, vectors: str, dtype: DTypeLike) -> None:
    # With `cache` and `new_cache` bound to the same memory, `ScatterND` writes in place.
    slots = graph.op("Unsqueeze", graph.input("to_slots", np.int64, ["written"]), ints(-1))
    graph.output("new_cache", dtype, graph.op("ScatterND", cache, slots, vectors))
