"""The native variants of the int8 graphs, which call the operators in `runtime/backends/kernels`.

All tokens are packed, and each names its row of the KV cache. So nothing is padded, one run takes
prefill and decode tokens together, and the beams of a sentence share one copy of its source.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from attendant.export.lowering.common import (
    bias_by_offset,
    head_layout,
    trace_encoder,
    trace_generator,
    write_encoder_output,
)
from attendant.export.lowering.graph import GraphBuilder, Operand
from attendant.export.lowering.linear import Floats, HadamardRotation, quantize
from attendant.export.lowering.tracing import Symbol, Tracer, floats, name_of
from attendant.models.transformer.attention import Attention
from attendant.models.transformer.config import AttentionSpec, Rotary, per_layer
from attendant.models.transformer.model import Transformer
from attendant.models.transformer.positions import rotary_tables
from attendant.runtime.backends.kernels import DOMAIN, LANES, PANEL, QUAD, QUAD_BYTES
from attendant.runtime.backends.kv_tensors import NATIVE_CACHE


class NativeLinear:
    """Prepacks each matrix for the int8 kernel, into a file that is the graph's input `panels`."""

    def __init__(self, graph: GraphBuilder, file: BinaryIO) -> None:
        self._graph, self._file = graph, file
        self._prepacked = graph.input("panels", np.int8, ["quads", QUAD_BYTES])

    def linear(self, x: str, weight: Floats, bias: Floats | None, *, signed: bool) -> str:
        rounded, scales = quantize(weight)
        padded = np.pad(rounded, [(0, -len(rounded) % PANEL), (0, -rounded.shape[1] % LANES)])
        first = _int(self._file.tell() // QUAD_BYTES)
        self._file.write(
            padded.reshape(len(padded) // PANEL, PANEL, -1, QUAD).swapaxes(1, 2).tobytes()
        )
        weights = self._prepacked, first, padded.sum(1, np.int32), scales
        return self._graph.op("Linear", x, *weights, _int(128 * signed), bias, domain=DOMAIN)


class NativeTracer(Tracer):
    """A `Tracer` that lowers linear layers and norms to our own operators."""

    def __init__(
        self,
        graph: GraphBuilder,
        prepacked: BinaryIO,
        rotations: Mapping[Tensor, HadamardRotation] | None,
        refined: Collection[Tensor],
    ) -> None:
        super().__init__(graph, "int8", rotations, refined=refined)
        self._linear = NativeLinear(graph, prepacked)
        self.cache_type = NATIVE_CACHE

    def rms_norm(self, x: Symbol, _shape: object, weight: Tensor, eps: float) -> Symbol:
        return self.emit("Norm", x.name, floats(weight), _float(eps), _int(False), domain=DOMAIN)

    def layer_norm(
        self, x: Symbol, _shape: object, weight: Tensor, bias: Tensor | None, eps: float
    ) -> Symbol:
        settings = _float(eps), _int(True), None if bias is None else floats(bias)
        return self.emit("Norm", x.name, floats(weight), *settings, domain=DOMAIN)


def write_native_encoder(tracer: NativeTracer, model: Transformer) -> None:
    memory = trace_encoder(tracer, model, _EncoderAttention(tracer, model))
    write_encoder_output(tracer, model, memory, head_layout(model.config).kv_width)


def write_native_decoder(tracer: NativeTracer, model: Transformer) -> None:
    graph = tracer.graph
    tokens, positions = map(tracer.tensor, _inputs(graph, "tokens", "positions"))
    hidden = model.decode(tokens, positions, _DecoderAttention(tracer, model))
    scored, logits, generator, bias = trace_generator(tracer, model, hidden)
    wanted = graph.input("candidate_counts", np.int32, ["scored"])
    best = graph.multi_op("Select", 2, logits, scored, generator, wanted, bias, domain=DOMAIN)
    graph.output("candidates", np.int32, best[0])
    graph.output("log_probs", np.float32, best[1])
    graph.output("logits", np.float32, logits)


class _NativeAttention(Attention):
    """Applies a layer's rotary positions or relative bias, by the graph's input `positions`."""

    def __init__(self, tracer: Tracer, model: Transformer, stack: str) -> None:
        self._tracer, self._model, self._stack = tracer, model, stack
        self._specs: Sequence[AttentionSpec] = getattr(model.config, stack)
        self._tables = per_layer(self._specs, self._position_table)

    def _position_table(self, spec: AttentionSpec) -> str | None:
        if isinstance(spec.positions, Rotary):
            positions = torch.arange(self._model.config.max_positions)
            tables = rotary_tables(spec.positions, spec.head_size, positions)
            return self._tracer.graph.constant(floats(torch.stack(tables, dim=1)))
        by_offset = bias_by_offset(self._model, self._stack, spec)
        return None if by_offset is None else self._tracer.graph.constant(by_offset.T)

    def _attend(self, kind: str, layer: int, query_key_value: Tensor, *keys: Operand) -> Tensor:
        op, x = self._tracer.graph.op, name_of(query_key_value)
        spec, table = self._specs[layer], self._tables[layer]
        if isinstance(spec.positions, Rotary):
            x = op("Rotate", x, "positions", table, _int(spec.heads + spec.kv_heads), domain=DOMAIN)
        elif table:
            keys += ("positions", table)
        return self._tracer.tensor(op(kind, x, *keys, domain=DOMAIN))


class _EncoderAttention(_NativeAttention):
    """Each token attends within its own sequence of the packed batch."""

    def __init__(self, tracer: Tracer, model: Transformer) -> None:
        super().__init__(tracer, model, "encoder")
        self._starts, self._lengths = _inputs(tracer.graph, "text_starts", "text_lengths")

    def self_attention(self, layer: int, query_key_value: Tensor) -> Tensor:
        spec = self._specs[layer]
        visible = (
            self._tracer.graph.op("Add", "positions", _int(1)) if spec.causal else self._lengths
        )
        keys = self._starts, visible, *_settings(spec)
        return self._attend("PackedAttention", layer, query_key_value, *keys)


class _DecoderAttention(_NativeAttention):
    """Each token attends to its row of the KV cache, to which self-attention appends in place."""

    def __init__(self, tracer: Tracer, model: Transformer) -> None:
        super().__init__(tracer, model, "decoder")
        graph, width = tracer.graph, head_layout(model.config).kv_width
        for side in ("target", "source") if model.config.encoder else ("target",):
            graph.input(side, NATIVE_CACHE, ["parts", "rows", 1, f"{side}s", width])
            _inputs(graph, f"{side}_rows", f"{side}_lengths")
        if model.config.encoder:
            graph.input("kept_weights", np.int32, [])

    def self_attention(self, layer: int, query_key_value: Tensor) -> Tensor:
        return self._attend("CachedAttention", layer, query_key_value, *self._keys("target", layer))

    def cross_attention(self, layer: int, query: Tensor) -> Tensor:
        graph, operands = self._tracer.graph, (name_of(query), *self._keys("source", layer))
        output, weights = graph.multi_op(
            "SourceAttention", 2, *operands, "kept_weights", domain=DOMAIN
        )
        graph.output(f"attention_{layer}", np.float32, weights)
        return self._tracer.tensor(output)

    def _keys(self, side: str, layer: int) -> tuple[Operand, ...]:
        return f"{side}_rows", f"{side}_lengths", *_settings(self._specs[layer]), side, _int(layer)


def _settings(spec: AttentionSpec) -> tuple[Operand, ...]:
    return _int(spec.kv_heads), _int(spec.head_size), _float(spec.scale)


def _inputs(graph: GraphBuilder, *names: str) -> list[str]:
    """Add inputs that hold one integer for each token."""
    return [graph.input(name, np.int32, ["tokens"]) for name in names]


def _int(value: int) -> Operand:
    return np.array(value, np.int32)


def _float(value: float) -> Operand:
    return np.array(value, np.float32)
