"""A small builder of ONNX graphs, whose large constants share one file."""

import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

MICROSOFT = "com.microsoft"
OPSETS = {"": 23, MICROSOFT: 1}
IR_VERSION = 11

# ONNX Runtime maps a tensor at such an offset instead of reading it, so the rows of an embedding
# table that no request uses cost no memory.
ALIGNMENT = 4096
INLINE_BYTES = 4096


@dataclass(frozen=True)
class ExternalArray:
    """Where an array lies in a `WeightFile`."""

    file: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def tensor(self, name: str) -> onnx.TensorProto:
        tensor = onnx.TensorProto(
            name=name,
            dims=self.shape,
            data_type=helper.np_dtype_to_tensor_dtype(self.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
        )
        length = math.prod(self.shape) * self.dtype.itemsize
        for key, value in {"location": self.file, "offset": self.offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor


Operand = str | NDArray[Any] | ExternalArray | None
"""The name of a value in the graph, a constant, or an optional input that is left out."""


def ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, dtype=np.int64)


class WeightFile:
    """The ONNX external data file that a bundle's graphs share. Equal arrays are stored once."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._offsets: dict[bytes, int] = {}

    def store(self, array: NDArray[Any]) -> ExternalArray:
        data = np.ascontiguousarray(array).view(np.uint8).data
        digest = hashlib.sha256(data).digest()
        if digest not in self._offsets:
            self._stream.write(bytes(-self._stream.tell() % ALIGNMENT))
            self._offsets[digest] = self._stream.tell()
            self._stream.write(data)
        file = Path(self._stream.name).name
        return ExternalArray(file, self._offsets[digest], array.shape, array.dtype)


class GraphBuilder:
    """Builds an ONNX graph node by node. A value in it is known by its name."""

    def __init__(self, weights: WeightFile) -> None:
        self._weights = weights
        self._proto = onnx.GraphProto()
        self._numbers = itertools.count()

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> str:
        """Add an input, unless the graph has it."""
        if all(each.name != name for each in self._proto.input):
            self._proto.input.append(_value_info(name, dtype, shape))
        return name

    def output(self, name: str, dtype: DTypeLike, value: str) -> None:
        """Make `value` an output, by renaming it: an `Identity` node would copy a cache."""
        for node in self._proto.node:
            for names in (node.input, node.output):
                names[:] = [name if used == value else used for used in names]
        self._proto.output.append(_value_info(name, dtype, None))

    def constant(self, array: NDArray[Any] | ExternalArray) -> str:
        name = f"constant_{next(self._numbers)}"
        if isinstance(array, ExternalArray):
            self._proto.initializer.append(array.tensor(name))
        elif array.nbytes <= INLINE_BYTES:
            self._proto.initializer.append(numpy_helper.from_array(array, name))
        else:
            self._proto.initializer.append(self._weights.store(array).tensor(name))
        return name

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        """Add a node with one output."""
        return self.multi_op(kind, 1, *operands, **attributes)[0]

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def multi_op(self, kind: str, count: int, *operands: Operand, **attributes: Any) -> list[str]:
        """Add a node with `count` outputs. An attribute that is None is left out."""
        inputs = [
            self.constant(operand)
            if isinstance(operand, np.ndarray | ExternalArray)
            else operand or ""
            for operand in operands
        ]
        while not inputs[-1]:  # Some of ONNX Runtime's fusions crash on an empty last input.
            inputs.pop()
        name = f"{kind}_{next(self._numbers)}"
        outputs = [f"{name}:{index}" for index in range(count)]
        self._proto.node.append(helper.make_node(kind, inputs, outputs, name, **attributes))
        return outputs

    def fuse(self, value: str, kind: str) -> list[str] | None:
        """Take back the last node if it is of this kind and made `value`. Returns its inputs."""
        last = self._proto.node[-1]
        return (
            list(self._proto.node.pop().input)
            if (last.op_type, last.output[0]) == (kind, value)
            else None
        )

    def rename_outputs(self, *names: str) -> None:
        """Give the last node these outputs. An empty name leaves one out."""
        self._proto.node[-1].output[:] = names

    def save(self, file: Path) -> None:
        self._proto.name = file.stem
        opsets = {node.domain: 1 for node in self._proto.node} | OPSETS
        model = helper.make_model(
            self._proto,
            producer_name="attendant",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        file.write_bytes(model.SerializeToString())


def _value_info(
    name: str, dtype: DTypeLike, shape: Sequence[int | str] | None
) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)
