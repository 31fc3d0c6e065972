"""Our own operators for ONNX Runtime, in C, for x86-64 with AVX2 and ARM with dot products.

Installing the package compiles them, if it finds a compiler. Without them a bundle runs its
portable graphs, which need ONNX Runtime alone.
"""

import ctypes
import math
from enum import IntEnum
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

DOMAIN = "attendant"
PANEL, QUAD, LANES = 32, 4, 8
"""A GEMM panel's outputs, the inputs that one int32 holds, and the floats in a SIMD vector."""
QUAD_BYTES = PANEL * QUAD
BLOCK = 32
"""The inputs that share a scale and a zero point in int4."""


class Level(IntEnum):
    """The instruction sets that the kernels can use. All give bit-identical results."""

    UNSUPPORTED = 0
    AVX2 = 1
    AVX512 = 2
    AVX512_VNNI = 3
    NEON = 4


@cache
def library_path() -> str | None:
    """Where the kernels are, if they were built and this processor can run them."""
    if (built := find_spec(f"{__name__}._native")) is None:
        return None
    try:
        kernels = ctypes.CDLL(built.origin)
    except OSError:  # A wheel that was built against a newer C library.
        return None
    return built.origin if kernels.choose_level(max(Level)) else None


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An empty array that starts on a cache line, so that reading a row touches the fewest."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + QUAD_BYTES, np.uint8)
    return room[-room.ctypes.data % QUAD_BYTES :][:size].view(dtype).reshape(shape)
