"""The portable encoder and decoder graphs, which need ONNX Runtime alone, on a CPU or a GPU."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from torch import Tensor

from attendant.core.errors import ExportError
from attendant.export.lowering.common import (
    bias_by_offset,
    gather_bias,
    head_layout,
    rotary_constants,
    trace_encoder,
    trace_generator,
    window_bias,
    write_encoder_output,
    write_rotation,
)
from attendant.export.lowering.cross_attention import write_cross_attention_weights
from attendant.export.lowering.graph import MICROSOFT, Operand, ints
from attendant.export.lowering.top_k import write_top_k
from attendant.export.lowering.tracing import Tracer, name_of
from attendant.models.transformer.attention import Attention
from attendant.models.transformer.config import (
    AttentionSpec,
    RelativePositions,
    TransformerConfig,
    per_layer,
)
from attendant.models.transformer.model import Transformer
from attendant.runtime.bundle.files import Device

WEIGHTS_AFTER_SOFTMAX = 2


def write_encoder(tracer: Tracer, model: Transformer) -> None:
    memory = trace_encoder(tracer, model, _EncoderAttention(tracer, model))
    write_encoder_output(tracer, model, memory, head_layout(model.config).head_size)


def write_packed_encoder(tracer: Tracer, model: Transformer) -> None:
    """The encoder with unpadded attention, for which only CUDA has a kernel."""
    memory = trace_encoder(tracer, model, _PackedEncoderAttention(tracer, model))
    write_encoder_output(tracer, model, memory, head_layout(model.config).head_size)


def gets_packed_encoder(config: TransformerConfig, device: Device) -> bool:
    return device == "cuda" and not config.decoder and any(map(_can_pack, config.encoder))


def _can_pack(spec: AttentionSpec) -> bool:
    """Whether `PackedMultiHeadAttention` computes this without padding.

    It takes a bias too, but for most lengths only in its unfused kernel, which pads.
    """
    has_bias = isinstance(spec.positions, RelativePositions) or spec.window
    return spec.kv_heads == spec.heads and not (has_bias or spec.causal or spec.softcap)


def write_decoder(tracer: Tracer, model: Transformer) -> None:
    """The graph of one step: append tokens to rows of the KV cache, and predict the next ones."""
    graph, has_encoder = tracer.graph, bool(model.config.encoder)
    shape: list[int | str] = ["rows", "queries"] if has_encoder else [1, "tokens"]
    tokens, positions = (graph.input(name, np.int32, shape) for name in ("tokens", "positions"))
    attention = (_EncoderDecoderAttention if has_encoder else _DecoderOnlyAttention)(tracer, model)
    hidden = model.decode(
        tracer.tensor(graph.op("Reshape", tokens, ints(-1))),
        tracer.tensor(graph.op("Reshape", positions, ints(-1))),
        attention,
    )
    if isinstance(attention, _EncoderDecoderAttention) and tracer.device == "cuda":
        write_cross_attention_weights(tracer, model.config, attention.cross_queries)
    scored, logits, generator, bias = trace_generator(tracer, model, hidden)
    write_top_k(tracer, scored, logits, generator, bias, model.config.logit_softcap)
    graph.output("logits", np.float32, logits)


class _FusedAttention:
    """Writes a `GroupQueryAttention` node for each spec. The input `lengths` counts a row's keys.

    The nodes compute in the type of the KV cache. Their queries and results are fp32.
    """

    def __init__(
        self, tracer: Tracer, model: Transformer, specs: Sequence[AttentionSpec], lengths: str
    ) -> None:
        self._graph, self._dtype = tracer.graph, tracer.cache_type
        self._model, self._specs = model, specs
        self._graph.input(lengths, np.int32, ["rows"])
        self._last_keys = self._graph.op("Sub", lengths, np.array(1, np.int32))
        self._longest = self._graph.op("ReduceMax", lengths, keepdims=0)
        self._rotary = per_layer(specs, self._rotary_tables)

    def key_positions(self) -> str:
        """0, 1, ... up to the longest row."""
        return self._graph.op("Range", np.array(0, np.int32), self._longest, np.array(1, np.int32))

    def relative_biases(self, stack: str, queries: str, keys: str) -> list[str | None]:
        def bias(spec: AttentionSpec) -> str | None:
            if (by_offset := bias_by_offset(self._model, stack, spec)) is None:
                return None
            return gather_bias(self._graph, by_offset.astype(self._dtype), queries, keys)

        return per_layer(self._specs, bias)

    def rotated(self, layer: int, query_key_value: str, positions: str) -> str:
        """Apply LongRoPE to packed tokens. `attend` applies any other rotary positions."""
        if not (spec := self._specs[layer]).short_context:
            return query_key_value
        return write_rotation(self._graph, spec, self._rotary[layer], query_key_value, positions)

    def attend(
        self,
        layer: int,
        query: str,
        *,
        side: str | None = None,
        new_keys: Operand = None,
        bias: str | None = None,
        query_lengths: str | None = None,
        weights_as: str | None = None,
    ) -> str:
        """Returns [tokens, query_width] for a `query` of [rows, queries, ...].

        Without `new_keys`, `query` holds the queries, keys and values side by side. `side` names
        the half of the KV cache to use, and `weights_as` an output for the attention weights.
        """
        graph, spec = self._graph, self._specs[layer]
        rotary = [] if spec.short_context else self._rotary[layer]
        cache = [f"{side}_{part}_{layer}" for part in ("keys", "values") if side]
        for name in cache:
            graph.input(name, self._dtype, ["rows", spec.kv_heads, f"{side}s", spec.head_size])
        output, *others = graph.multi_op(
            "GroupQueryAttention",
            4 if weights_as else 3,
            *(self.to_cache_type(query), new_keys, new_keys, *(cache or (None, None))),
            *(self._last_keys, self._longest, *(rotary or (None, None))),
            *(None, bias, None, None, None, None, None, query_lengths),
            domain=MICROSOFT,
            num_heads=spec.heads,
            kv_num_heads=spec.kv_heads,
            scale=spec.scale,
            causal=None if spec.causal else 0,
            do_rotary=1 if rotary else None,
            local_window_size=spec.window if spec.causal else None,
            softcap=spec.softcap,
            qk_output=WEIGHTS_AFTER_SOFTMAX if weights_as else None,
        )
        output = self._to_fp32(output)
        if weights_as:
            graph.output(weights_as, np.float32, self._to_fp32(others[2]))
        # Bound to the same memory as its input, each of these is updated in place.
        for name, updated in zip(cache, others, strict=False):
            graph.output(f"new_{name}", self._dtype, updated)
        return graph.op("Reshape", output, ints(-1, spec.query_width))

    def to_cache_type(self, value: str) -> str:
        return value if self._dtype == np.float32 else self._graph.cast(value, self._dtype)

    def _to_fp32(self, value: str) -> str:
        return value if self._dtype == np.float32 else self._graph.cast(value, np.float32)

    def _rotary_tables(self, spec: AttentionSpec) -> list[str]:
        dtype = np.float32 if spec.short_context else self._dtype
        return rotary_constants(self._graph, spec, self._model.config.max_positions, dtype)


class _EncoderAttention(Attention):
    """An encoder's attention. Its sequences are packed, and padded only for this operator."""

    def __init__(self, tracer: Tracer, model: Transformer) -> None:
        self._tracer, graph = tracer, tracer.graph
        graph.input("to_padded", np.int32, ["rows", "longest"])
        graph.input("to_packed", np.int32, ["tokens"])
        self._fused = _FusedAttention(tracer, model, model.config.encoder, "lengths")
        keys = self._fused.key_positions()
        queries = graph.op("Unsqueeze", keys, ints(0))
        self._biases = self._fused.relative_biases("encoder", queries, keys)

        @cache
        def with_window(spec: AttentionSpec, bias: str | None) -> str | None:
            if spec.causal or not spec.window:  # The operator's own window looks back only.
                return bias
            wide = window_bias(graph, spec, keys, bias and graph.cast(bias, np.float32))
            return self._fused.to_cache_type(
                wide if bias else graph.op("Unsqueeze", wide, ints(0, 1))
            )

        self._biases = list(map(with_window, model.config.encoder, self._biases))

    def self_attention(self, layer: int, query_key_value: Tensor) -> Tensor:
        op = self._tracer.graph.op
        padded = op(
            "Gather", self._fused.rotated(layer, name_of(query_key_value), "positions"), "to_padded"
        )
        output = self._fused.attend(layer, padded, bias=self._biases[layer])
        return self._tracer.tensor(op("Gather", output, "to_packed"))


