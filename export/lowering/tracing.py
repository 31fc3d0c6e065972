"""Symbolic tracing: runs the PyTorch modules on symbols, so that they write their own ONNX graph.

PyTorch hands any call with a `Symbol` among its arguments to `Symbol.__torch_function__`, which
adds the matching ONNX node. The forward pass thus exists once, in `attendant.models`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from torch import Tensor

from attendant.core.errors import ExportError
from attendant.export.lowering.graph import GraphBuilder, Operand
from attendant.export.lowering.linear import (
    Floats,
    Fp16Linear,
    Fp32Linear,
    HadamardRotation,
    Int8Linear,
    LinearLowering,
    RefinedLinear,
)
from attendant.runtime.backends.kv_tensors import cache_type
from attendant.runtime.bundle.files import Device, Precision


def floats(tensor: Tensor) -> Floats:
    return tensor.detach().numpy()


def name_of(tensor: Tensor) -> str:
    """The graph's name for what a traced module returned."""
    return cast(Symbol, tensor).name


class Tracer:
    """Lowers PyTorch calls to ONNX nodes, with a method named for each function that is called."""

    def __init__(
        self,
        graph: GraphBuilder,
        precision: Precision,
        rotations: Mapping[Tensor, HadamardRotation] | None = None,
        device: Device = "cpu",
        many_rows: bool = False,
        refined: Collection[Tensor] = (),
    ) -> None:
        self.graph = graph
        self._rotations = rotations or {}
        self._refined = set(refined)
        self.device = device
        self._is_int8 = precision == "int8"
        self.cache_type = cache_type(precision)
        self._normed: set[str] = set()
        lowerings: dict[Precision, LinearLowering] = {
            "fp32": Fp32Linear(graph),
            "fp16": Fp16Linear(graph, self._normed),
            "int8": Int8Linear(graph, many_rows),
        }
        self._linear = lowerings[precision]

    def tensor(self, name: str) -> Tensor:
        """The graph's value `name` as a `Symbol`, typed so that it can be passed to a module."""
        return cast(Tensor, Symbol(self, name))

    def emit(self, kind: str, *operands: Operand, **attributes: Any) -> "Symbol":
        return Symbol(self, self.graph.op(kind, *operands, **attributes))

    def embedding(self, ids: "Symbol", table: Tensor, **_training: object) -> "Symbol":
        return self.emit("Gather", floats(table), ids.name)

    def linear(self, x: "Symbol", weight: Tensor, bias: Tensor | None) -> "Symbol":
        offset = None if bias is None else floats(bias)
        name, matrix, signed = x.name, floats(weight), x.signed
        if rotation := self._rotations.get(weight):
            (name, matrix), signed = rotation.apply(self.graph, name, matrix), True
        linear = (
            RefinedLinear(self.graph, self._linear) if weight in self._refined else self._linear
        )
        return Symbol(self, linear.linear(name, matrix, offset, signed=signed))

    def rms_norm(self, x: "Symbol", _shape: object, weight: Tensor, eps: float) -> "Symbol":
        return self._norm("RMSNormalization", x.name, floats(weight), epsilon=eps)

    def layer_norm(
        self, x: "Symbol", _shape: object, weight: Tensor, bias: Tensor | None, eps: float
    ) -> "Symbol":
        offset = None if bias is None else floats(bias)
        return self._norm("LayerNormalization", x.name, floats(weight), offset, epsilon=eps)

    def relu(self, x: "Symbol", inplace: bool) -> "Symbol":
        return Symbol(self, self.graph.op("Relu", x.name), signed=False)

    def gelu(self, x: "Symbol", approximate: str = "none") -> "Symbol":
        # The faster tanh approximation is off by less than 0.001, far below int8's own rounding.
        return self.emit("Gelu", x.name, approximate="tanh" if self._is_int8 else approximate)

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
        lower: Callable[..., Symbol] | None = getattr(args[0].tracer, function.__name__, None)
        if lower is None:
            raise ExportError(f"the function {function.__name__} has no ONNX form")
        return lower(*args, **(kwargs or {}))

    def __add__(self, other: "Symbol") -> "Symbol":
        return self.tracer.emit("Add", self.name, other.name)

    def __mul__(self, other: "Symbol | float") -> "Symbol":
        factor = other.name if isinstance(other, Symbol) else np.array(other, np.float32)
        return self.tracer.emit("Mul", self.name, factor)
