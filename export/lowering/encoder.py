"""The encoder's graph: read a batch of sources. For a decoder, write their keys and values."""

import numpy as np
from torch import Tensor

from attendant.export.lowering.attention import FusedAttention, relative_bias
from attendant.export.lowering.cache_copy import cache_input, slots_input
from attendant.export.lowering.graph import ints
from attendant.export.lowering.tracing import Tracer, name_of
from attendant.models.transformer.attention import Attention
from attendant.models.transformer.model import Transformer


class PackedAttention:
    """The sources' tokens lie end to end, and are padded only for the attention itself."""

    def __init__(self, tracer: Tracer, model: Transformer) -> None:
        graph = tracer.graph
        self._tracer = tracer
        self._width = model.config.attention_width
        self._to_padded = graph.input("to_padded", np.int32, ["rows", "longest"])
        self._to_packed = graph.input("to_packed", np.int32, ["tokens"])
        lengths = graph.input("lengths", np.int32, ["rows"])
        self._fused = FusedAttention(graph, model.config, lengths, tracer.cache_type)
        keys = self._fused.key_positions()
        queries = graph.op("Unsqueeze", keys, ints(0))
        self._bias = relative_bias(
            graph, model.config, model.encoder, queries, keys, tracer.cache_type
        )

    def over_self(self, layer: int, query_key_value: Tensor) -> Tensor:
        op = self._tracer.graph.op
        padded = op("Gather", name_of(query_key_value), self._to_padded)
        mixed, *_ = self._fused.attend(padded, bias=self._bias, causal=0)
        flat = op("Reshape", mixed, ints(-1, self._width))
        return self._tracer.tensor(op("Gather", flat, self._to_packed))

    def over_source(self, layer: int, query: Tensor) -> Tensor:
        raise TypeError("an encoder has no cross-attention")


def trace_encoder(tracer: Tracer, model: Transformer, attention: Attention) -> Tensor:
    """The encoder's states, from inputs that this adds to the graph."""
    config = model.config

    def integers(name: str) -> Tensor:
        return tracer.tensor(tracer.graph.input(name, np.int32, ["tokens"]))

    tokens = (
        tracer.tensor(tracer.graph.input("tokens", np.float32, ["tokens", config.vocabulary]))
        if config.patch_size
        else integers("tokens")
    )
    segments = integers("segments") if config.segments else None
    return model.encode(tokens, integers("positions"), attention, segments)


def write_encoder(tracer: Tracer, model: Transformer) -> None:
    memory = trace_encoder(tracer, model, PackedAttention(tracer, model))
    finish_encoder(tracer, model, memory, model.config.head_size)


def finish_encoder(tracer: Tracer, model: Transformer, memory: Tensor, slot_size: int) -> None:
    """Output the states, or write what a decoder needs of them into its cache."""
    graph = tracer.graph
    if not model.config.decoder_layers:
        graph.output("states", np.float32, name_of(memory))
        return

    key_values = graph.op("Concat", *map(name_of, model.remember(memory)), axis=1)
    vectors = graph.op("Reshape", key_values, ints(-1, slot_size))
    if (dtype := tracer.cache_type) != np.float32:
        vectors = graph.cast(vectors, dtype)
    cache = cache_input(graph, slot_size, dtype)
    graph.output("new_cache", dtype, graph.op("ScatterND", cache, slots_input(graph), vectors))