class _PackedEncoderAttention(Attention):
    """An encoder's attention over packed sequences. A layer that `_can_pack` refuses is padded."""

    def __init__(self, tracer: Tracer, model: Transformer) -> None:
        self._tracer, self._specs, graph = tracer, model.config.encoder, tracer.graph
        self._padded = (
            None if all(map(_can_pack, self._specs)) else _EncoderAttention(tracer, model)
        )
        graph.input("token_offset", np.int32, ["rows", "longest"])
        graph.input("cumulative_lengths", np.int32, ["bounds"])

        def rotary(spec: AttentionSpec) -> list[str]:
            if not _can_pack(spec):
                return []
            return rotary_constants(graph, spec, model.config.max_positions)

        self._rotary = per_layer(self._specs, rotary)

    def self_attention(self, layer: int, query_key_value: Tensor) -> Tensor:
        graph, spec, x = self._tracer.graph, self._specs[layer], name_of(query_key_value)
        if self._padded and not _can_pack(spec):
            return self._padded.self_attention(layer, query_key_value)
        if table := self._rotary[layer]:
            x = write_rotation(graph, spec, table, x, "positions")
        widths = ints(*spec.query_key_value_widths)
        output = graph.op(
            "PackedMultiHeadAttention",
            *graph.multi_op("Split", 3, graph.cast(x, np.float16), widths, axis=1),
            *(None, "token_offset", "cumulative_lengths"),
            domain=MICROSOFT,
            num_heads=spec.heads,
            scale=spec.scale,
        )
        return self._tracer.tensor(graph.cast(output, np.float32))


