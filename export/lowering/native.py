"""The native variants of quantized graphs, which call the operators in `runtime/backends/kernels`.

All tokens are packed, and each names its row of the KV cache. So nothing is padded, one run takes
prefill and decode tokens together, and the beams of a sentence share one copy of its source.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from torch import Tensor

from attendant.export.lowering.common import (
    bias_by_offset,
    head_layout,
    rotary_rows,
    rotary_table,
    trace_encoder,
    trace_generator,
    write_encoder_output,
)
from attendant.export.lowering.graph import GraphBuilder, Operand
from attendant.export.lowering.matrices import (
    Floats,
    HadamardRotation,
    Int4Matrix,
    Int8Matrix,
    Matrices,
    Matrix,
    floats,
)
from attendant.export.lowering.tracing import Symbol, Tracer, name_of
from attendant.models.transformer.attention import Attention
from attendant.models.transformer.config import AttentionSpec, Rotary, per_layer
from attendant.models.transformer.model import Transformer
from attendant.runtime.backends.kernels import DOMAIN, LANES, PANEL, QUAD_BYTES
from attendant.runtime.backends.kv_tensors import NATIVE_CACHE
from attendant.runtime.backends.prepacking import MatrixPlace

SILU = 1.0, 0.0
GELU = 2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715
"""The a and b of the operator `Activate`. GELU is its tanh approximation."""
RESIDUAL_PLACES = {"Linear": 8, "LinearInt4": 6}
GATE_PLACE, BLOCK_PLACE = 3, 4


class NativeTracer(Tracer):
    """A `Tracer` that lowers linear layers, norms and activations to our own operators.

    A sum, a gate or a rotation joins the operator before it, as each operator costs a step time.
    It adds each matrix to `places`, from which the graph's input `panels` is prepacked.
    """

    def __init__(self, graph: GraphBuilder, matrices: Matrices, places: list[MatrixPlace]) -> None:
        super().__init__(graph, matrices)
        self._places, self._firsts = places, dict[int, int]()
        self._panels = graph.input("panels", np.int8, ["quads", QUAD_BYTES])
        self.cache_type = NATIVE_CACHE

    def grouped_linear(self, x: Symbol, counts: Symbol, weights: Sequence[Tensor]) -> Symbol:
        x, matrices = self._rotate(x, weights[0]), list(map(self.matrices.quantized, weights))
        sizes = self.graph.cast(counts.name, np.int32)
        return Symbol(self, self._linear(x.name, matrices, None, x.signed, sizes))

    def rms_norm(self, x: Symbol, _shape: object, weight: Tensor, eps: float) -> Symbol:
        return self.emit("Norm", x.name, floats(weight), _float(eps), _int(False), domain=DOMAIN)

    def layer_norm(
        self, x: Symbol, _shape: object, weight: Tensor, bias: Tensor | None, eps: float
    ) -> Symbol:
        settings = _float(eps), _int(True), None if bias is None else floats(bias)
        return self.emit("Norm", x.name, floats(weight), *settings, domain=DOMAIN)

    def gelu(self, x: Symbol, approximate: str = "none") -> Symbol:
        return self.emit("Activate", x.name, *map(_float, GELU), domain=DOMAIN)

    def silu(self, x: Symbol, inplace: bool) -> Symbol:
        return self.emit("Activate", x.name, *map(_float, SILU), domain=DOMAIN)

    def add(self, x: Symbol, change: Symbol) -> Symbol:
        for kind, place in RESIDUAL_PLACES.items():
            if fused := self._with_input(change.name, kind, place, x.name):
                return Symbol(self, fused)
        return super().add(x, change)

    def multiply(self, x: Symbol, gate: Symbol) -> Symbol:
        fused = self._with_input(x.name, "Activate", GATE_PLACE, gate.name)
        return Symbol(self, fused) if fused else super().multiply(x, gate)

    def _with_input(self, value: str, kind: str, place: int, operand: Operand) -> str | None:
        """Write the last node again with one more input, if it is of this kind and made `value`."""
        if (inputs := self.graph.fuse(value, kind)) is None:
            return None
        assert len(inputs) <= place
        return self.graph.op(kind, *inputs, *[None] * (place - len(inputs)), operand, domain=DOMAIN)

    def _hadamard(self, x: str, rotation: HadamardRotation, width: int) -> str:
        if rotation.block < LANES:
            return super()._hadamard(x, rotation, width)
        block = _int(rotation.block)
        fused = self._with_input(x, "Activate", BLOCK_PLACE, block)
        return fused or self.graph.op("Hadamard", x, block, domain=DOMAIN)

    def _product(self, x: str, matrix: Matrix, bias: Floats | None, *, signed: bool) -> str:
        return self._linear(x, [matrix], bias, signed, None)

    def _linear(
        self, x: str, matrices: Sequence[Matrix], bias: Floats | None, signed: bool, counts: Operand
    ) -> str:
        first, steps = (
            _int(self._place(matrices)),
            np.concatenate([each.steps for each in matrices]),
        )
        op = partial(self.graph.op, domain=DOMAIN)
        if isinstance(matrices[0], Int4Matrix):
            return op("LinearInt4", x, self._panels, first, steps, bias, counts)
        sums = [each.sums for each in matrices if isinstance(each, Int8Matrix)]
        padded = np.pad(sums, [(0, 0), (0, -len(sums[0]) % PANEL)]).ravel()
        return op("Linear", x, self._panels, first, padded, steps, _int(128 * signed), bias, counts)

    def _place(self, matrices: Sequence[Matrix]) -> int:
        """Put matrices one after another among the panels. Returns the first one's first quad."""
        if (key := id(matrices[0])) not in self._firsts:
            self._firsts[key] = -(-self._places[-1].end // QUAD_BYTES) if self._places else 0
            start = self._firsts[key] * QUAD_BYTES
            for matrix in matrices:
                self._places.append(matrix.place(start))
                start = self._places[-1].end
        return self._firsts[key]


def write_native_encoder(tracer: NativeTracer, model: Transformer) -> None:
    memory = trace_encoder(tracer, model, _EncoderAttention(tracer, model))
    write_encoder_output(tracer, model, memory, head_layout(model.config).kv_width)


def write_native_decoder(tracer: NativeTracer, model: Transformer) -> None:
    graph = tracer.graph
    tokens, positions = map(tracer.tensor, _inputs(graph, "tokens", "positions"))
    hidden = model.decode(tokens, positions, _DecoderAttention(tracer, model))
    scored, logits, generator, bias = trace_generator(tracer, model, hidden)
    cap = _float(model.config.logit_softcap or 0)
    wanted = graph.input("candidate_counts", np.int32, ["scored"])
    best = graph.multi_op("Select", 2, logits, scored, generator, wanted, bias, cap, domain=DOMAIN)
    graph.output("candidates", np.int32, best[0])
    graph.output("log_probs", np.float32, best[1])
    graph.output("logits", np.float32, logits)


class _NativeAttention(Attention):
    """Applies a layer's rotary positions or relative bias, by the graph's input `positions`."""

    def __init__(self, tracer: Tracer, model: Transformer, stack: str) -> None:
        self._tracer, self._model, self._stack = tracer, model, stack
        self._specs: Sequence[AttentionSpec] = getattr(model.config, stack)
        self._tables = per_layer(self._specs, self._position_table)

    def _position_table(self, spec: AttentionSpec) -> tuple[str, str] | None:
        """Each token's row in the table, and the table."""
        graph = self._tracer.graph
        if isinstance(spec.positions, Rotary):
            table = np.stack(rotary_table(spec, self._model.config.max_positions), axis=1)
            return rotary_rows(graph, spec.positions, "positions"), graph.constant(table)
        by_offset = bias_by_offset(self._model, self._stack, spec)
        return None if by_offset is None else ("positions", graph.constant(by_offset.T))

    def _attend(self, kind: str, layer: int, query_key_value: Tensor, *keys: Operand) -> Tensor:
        op, x = self._tracer.graph.op, name_of(query_key_value)
        spec, table = self._specs[layer], self._tables[layer]
        if table and isinstance(spec.positions, Rotary):
            sizes = _int(spec.heads + spec.kv_heads), _int(spec.head_size)
            x, table = op("Rotate", x, *table, *sizes, domain=DOMAIN), None
        limits = _int(spec.window or 0), _float(spec.softcap or 0)
        return self._tracer.tensor(
            op(kind, x, *keys, *table or (None, None), *limits, domain=DOMAIN)
        )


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
