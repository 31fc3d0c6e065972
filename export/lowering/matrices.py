"""Quantizes a model's matrices, a few rows at a time, and stores each once for all its graphs."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import hadamard
from torch import Tensor
from torch.nn import functional

from attendant.export.lowering.graph import ExternalArray, WeightFile
from attendant.runtime.backends.kernels import BLOCK
from attendant.runtime.backends.kv_tensors import half_type
from attendant.runtime.backends.prepacking import MatrixPlace
from attendant.runtime.bundle.files import QUANTIZED, HalfPrecision, Precision

Floats = NDArray[np.float32]

# Without VNNI, x86 adds pairs of u8 * s8 products in 16 bits. 2 * 255 * 64 just fits.
WEIGHT_LEVELS = 64
ACTIVATION_LEVELS = 127
CODES = 16
SCALE_LEVELS = 255
CLIPPINGS = (1, 0.95, 0.9, 0.85)
"""The shares of a block's range that int4 tries to cover. Less has finer steps, and clips."""
CHUNK_WEIGHTS = 2**20
STORED_TYPES: dict[torch.dtype, HalfPrecision] = {torch.bfloat16: "bf16", torch.float16: "fp16"}
TINY = 1e-30


def floats(tensor: Tensor) -> Floats:
    return tensor.detach().numpy()