class _EncoderDecoderAttention(Attention):
    """The attention of an encoder-decoder's decoder. All rows of a run add equally many tokens."""

    def __init__(self, tracer: Tracer, model: Transformer) -> None:
        self._tracer, graph, specs = tracer, tracer.graph, model.config.decoder
        self._target = _FusedAttention(tracer, model, specs, "lengths")
        self._source = _FusedAttention(tracer, model, [s.cross for s in specs], "source_lengths")
        keys = self._target.key_positions()
        self._biases = self._target.relative_biases("decoder", "positions", keys)
        self._by_row = graph.op("Concat", graph.op("Shape", "positions"), ints(-1), axis=0)
        rows = graph.op("Shape", "positions", end=1)
        empty = graph.op("Concat", rows, ints(0, head_layout(model.config).kv_width), axis=0)
        self._no_keys = self._source.to_cache_type(graph.op("ConstantOfShape", empty))
        self.cross_queries: list[str] = []

    def self_attention(self, layer: int, query_key_value: Tensor) -> Tensor:
        rows, bias = self._split_rows(query_key_value), self._biases[layer]
        return self._tracer.tensor(self._target.attend(layer, rows, side="target", bias=bias))

    def cross_attention(self, layer: int, query: Tensor) -> Tensor:
        self.cross_queries.append(rows := self._split_rows(query))
        # CUDA's kernel does not give out its weights, so there they are computed from the queries.
        name = f"attention_{layer}" if self._tracer.device == "cpu" else None
        output = self._source.attend(
            layer, rows, side="source", new_keys=self._no_keys, weights_as=name
        )
        return self._tracer.tensor(output)

    def _split_rows(self, x: Tensor) -> str:
        return self._tracer.graph.op("Reshape", name_of(x), self._by_row)


class _DecoderOnlyAttention(Attention):
    """A decoder-only model's attention. Each row of a run adds its own number of tokens."""

    def __init__(self, tracer: Tracer, model: Transformer) -> None:
        if any(isinstance(spec.positions, RelativePositions) for spec in model.config.decoder):
            raise ExportError("a decoder-only model with a relative position bias cannot be served")
        self._tracer, graph = tracer, tracer.graph
        self._fused = _FusedAttention(tracer, model, model.config.decoder, "lengths")
        graph.input("query_lengths", np.int32, ["rows"])
        graph.input("to_padded", np.int32, ["rows", "longest"])
        graph.input("to_packed", np.int32, ["tokens"])

    def self_attention(self, layer: int, query_key_value: Tensor) -> Tensor:
        op = self._tracer.graph.op
        padded = op(
            "Gather", self._fused.rotated(layer, name_of(query_key_value), "positions"), "to_padded"
        )
        output = self._fused.attend(layer, padded, side="target", query_lengths="query_lengths")
        return self._tracer.tensor(op("Gather", output, "to_packed"))
