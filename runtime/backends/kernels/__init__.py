"""Our own operators for ONNX Runtime, in C, for x86-64 processors with AVX2.

Installing the package compiles them, if it finds a compiler. Without them a bundle runs its
portable graphs, which need ONNX Runtime alone.
"""

import ctypes
from enum import IntEnum
from functools import cache
from importlib.util import find_spec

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
