"""The graphs of a decoder for a GPU: in 16 bits, over a paged KV cache, and with fused operators.

No shape in them depends on a value, so a step can be recorded as a CUDA graph. The same trace gives
the CPU's reference, which computes in fp32 and has plain operators in place of `PagedAttention`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from attendant.export.lowering.common import head_layout, rotary_constants, write_rotation
from attendant.export.lowering.graph import MICROSOFT, GraphBuilder, Operand, ints
from attendant.export.lowering.linear import int4_product
from attendant.export.lowering.matrices import Int4Matrix, Matrices
from attendant.export.lowering.paged_reference import write_reference_attention
from attendant.export.lowering.tracing import Symbol, Tracer, name_of
from attendant.models.transformer.attention import Attention
from attendant.models.transformer.config import AttentionSpec, per_layer
from attendant.models.transformer.model import Transformer
from attendant.runtime.backends.kv_tensors import half_type
from attendant.runtime.bundle.files import Device

GROUP_SIZES = range(512, 31, -1)


def activation_type(matrices: Matrices, device: Device) -> np.dtype[Any]:
    half = matrices.quantization.half
    return half_type(half) if half and device == "cuda" else np.dtype(np.float32)


class PagedTracer(Tracer):
    """A `Tracer` that keeps all activations in one type, and fuses what CUDA has a kernel for."""

    def __init__(self, graph: GraphBuilder, matrices: Matrices, device: Device) -> None:
        super().__init__(graph, matrices, device)
        self.dtype = activation_type(matrices, device)

    def linear(self, x: Symbol, weight: Tensor, bias: Tensor | None) -> Symbol:
        graph, offset = self.graph, None if bias is None else self.constant(bias)
        if self._plan.precision == "int4" and weight not in self._plan.refined:
            matrix = self.matrices.quantized(weight)
            assert isinstance(matrix, Int4Matrix)
            product = int4_product(graph, self._rotate(x, weight).name, matrix, self.dtype)
            return Symbol(self, product) if offset is None else self.emit("Add", product, offset)
        stored = graph.constant(table := self.matrices.table(weight))
        typed = stored if table.dtype == self.dtype else graph.cast(stored, self.dtype)
        return self.emit("Gemm", x.name, typed, offset, transB=1)

    def rms_norm(self, x: Symbol, shape: object, weight: Tensor, eps: float) -> Symbol:
        fused = self._sum_and_norm("SkipSimplifiedLayerNormalization", x, [weight], eps)
        return fused or super().rms_norm(x, shape, weight, eps)

    def layer_norm(
        self, x: Symbol, shape: object, weight: Tensor, bias: Tensor | None, eps: float
    ) -> Symbol:
        weights = [weight] if bias is None else [weight, bias]
        fused = self._sum_and_norm("SkipLayerNormalization", x, weights, eps)
        return fused or super().layer_norm(x, shape, weight, bias, eps)

    def gelu(self, x: Symbol, approximate: str = "none") -> Symbol:
        return self.emit("FastGelu" if approximate == "tanh" else "Gelu", x.name, domain=MICROSOFT)

    def silu(self, x: Symbol, inplace: bool) -> Symbol:
        return self.emit("QuickGelu", x.name, alpha=1.0, domain=MICROSOFT)  # x * sigmoid(alpha x)

    def _sum_and_norm(
        self, kind: str, x: Symbol, weights: Sequence[Tensor], eps: float
    ) -> Symbol | None:
        """If x is a residual sum, one operator computes both it and its norm."""
        if (terms := self.graph.fuse(x.name, "Add")) is None:
            return None
        normed = self.emit(
            kind, *terms, *map(self.constant, weights), epsilon=eps, domain=MICROSOFT
        )
        self.graph.rename_outputs(normed.name, "", "", x.name)
        return normed


def write_paged_decoder(tracer: PagedTracer, model: Transformer) -> None:
    """The graph of one step. It outputs the `scored` tokens' logits, and the best token of each."""
    graph = tracer.graph
    tokens = tracer.tensor(graph.input("tokens", np.int32, ["tokens"]))
    if model.config.positions:
        graph.input("positions", np.int32, ["tokens"])
    hidden = model.decode(tokens, tracer.tensor("positions"), _PagedAttention(tracer, model))
    scored = graph.op("Gather", name_of(hidden), graph.input("scored", np.int32, ["scored"]))
    logits = graph.cast(name_of(model.logits(tracer.tensor(scored))), np.float32)
    graph.output("best", np.float32, _argmax(graph, logits, model.config.output_vocabulary))
    graph.output("logits", np.float32, logits)


