"""The parts of a Transformer's graphs that are the same in the portable and the native variant."""

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from attendant.core.errors import ExportError
from attendant.export.lowering.graph import GraphBuilder, ints
from attendant.export.lowering.linear import Floats
from attendant.export.lowering.tracing import Tracer, floats, name_of
from attendant.models.transformer.attention import Attention
from attendant.models.transformer.config import (
    HEAD_MULTIPLE,
    AttentionSpec,
    RelativePositions,
    Rotary,
    TransformerConfig,
)
from attendant.models.transformer.model import Transformer


def head_layout(config: TransformerConfig) -> AttentionSpec:
    """A spec with the head counts and head size of every layer. The KV cache has one layout."""
    specs = config.encoder + config.decoder
    if len({(spec.heads, spec.kv_heads, spec.head_size) for spec in specs}) > 1:
        raise ExportError(
            "the model's layers differ in the number or size of their heads, which cannot be served"
        )
    # `GroupQueryAttention` needs the multiple in each half of a head that it rotates.
    multiple = HEAD_MULTIPLE * (1 + any(isinstance(spec.positions, Rotary) for spec in specs))
    if specs[0].head_size % multiple:
        raise ExportError(
            f"the model's heads are {specs[0].head_size} wide, and only multiples of "
            f"{multiple} can be served"
        )
    return specs[0]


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
    key_values = graph.op("Concat", *map(name_of, model.cross_key_values(memory)), axis=1)
    vectors = graph.op("Reshape", key_values, ints(-1, slot_size))
    if dtype != np.float32:
        vectors = graph.cast(vectors, dtype)
    _write_slots(graph, graph.input("cache", dtype, ["slots", slot_size]), vectors, dtype)


def trace_generator(
    tracer: Tracer, model: Transformer, hidden: Tensor
) -> tuple[str, str, Floats, Floats | None]:
    """Returns the states of the `scored` tokens, their logits, and the fp32 weights and bias.

    The generator is the largest matrix product, and most tokens of a prompt do not need it.
    """
    graph, generator = tracer.graph, model.generator
    scored = graph.op("Gather", name_of(hidden), graph.input("scored", np.int32, ["scored"]))
    bias = floats(generator.bias) if model.config.generator_bias else None
    return scored, name_of(generator(tracer.tensor(scored))), floats(generator.weight), bias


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
