"""Lowers a linear layer to portable ONNX operators, in each precision.

Each computes x W^T + b, for x of [tokens, in] and W of [out, in]. Unless `signed`, x >= 0.
"""

from collections.abc import Collection
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from attendant.export.lowering.graph import MICROSOFT, GraphBuilder, ints
from attendant.export.lowering.matrices import (
    ACTIVATION_LEVELS,
    Floats,
    Int4Matrix,
    Int8Matrix,
    Matrix,
)
from attendant.runtime.backends.kernels import BLOCK

HALF_RANGE = 2**15
INT8_ACTIVATIONS = 4
"""The `accuracy_level` at which `MatMulNBits` quantizes its input."""


class Fp32Linear:
    def __init__(self, graph: GraphBuilder) -> None:
        self._graph = graph

    def linear(self, x: str, weight: Floats, bias: Floats | None, *, signed: bool) -> str:
        return self._graph.op("Gemm", x, weight, bias, transB=1)


class Fp16Linear:
    """Only the matrix product is in fp16. The residual stream and the norms stay in fp32.

    T5's activations pass 65,504, fp16's largest number. So a token that is not fresh from a norm is
    divided by its peak before the product, and multiplied by it afterwards.
    """

    def __init__(self, graph: GraphBuilder, normed: Collection[str]) -> None:
        self._graph = graph
        self._normed = normed

    def linear(self, x: str, weight: Floats, bias: Floats | None, *, signed: bool) -> str:
        op = self._graph.op
        if x in self._normed:
            product = self._product(x, weight)
        else:
            # With inputs within 1, no output is larger than its weights' absolute sum.
            shrink = max(float(np.abs(weight).sum(axis=1).max()) / HALF_RANGE, 1)
            peak = op("ReduceMax", op("Abs", x) if signed else x, ints(-1))
            peak = op("Max", peak, np.array(1, np.float32))
            factor = op("Mul", peak, np.array(shrink, np.float32)) if shrink > 1 else peak
            product = op("Mul", self._product(op("Div", x, peak), weight / shrink), factor)
        return product if bias is None else op("Add", product, bias)

    def _product(self, x: str, weight: Floats) -> str:
        graph = self._graph
        half = graph.op("Gemm", graph.cast(x, np.float16), weight.astype(np.float16), transB=1)
        return graph.cast(half, np.float32)


def int4_product(
    graph: GraphBuilder, x: str, matrix: Int4Matrix, dtype: DTypeLike = np.float32
) -> str:
    """x W^T, for x of this type. ONNX Runtime converts the scales when it loads the graph."""
    scales = graph.cast(graph.constant(matrix.scales), np.float32)
    product = partial(
        graph.op,
        "MatMulNBits",
        K=matrix.inputs,
        N=len(matrix.steps),
        bits=4,
        block_size=BLOCK,
        accuracy_level=INT8_ACTIVATIONS,
        domain=MICROSOFT,
    )
    if dtype == np.float32:  # Steps that come last spare the loading another copy of all scales.
        return graph.op("Mul", product(x, matrix.codes, scales, matrix.zeros), matrix.steps)
    scales = graph.cast(graph.op("Mul", scales, matrix.steps[:, None]), dtype)
    return product(x, matrix.codes, scales, matrix.zeros)


class QuantizedLinear:
    """Quantizes the input as it comes, with a scale for each token.

    `DynamicQuantizeMatMul` would share one scale over the batch, and so let a request change
    another's result.
    """

    def __init__(self, graph: GraphBuilder, many_rows: bool = False) -> None:
        """`many_rows` spends three more small operators to save one pass over the activations."""
        self._graph, self._many_rows = graph, many_rows
        self._quantized: dict[str, tuple[str, str]] = {}

    def linear(self, x: str, matrix: Matrix, bias: Floats | None, *, signed: bool) -> str:
        product = (
            int4_product(self._graph, x, matrix)
            if isinstance(matrix, Int4Matrix)
            else self._int8(x, matrix, signed)
        )
        # The int8 operator's own bias would be multiplied by the token's scale.
        return product if bias is None else self._graph.op("Add", product, bias)

    def _int8(self, x: str, matrix: Int8Matrix, signed: bool) -> str:
        levels, zero = ACTIVATION_LEVELS if signed else 255, np.array(128 * signed, np.uint8)
        op = self._graph.op
        if x not in self._quantized:
            peak = op("ReduceMax", op("Abs", x) if signed else x, ints(-1))
            # A row of zeros divides to NaN. That becomes some byte, which its scale of 0 erases.
            step = np.array(1 / levels, np.float32)
            if self._many_rows:
                each = op("Reshape", op("Mul", peak, step), ints(-1))
                made = op("QuantizeLinear", x, each, op("Expand", zero, op("Shape", each)), axis=0)
            else:
                made = op("QuantizeLinear", op("Div", x, peak), step, zero)
            self._quantized[x] = made, peak
        activations, peak = self._quantized[x]
        scales = matrix.steps / np.float32(levels)
        return op(
            "MatMulIntegerToFloat", activations, matrix.codes, peak, scales, zero, domain=MICROSOFT
        )