def _argmax(graph: GraphBuilder, logits: str, vocabulary: int) -> str:
    """Each row's best token beside its logit. `TopK` gives a row one block of threads, so a
    vocabulary that divides into groups is searched in two stages."""
    op = graph.op
    size = next((size for size in GROUP_SIZES if vocabulary % size == 0), vocabulary)
    bests, places = graph.multi_op("TopK", 2, op("Reshape", logits, ints(0, -1, size)), ints(1))
    best, group = graph.multi_op("TopK", 2, op("Flatten", bests), ints(1))
    token = op(
        "Add",
        op("Mul", group, ints(size)),
        op("GatherElements", op("Flatten", places), group, axis=1),
    )
    return op("Concat", graph.cast(token, np.float32), best, axis=1)


def write_block_copy(graph: GraphBuilder, model: Transformer, dtype: np.dtype[Any]) -> None:
    """Copy blocks in place, in every layer."""
    origins = graph.input("from_blocks", np.int64, ["copies"])
    targets = graph.input("to_blocks", np.int64, ["copies", 1])
    for layer in range(len(model.config.decoder)):
        for name in _cache_inputs(graph, head_layout(model.config), layer, dtype):
            copied = graph.op("ScatterND", name, targets, graph.op("Gather", name, origins))
            graph.output(f"new_{name}", dtype, copied)


def _cache_inputs(
    graph: GraphBuilder, spec: AttentionSpec, layer: int, dtype: np.dtype[Any]
) -> list[str]:
    shape: list[int | str] = ["blocks", "block_tokens", spec.kv_heads, spec.head_size]
    return [graph.input(f"{part}_{layer}", dtype, shape) for part in ("keys", "values")]


class _PagedAttention(Attention):
    def __init__(self, tracer: PagedTracer, model: Transformer) -> None:
        self._tracer, self._config, graph = tracer, model.config, tracer.graph
        self._sequences = (
            graph.input("query_starts", np.int32, ["ends"]),
            graph.input("past_lengths", np.int32, ["rows"]),
            graph.input("block_table", np.int32, ["rows", "blocks_in_a_row"]),
        )
        self._rotary = per_layer(model.config.decoder, self._rotary_table)

    def self_attention(self, layer: int, query_key_value: Tensor) -> Tensor:
        graph, dtype, spec = self._tracer.graph, self._tracer.dtype, self._config.decoder[layer]
        x, rotary = name_of(query_key_value), self._rotary[layer]
        if spec.short_context:  # The operator rotates by position alone.
            positions = graph.input("positions", np.int32, ["tokens"])
            x, rotary = write_rotation(graph, spec, rotary, x, positions), []
        if self._config.query_key_norm:  # The operator has to know its input's width when loaded.
            x = graph.op("Reshape", x, ints(-1, sum(spec.query_key_value_widths)))
        cache = _cache_inputs(graph, spec, layer, dtype)
        write = self._fused if self._tracer.device == "cuda" else write_reference_attention
        output, *updated = write(graph, spec, x, cache, self._sequences, rotary)
        for name, value in zip(cache, updated, strict=True):
            graph.output(f"new_{name}", dtype, value)
        return self._tracer.tensor(output)

    @staticmethod
    def _fused(
        graph: GraphBuilder,
        spec: AttentionSpec,
        x: str,
        cache: Sequence[str],
        sequences: Sequence[str],
        rotary: Sequence[str],
    ) -> list[str]:
        unused: list[Operand] = [None] * 6
        return graph.multi_op(
            "PagedAttention",
            3,
            *(x, None, None, *cache, *sequences, *(rotary or (None, None)), *unused),
            # On the host: the most tokens in a query, then the most and the least in the longest
            # sequence. The last decides whether one sequence is split among blocks of threads.
            graph.input("bounds", np.int32, [3]),
            domain=MICROSOFT,
            num_heads=spec.heads,
            kv_num_heads=spec.kv_heads,
            scale=spec.scale,
            do_rotary=int(bool(rotary)),
            local_window_size=spec.window,
            softcap=spec.softcap,
        )

    def _rotary_table(self, spec: AttentionSpec) -> list[str]:
        tracer = self._tracer
        return rotary_constants(tracer.graph, spec, self._config.max_positions, tracer.dtype)
