"""Lowers a linear layer to portable ONNX operators, in fp32, fp16 or int8."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import hadamard

from attendant.export.lowering.graph import MICROSOFT, GraphBuilder, ints

Floats = NDArray[np.float32]

# Without VNNI, x86 adds pairs of u8 * s8 products in 16 bits. 2 * 255 * 64 just fits.
WEIGHT_LEVELS = 64
ACTIVATION_LEVELS = 127
HALF_RANGE = 2**15


class LinearLowering(Protocol):
    def linear(self, x: str, weight: Floats, bias: Floats | None, *, signed: bool) -> str:
        """x W^T + b, for x of [tokens, in] and W of [out, in]. Unless `signed`, x >= 0."""
        ...


@dataclass(frozen=True)
class HadamardRotation:
    """Spreads an input's outliers: divides it by `scales`, then rotates each block of channels."""

    block: int
    scales: Floats | None = None

    def apply(self, graph: GraphBuilder, x: str, weight: Floats) -> tuple[str, Floats]:
        """Returns the rotated input and weight, whose product is the same as before."""
        if self.scales is not None:
            x = graph.op("Mul", x, 1 / self.scales)
        blocks = graph.op("MatMul", graph.op("Reshape", x, ints(-1, self.block)), self._turn)
        return graph.op("Reshape", blocks, ints(-1, weight.shape[1])), self.weights(weight)

    def inputs(self, x: Floats) -> Floats:
        return self._turned(x if self.scales is None else x / self.scales)

    def weights(self, weight: Floats) -> Floats:
        return self._turned(weight if self.scales is None else weight * self.scales)

    @property
    def _turn(self) -> Floats:
        turn: Floats = hadamard(self.block, np.float32) / np.float32(self.block**0.5)
        return turn

    def _turned(self, values: Floats) -> Floats:
        return (values.reshape(-1, self.block) @ self._turn).reshape(values.shape)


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


def quantize(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Symmetric quantization. Returns the int8 weights, and a scale for each output channel."""
    steps = np.maximum(np.abs(weight).max(axis=1) / WEIGHT_LEVELS, np.finfo(np.float32).tiny)
    return np.rint(weight / steps[:, None]).astype(np.int8), steps


def fake_quantize(weight: Floats) -> Floats:
    """The weights as they are after a round trip through int8."""
    rounded, steps = quantize(weight)
    values: Floats = rounded * steps[:, None]
    return values


class RefinedLinear:
    """About 14 bits from three int8 products: one as usual, and two for its rounding residuals.

    A product in fp32 would be as good, but its last bits would vary with the batch.
    """

    def __init__(self, graph: GraphBuilder, int8: LinearLowering) -> None:
        self._graph, self._int8 = graph, int8

    def linear(self, x: str, weight: Floats, bias: Floats | None, *, signed: bool) -> str:
        op, product = self._graph.op, partial(self._int8.linear, signed=True)
        peak = op("Max", op("ReduceMax", op("Abs", x), ints(-1)), np.array(1e-30, np.float32))
        step = op("Div", peak, np.array(ACTIVATION_LEVELS, np.float32))
        rounded = op("Mul", op("Round", op("Div", x, step)), step)
        of_weights = product(rounded, weight - fake_quantize(weight), None)
        of_inputs = product(op("Sub", x, rounded), weight, None)
        return op("Add", product(rounded, weight, bias), op("Add", of_weights, of_inputs))


class Int8Linear:
    """Dynamic quantization, with a scale for each output channel and one for each token.

    `DynamicQuantizeMatMul` would share one scale over the batch, and so let a request change
    another's result.
    """

    def __init__(self, graph: GraphBuilder, many_rows: bool = False) -> None:
        """`many_rows` spends three more small operators to save one pass over the activations."""
        self._graph, self._many_rows = graph, many_rows
        self._quantized: dict[str, tuple[str, str]] = {}

    def linear(self, x: str, weight: Floats, bias: Floats | None, *, signed: bool) -> str:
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

        rounded, steps = quantize(weight)
        scales = (steps / levels).astype(np.float32)
        product = op(
            "MatMulIntegerToFloat", activations, rounded.T, peak, scales, zero, domain=MICROSOFT
        )
        # The operator's own bias would be multiplied by the token's scale.
        return product if bias is None else op("Add", product, bias)
