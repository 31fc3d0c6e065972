"""The decoder's graph: append tokens to rows of the cache, and say what may come next."""

from typing import Any

import numpy as np
from torch import Tensor

from attendant.export.lowering.attention import FusedAttention, relative_bias
from attendant.export.lowering.graph import ints
from attendant.export.lowering.products import Floats
from attendant.export.lowering.selection import write_selection
from attendant.export.lowering.tracing import Tracer, floats, name_of
from attendant.models.transformer.model import Transformer

WEIGHTS_AFTER_SOFTMAX = 2


class _OverCache:
    """Each cache is an input and an output; bound to the same memory, it is updated in place."""

    def __init__(self, tracer: Tracer, model: Transformer) -> None:
        self._tracer = tracer
        self._config = model.config
        self._target = self._fused("lengths")

    def _fused(self, lengths: str) -> FusedAttention:
        graph = self._tracer.graph
        lengths = graph.input(lengths, np.int32, ["rows"])
        return FusedAttention(graph, self._config, lengths, self._tracer.cache_type)

    def _cache(self, side: str, layer: int) -> tuple[str, str]:
        heads = self._config.key_heads if side == "target" else self._config.heads
        shape: list[int | str] = ["rows", heads, f"{side}s", self._config.head_size]
        keys, values = (
            self._tracer.graph.input(f"{side}_{part}_{layer}", self._tracer.cache_type, shape)
            for part in ("keys", "values")
        )
        return keys, values

    def _finish(self, mixed: str, cache: tuple[str, str], after: list[str]) -> Tensor:
        graph = self._tracer.graph
        for name, value in zip(cache, after, strict=True):
            graph.output(f"new_{name}", self._tracer.cache_type, value)
        flat = graph.op("Reshape", mixed, ints(-1, self._config.attention_width))
        return self._tracer.tensor(flat)


class CachedAttention(_OverCache):
    """With an encoder. All rows of a run have the same number of tokens."""

    def __init__(self, tracer: Tracer, model: Transformer, positions: str) -> None:
        super().__init__(tracer, model)
        graph, config = tracer.graph, model.config
        self._source = self._fused("source_lengths")
        keys = self._target.key_positions()
        self._bias = relative_bias(graph, config, model.decoder, positions, keys, tracer.cache_type)
        self._by_row = graph.op("Concat", graph.op("Shape", positions), ints(-1), axis=0)
        rows = graph.op("Shape", positions, end=1)
        empty = graph.op("Concat", rows, ints(0, config.attention_width), axis=0)
        self._no_keys = self._source.to_own_type(graph.op("ConstantOfShape", empty))

    def over_self(self, layer: int, query_key_value: Tensor) -> Tensor:
        cache = self._cache("target", layer)
        mixed, *after = self._target.attend(
            self._split_rows(query_key_value), cache=cache, bias=self._bias
        )
        return self._finish(mixed, cache, after)

    def over_source(self, layer: int, query: Tensor) -> Tensor:
        cache = self._cache("source", layer)
        # CUDA's kernel does not give out its weights.
        asked: dict[str, Any] = (
            {"qk_output": WEIGHTS_AFTER_SOFTMAX} if self._tracer.device == "cpu" else {}
        )
        mixed, keys, values, *weights = self._source.attend(
            self._split_rows(query), new_keys=self._no_keys, cache=cache, causal=0, **asked
        )
        if weights:
            self._tracer.graph.output(f"attention_{layer}", np.float32, weights[0])
        return self._finish(mixed, cache, [keys, values])

    def _split_rows(self, x: Tensor) -> str:
        return self._tracer.graph.op("Reshape", name_of(x), self._by_row)


class RaggedAttention(_OverCache):
    """Without an encoder. The rows' tokens lie end to end, and are padded only for attention."""

    def __init__(self, tracer: Tracer, model: Transformer) -> None:
        super().__init__(tracer, model)
        graph = tracer.graph
        self._query_lengths = graph.input("query_lengths", np.int32, ["rows"])
        self._to_padded = graph.input("to_padded", np.int32, ["rows", "longest"])
        self._to_packed = graph.input("to_packed", np.int32, ["tokens"])

    def over_self(self, layer: int, query_key_value: Tensor) -> Tensor:
        op, cache = self._tracer.graph.op, self._cache("target", layer)
        padded = op("Gather", name_of(query_key_value), self._to_padded)
        mixed, *after = self._target.attend(padded, cache=cache, query_lengths=self._query_lengths)
        flat = name_of(self._finish(mixed, cache, after))
        return self._tracer.tensor(op("Gather", flat, self._to_packed))

    def over_source(self, layer: int, query: Tensor) -> Tensor:
        raise TypeError("a decoder alone has no cross-attention")


def write_decoder(tracer: Tracer, model: Transformer) -> None:
    graph = tracer.graph
    has_source = model.config.encoder_layers > 0
    shape: list[int | str] = ["rows", "queries"] if has_source else [1, "tokens"]
    tokens, positions = (graph.input(name, np.int32, shape) for name in ("tokens", "positions"))
    hidden = model.decode(
        tracer.tensor(graph.op("Reshape", tokens, ints(-1))),
        tracer.tensor(graph.op("Reshape", positions, ints(-1))),
        CachedAttention(tracer, model, positions) if has_source else RaggedAttention(tracer, model),
    )
    scored, logits, generator, bias = trace_generator(tracer, model, hidden)
    write_selection(graph, scored, logits, generator, bias)
    graph.output("logits", np.float32, logits)


def trace_generator(
    tracer: Tracer, model: Transformer, hidden: Tensor
) -> tuple[str, str, Floats, Floats | None]:
    """The states of the `scored` tokens and their logits, then the exact weights and bias.

    The generator is the largest product, and most tokens of a prompt need none of it.
    """
    graph, generator = tracer.graph, model.generator
    scored = graph.op("Gather", name_of(hidden), graph.input("scored", np.int32, ["scored"]))
    bias = floats(generator.bias) if model.config.generator_bias else None
    return scored, name_of(generator(tracer.tensor(scored))), floats(generator.weight), bias
