import ctypes
import platform

import numpy as np
import pytest

from attendant.export.lowering.write import write_all
from attendant.runtime.backends.kernels import DOMAIN, Level, library_path
from attendant.runtime.backends.session import Session, View

X86_LEVELS, ARM_LEVELS = [Level.AVX2, Level.AVX512, Level.AVX512_VNNI], [Level.NEON]


@pytest.fixture(
    params=ARM_LEVELS if platform.machine() in ("aarch64", "arm64") else X86_LEVELS,
    ids=lambda level: level.name,
)
def level(request, kernels):
    choose = ctypes.CDLL(library_path()).choose_level
    try:
        if choose(request.param) != request.param:
            pytest.skip(f"this processor lacks {request.param.name}")
        yield request.param
    finally:
        choose(max(Level))


@pytest.fixture
def operate(tmp_path, kernels):
    """Runs one operator. Its inputs are not copied, so a cache is written in place."""

    def run(kind, *operands, outputs=(np.float32,), threads=2):
        arrays = {f"x{at}": typed(each) for at, each in enumerate(operands) if each is not None}

        def write(graph):
            for name, array in arrays.items():
                graph.input(name, array.dtype, array.shape)
            names = [None if each is None else f"x{at}" for at, each in enumerate(operands)]
            made = graph.multi_op(kind, len(outputs), *names, domain=DOMAIN)
            for at, (value, dtype) in enumerate(zip(made, outputs, strict=True)):
                graph.output(f"y{at}", dtype, value)

        write_all({"one.onnx": write}, tmp_path)
        views = {name: View("cpu", a.ctypes.data, a.shape, a.dtype) for name, a in arrays.items()}
        bound = Session(tmp_path / "one.onnx", threads).bind({}, **views)
        return bound.run({}, [f"y{at}" for at in range(len(outputs))])

    return run


def typed(values):
    array = np.asarray(values, order="C")
    dtype = {"int64": np.int32, "float64": np.float32}.get(array.dtype.name, array.dtype)
    return array.astype(dtype, copy=False)
