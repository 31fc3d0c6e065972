"""Symbolic tracing: runs the PyTorch modules on symbols, so that they write their own ONNX graph.

PyTorch hands any call with a `Symbol` among its arguments to `Symbol.__torch_function__`, which
adds the matching ONNX node. The forward pass thus exists once, in `attendant.models`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from torch import Tensor

from attendant.core.errors import ExportError
from attendant.export.lowering.graph import GraphBuilder, Operand, ints
from attendant.export.lowering.linear import Fp16Linear, Fp32Linear, QuantizedLinear
from attendant.export.lowering.matrices import (
    ACTIVATION_LEVELS,
    Floats,
    HadamardRotation,
    Matrices,
    Matrix,
    floats,
)
from attendant.export.lowering.routing import write_combine, write_dispatch
from attendant.models.transformer.config import Experts
from attendant.models.transformer.convolutions import KERNEL
from attendant.models.transformer.experts import Routing
from attendant.runtime.backends.kv_tensors import cache_type
from attendant.runtime.bundle.files import QUANTIZED, Device


def name_of(tensor: Tensor) -> str:
    """The graph's name for what a traced module returned."""
    return cast(Symbol, tensor).name


class Tracer:
    """Lowers PyTorch calls to ONNX nodes, with a method named for each function that is called."""

    dtype: np.dtype[Any] = np.dtype(np.float32)
    """Of the activations."""

    def __init__(
        self,
        graph: GraphBuilder,
        matrices: Matrices,
        device: Device = "cpu",
        many_rows: bool = False,
    ) -> None:
        self.graph, self.matrices, self.device = graph, matrices, device
        self._plan = matrices.quantization
        self._is_quantized = self._plan.precision in QUANTIZED
        self.cache_type = cache_type(self._plan.precision)
        self._normed: set[str] = set()
        self._rotated: dict[tuple[str, HadamardRotation], str] = {}
        is_half = self._plan.precision == "fp16"
        self._unquantized = Fp16Linear(graph, self._normed) if is_half else Fp32Linear(graph)
        self._quantized = QuantizedLinear(graph, many_rows)

    def tensor(self, name: str) -> Tensor:
        """The graph's value `name` as a `Symbol`, typed so that it can be passed to a module."""
        return cast(Tensor, Symbol(self, name))

    def emit(self, kind: str, *operands: Operand, **attributes: Any) -> "Symbol":
        return Symbol(self, self.graph.op(kind, *operands, **attributes))

    def constant(self, values: Tensor | float) -> Operand:
        """Small weights or a number, in the type of the activations."""
        return np.asarray(values if isinstance(values, float | int) else floats(values)).astype(
            self.dtype
        )

    def embedding(self, ids: "Symbol", table: Tensor, **_training: object) -> "Symbol":
        rows = self.graph.op("Gather", stored := self.matrices.table(table), ids.name)
        return Symbol(
            self, rows if stored.dtype == self.dtype else self.graph.cast(rows, self.dtype)
        )

    def linear(self, x: "Symbol", weight: Tensor, bias: Tensor | None) -> "Symbol":
        offset = None if bias is None else floats(bias)
        if not self._is_quantized:
            return Symbol(
                self, self._unquantized.linear(x.name, floats(weight), offset, signed=x.signed)
            )
        x = self._rotate(x, weight)
        if self._plan.precision == "int8" and weight in self._plan.refined:
            return Symbol(self, self._refined_product(x.name, weight, offset))
        matrix = self.matrices.quantized(weight)
        return Symbol(self, self._product(x.name, matrix, offset, signed=x.signed))

    def dispatch(self, x: "Symbol", router: Tensor, experts: Experts) -> tuple[Tensor, Routing]:
        copies, *routing = map(
            self.tensor, write_dispatch(self.graph, x.name, floats(router), experts)
        )
        return copies, Routing(*routing)

    def grouped_linear(self, x: "Symbol", counts: "Symbol", weights: Sequence[Tensor]) -> "Symbol":
        groups = self.graph.multi_op("Split", len(weights), x.name, counts.name)
        pairs = zip(groups, weights, strict=True)
        return self.cat(
            [self.linear(Symbol(self, rows), weight, None) for rows, weight in pairs], 0
        )

    def combine(self, results: "Symbol", routing: Routing) -> "Symbol":
        places, weights = name_of(routing.places), name_of(routing.weights)
        return Symbol(self, write_combine(self.graph, results.name, places, weights))

    def unfold_frames(self, x: "Symbol", frames: int, channels: int, stride: int) -> "Symbol":
        op, margin = self.graph.op, ints(KERNEL // 2, KERNEL // 2)
        padded = op("Pad", op("Reshape", x.name, ints(-1, frames, channels)), margin, None, ints(1))
        near = np.arange(0, frames, stride)[:, None] + np.arange(KERNEL)
        return self.emit("Reshape", op("Gather", padded, near, axis=1), ints(-1, KERNEL * channels))

    def add(self, x: "Symbol", change: "Symbol") -> "Symbol":
        return self.emit("Add", x.name, change.name)

    def multiply(self, x: "Symbol", gate: "Symbol") -> "Symbol":
        return self.emit("Mul", x.name, gate.name)

    def cat(self, parts: Sequence["Symbol"], dim: int) -> "Symbol":
        return self.emit("Concat", *(part.name for part in parts), axis=dim)

    def rms_norm(self, x: "Symbol", _shape: object, weight: Tensor, eps: float) -> "Symbol":
        return self._norm("RMSNormalization", x.name, self.constant(weight), epsilon=eps)

    def layer_norm(
        self, x: "Symbol", _shape: object, weight: Tensor, bias: Tensor | None, eps: float
    ) -> "Symbol":
        offset = None if bias is None else self.constant(bias)
        return self._norm("LayerNormalization", x.name, self.constant(weight), offset, epsilon=eps)

    def relu(self, x: "Symbol", inplace: bool) -> "Symbol":
        return Symbol(self, self.graph.op("Relu", x.name), signed=False)

    def gelu(self, x: "Symbol", approximate: str = "none") -> "Symbol":
        # The faster tanh approximation is off by less than 0.001, far below int8's own rounding.
        return self.emit("Gelu", x.name, approximate="tanh" if self._is_quantized else approximate)

    def tanh(self, x: "Symbol") -> "Symbol":
        return self.emit("Tanh", x.name)

    def silu(self, x: "Symbol", inplace: bool) -> "Symbol":
        return x * self.emit("Sigmoid", x.name)

    def dropout(self, x: "Symbol", **_training: object) -> "Symbol":
        return x

    def _norm(self, kind: str, *operands: Operand, epsilon: float) -> "Symbol":
        normed = self.emit(kind, *operands, epsilon=epsilon)
        self._normed.add(normed.name)
        return normed

    def _rotate(self, x: "Symbol", weight: Tensor) -> "Symbol":
        """The input of this matrix, with its Hadamard rotation if it has one."""
        if (rotation := self._plan.rotations.get(weight)) is None:
            return x
        if (key := (x.name, rotation)) not in self._rotated:
            if rotation.scales is not None:
                x = self.emit("Mul", x.name, self.constant(1 / rotation.scales))
            self._rotated[key] = self._hadamard(x.name, rotation, weight.shape[1])
        return Symbol(self, self._rotated[key])

    def _hadamard(self, x: str, rotation: HadamardRotation, width: int) -> str:
        op = self.graph.op
        blocks = op(
            "MatMul", op("Reshape", x, ints(-1, rotation.block)), self.constant(rotation.matrix)
        )
        return op("Reshape", blocks, ints(-1, width))

    def _product(self, x: str, matrix: Matrix, bias: Floats | None, *, signed: bool) -> str:
        return self._quantized.linear(x, matrix, bias, signed=signed)

    def _refined_product(self, x: str, weight: Tensor, bias: Floats | None) -> str:
        """About 14 bits from three int8 products: one as usual, and two for its rounding residuals.

        A product in fp32 would be as good, but its last bits would vary with the batch.
        """
        op, product, matrix = (
            self.graph.op,
            partial(self._product, signed=True),
            self.matrices.quantized(weight),
        )
        peak = op("Max", op("ReduceMax", op("Abs", x), ints(-1)), np.array(1e-30, np.float32))
        step = op("Div", peak, np.array(ACTIVATION_LEVELS, np.float32))
        rounded = op("Mul", op("Round", op("Div", x, step)), step)
        of_weights = product(rounded, self.matrices.quantized(weight, residual=True), None)
        of_inputs = product(op("Sub", x, rounded), matrix, None)
        return op("Add", product(rounded, matrix, bias), op("Add", of_weights, of_inputs))


@dataclass(frozen=True)
class Symbol:
    """A value of [tokens, ...] in the graph. Unless it is `signed`, it is never negative."""

    tracer: Tracer
    name: str
    signed: bool = True

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Tensor],
        types: object,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
    ) -> "Symbol":
        first = args[0] if isinstance(args[0], Symbol) else args[0][0]
        lower: Callable[..., Symbol] | None = getattr(first.tracer, function.__name__, None)
        if lower is None:
            raise ExportError(f"the function {function.__name__} has no ONNX form")
        return lower(*args, **(kwargs or {}))

    def __add__(self, other: "Symbol") -> "Symbol":
        return self.tracer.add(self, other)

    def __mul__(self, other: "Symbol | float") -> "Symbol":
        if isinstance(other, Symbol):
            return self.tracer.multiply(self, other)
        return self.tracer.emit("Mul", self.name, self.tracer.constant(other))

    def split(self, sizes: Sequence[int], dim: int) -> list["Symbol"]:
        names = self.tracer.graph.multi_op("Split", len(sizes), self.name, ints(*sizes), axis=dim)
        return [Symbol(self.tracer, name) for name in names]

    def reshape(self, *shape: int) -> "Symbol":
        return self.tracer.emit("Reshape", self.name, ints(*shape))

    def reshape_as(self, other: "Symbol") -> "Symbol":
        return self.tracer.emit("Reshape", self.name, self.tracer.graph.op("Shape", other.name))