def row_chunks(weight: Tensor) -> Iterator[Tensor]:
    """A matrix in fp32, in pieces that fit the processor's cache."""
    rows = max(CHUNK_WEIGHTS // weight.shape[1], 1)
    return (weight[first : first + rows].detach() for first in range(0, len(weight), rows))


@dataclass(frozen=True, eq=False)
class HadamardRotation:
    """Spreads an input's outliers: divides it by `scales`, then rotates each block of channels.

    The weights are changed to match, so that the product stays the same.
    """

    block: int
    scales: Tensor | None = None

    @property
    def matrix(self) -> Tensor:
        return _hadamard(self.block)

    def inputs(self, x: Tensor) -> Tensor:
        return self._rotated(x if self.scales is None else x / self.scales)

    def weights(self, weight: Tensor) -> Tensor:
        return self._rotated(weight if self.scales is None else weight * self.scales)

    def _rotated(self, values: Tensor) -> Tensor:
        return (values.reshape(-1, self.block) @ self.matrix).reshape(values.shape)


@cache
def _hadamard(size: int) -> Tensor:
    return torch.from_numpy(hadamard(size, np.float32)) / math.sqrt(size)


@dataclass(frozen=True)
class Quantization:
    """How a model's linear layers are quantized. They are known by their weights."""

    precision: Precision
    rotations: Mapping[Tensor, HadamardRotation] = field(default_factory=dict)
    refined: Collection[Tensor] = frozenset()
    """Those that get more bits than the others: about 14 in int8, and 8 in int4."""
    half: HalfPrecision | None = None
    """For a paged decoder: the type of its activations, and of all matrices that are not int4."""


def quantize_int8(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Symmetric quantization. Returns the int8 codes, and the step of each row."""
    steps = (weight.abs().amax(dim=1) / WEIGHT_LEVELS).clamp(min=TINY)
    return (weight / steps[:, None]).round_().to(torch.int8), steps


def fake_quantize(weight: Tensor) -> Tensor:
    """The weights as they are after a round trip through int8."""
    codes, steps = quantize_int8(weight)
    return codes * steps[:, None]


def quantize_int4(weight: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Block-wise quantization, in which a weight is `step * scale * (code - zero)`.

    Returns the codes as [rows, blocks, BLOCK], each block's scale and zero point, and each row's
    step. Only the step is not a whole number, so the kernel can sum a row in integers.
    """
    blocks = functional.pad(weight, (0, -weight.shape[1] % BLOCK)).view(len(weight), -1, BLOCK)
    low, high = (
        blocks.amin(-1, keepdim=True).clamp(max=0),
        blocks.amax(-1, keepdim=True).clamp(min=0),
    )
    widths, middles = (high - low) / (CODES - 1), (high + low) / 2
    # A code stands for at most twice its weight. With this step, no sum passes 32 bits.
    least = blocks.abs().sum((1, 2), keepdim=True) * (2 * ACTIVATION_LEVELS / 2**31)
    steps = (widths.amax(1, keepdim=True) / SCALE_LEVELS).maximum(least).clamp(min=TINY)
    blocks = blocks / steps

    def rounded(scales: Tensor) -> tuple[Tensor, Tensor]:
        zeros = ((CODES - 1) / 2 - middles / steps / scales).round_().clamp_(0, CODES - 1)
        return (blocks / scales).round_().add_(zeros).clamp_(0, CODES - 1), zeros

    def error(scales: Tensor) -> Tensor:
        codes, zeros = rounded(scales)
        return codes.sub_(zeros).mul_(scales).sub_(blocks).square_().sum(-1, keepdim=True)

    tried = torch.stack([(widths * each / steps).round_().clamp_(min=1) for each in CLIPPINGS], -1)
    best = torch.stack([error(each) for each in tried.unbind(-1)], -1).argmin(-1, keepdim=True)
    scales = tried.gather(-1, best)[..., 0]
    codes, zeros = rounded(scales)
    return codes.byte(), scales[..., 0].byte(), zeros[..., 0].byte(), steps.flatten()


@dataclass(frozen=True)
class Int8Matrix:
    codes: ExternalArray
    """[inputs, outputs]"""
    steps: Floats
    sums: NDArray[np.int32]
    """Of each output's codes."""

    def place(self, start: int) -> MatrixPlace:
        inputs, outputs = self.codes.shape
        return MatrixPlace(
            bits=8, outputs=outputs, inputs=inputs, offsets=(self.codes.offset,), start=start
        )


@dataclass(frozen=True)
class Int4Matrix:
    """In the layout of `MatMulNBits`, with two codes or two zero points in each byte."""

    inputs: int
    codes: ExternalArray
    scales: ExternalArray
    zeros: ExternalArray
    steps: Floats

    def place(self, start: int) -> MatrixPlace:
        offsets = self.codes.offset, self.scales.offset, self.zeros.offset
        return MatrixPlace(
            bits=4, outputs=len(self.steps), inputs=self.inputs, offsets=offsets, start=start
        )


Matrix = Int8Matrix | Int4Matrix


class Matrices:
    """A model's matrices as its graphs use them. Each is made and stored on first use."""

    def __init__(self, file: WeightFile, quantization: Quantization) -> None:
        self._file, self.quantization = file, quantization
        self._matrices: dict[tuple[Tensor, bool], Matrix] = {}
        self._tables: dict[Tensor, ExternalArray] = {}

    def quantized(self, weight: Tensor, *, residual: bool = False) -> Matrix:
        """With `residual`: what is lost by rounding it to int8."""
        if (weight, residual) not in self._matrices:
            plan, chunks = self.quantization, row_chunks(weight)
            if rotation := plan.rotations.get(weight):
                chunks = map(rotation.weights, chunks)
            if residual:
                chunks = (rows - fake_quantize(rows) for rows in chunks)
            is_int4 = plan.precision == "int4" and weight not in plan.refined
            made = self._int4(chunks, weight.shape[1]) if is_int4 else self._int8(chunks)
            self._matrices[weight, residual] = made
        return self._matrices[weight, residual]

    def table(self, weight: Tensor) -> ExternalArray:
        """A matrix that is not quantized. It has 16 bits if the checkpoint or the device has."""
        if weight not in self._tables:
            plan = self.quantization
            own = STORED_TYPES.get(weight.dtype) if plan.precision in QUANTIZED else None
            dtype = half_type(half) if (half := plan.half or own) else np.dtype(np.float32)
            table = np.concatenate([floats(rows).astype(dtype) for rows in row_chunks(weight)])
            self._tables[weight] = self._file.store(table)
        return self._tables[weight]

    def _int8(self, chunks: Iterator[Tensor]) -> Int8Matrix:
        parts = [
            (codes.T, steps, codes.sum(1).int()) for codes, steps in map(quantize_int8, chunks)
        ]
        codes, steps, sums = (torch.cat(each, dim=-1).numpy() for each in zip(*parts, strict=True))
        return Int8Matrix(self._file.store(codes), steps, sums)

    def _int4(self, chunks: Iterator[Tensor], inputs: int) -> Int4Matrix:
        parts = [
            (_two_in_one(c), s, _two_in_one(z), step)
            for c, s, z, step in map(quantize_int4, chunks)
        ]
        codes, scales, zeros, steps = (torch.cat(each).numpy() for each in zip(*parts, strict=True))
        store = self._file.store
        return Int4Matrix(inputs, store(codes), store(scales), store(zeros), steps)


def _two_in_one(values: Tensor) -> Tensor:
    values = functional.pad(values, (0, values.shape[-1] % 2))
    return values[..., ::2] | values[..., 1::2] << 4
