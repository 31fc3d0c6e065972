"""The NEON kernels, cross-compiled and run under qemu-user, beside this processor's."""

import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype
from scipy.sparse import random_array

from attendant.runtime.backends.kernels import library_path
from attendant.runtime.gcn.aggregation import NativeAggregator
from setup import ARM_FLAGS, FLAGS, KERNELS
from tests.runtime.backends.kernels.conftest import typed

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
ROOT = Path(__file__).parents[4]
random = np.random.default_rng(0)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not (shutil.which(COMPILER) and shutil.which(EMULATOR)):
        pytest.skip(f"it needs {COMPILER} and {EMULATOR}")
    built = tmp_path_factory.mktemp("arm") / "one_call"
    sources = [each for each in (ROOT / KERNELS).glob("*.c") if each.stem != "onnxruntime"]
    command = [COMPILER, *FLAGS, *ARM_FLAGS, "-static", f"-I{ROOT / KERNELS}", *sources]
    subprocess.run(
        [*command, Path(__file__).with_name("one_call.c"), "-lm", "-o", built], check=True
    )
    return built


def on_arm(program, kind, *operands, processor="neoverse-n1"):
    def serialised(operand):
        if operand is None:
            return np.array([0, -1]).tobytes()
        array = typed(operand)
        header = [np_dtype_to_tensor_dtype(array.dtype), array.ndim, *array.shape, array.nbytes]
        return np.array(header).tobytes() + array.tobytes()

    command, given = (
        [EMULATOR, "-cpu", processor, program, kind],
        b"".join(map(serialised, operands)),
    )
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout


def normal(*shape, dtype=np.float32):
    return (3 * random.standard_normal(shape)).astype(dtype)


def int8_product(rows, zero):
    panels = random.integers(-64, 65, (3, 20, 32, 4), np.int8)
    x, sums = normal(rows, 77), panels.sum((1, 3)).ravel()
    return (
        x if zero else abs(x),
        panels.reshape(-1, 128),
        0,
        sums,
        normal(70),
        zero,
        normal(70),
        None,
        normal(rows, 70),
    )


def int4_product(rows):
    blocks = random.integers(0, 256, (8, 576), np.uint8)
    blocks[:, -32:] &= 15
    return normal(rows, 100), blocks.view(np.int8).reshape(-1, 128), 0, normal(45)


def selection(dtype, cap):
    return (
        normal(3, 1003),
        normal(3, 21),
        normal(1003, 21, dtype=dtype),
        [2, 30, 9],
        normal(1003),
        cap,
    )


POSITIONS, CACHE = np.array([*range(120, 140), 0, 199]), normal(2, 3, 1, 200, 80, dtype=np.float16)
CACHED = [2] * 20 + [0, 1], POSITIONS + 1, 2, 40, 0.05, CACHE, 0
CALLS = [
    *(("Linear", int8_product(rows, zero)) for rows in (1, 2, 14) for zero in (0, 128)),
    *(("LinearInt4", int4_product(rows)) for rows in (1, 2, 7)),
    *(("Norm", (normal(3, 77), normal(77), 1e-5, centres, normal(77))) for centres in (0, 1)),
    ("Hadamard", (normal(3, 128), 64)),
    ("Activate", (normal(9, 77), 1.6, 0.07)),
    ("Activate", (normal(9, 64), 1.0, 0.0, normal(9, 64), 32)),
    ("Rotate", (normal(2, 72), [9, 0], normal(10, 2, 12), 2)),
    *(
        ("Select", selection(*each))
        for each in ((np.float32, 0.0), (np.float16, 30.0), (ml_dtypes.bfloat16, 0.0))
    ),
    ("PackedAttention", (normal(150, 48), [0] * 150, [150] * 150, 1, 16, 0.3, None, None, 70, 5.0)),
    ("PackedAttention", (normal(205, 72), [0] * 205, [205] * 205, 1, 24, 0.3)),
    ("CachedAttention", (normal(22, 400), *CACHED, POSITIONS, normal(6, 399))),
    ("SourceAttention", (normal(22, 160), *CACHED, 200)),
]
OUTPUTS = {"Select": (np.int32, np.float32), "SourceAttention": (np.float32, np.float32)}


@pytest.mark.parametrize(("kind", "operands"), CALLS, ids=[kind for kind, _ in CALLS])
def test_an_operator_gives_the_same_bits(program, operate, kind, operands):
    found = on_arm(program, kind, *operands)
    expected = operate(kind, *operands, outputs=OUTPUTS.get(kind, (np.float32,)))
    assert np.isfinite(expected[0]).all()
    assert found == b"".join(each.tobytes() for each in expected)


@pytest.mark.parametrize("maximum", [False, True])
def test_messages_are_aggregated_to_the_same_bits(program, kernels, maximum):
    edges = random_array((30, 30), density=0.1, format="csr", dtype=np.float32, rng=0)
    rows, messages = np.arange(30), normal(30, 77)
    found = on_arm(
        program, "aggregate", edges.indptr, edges.indices, edges.data, rows, messages, int(maximum)
    )
    assert found == NativeAggregator(library_path(), maximum)(edges, rows, messages).tobytes()


def test_a_processor_without_dot_products_is_told_apart(program):
    with pytest.raises(subprocess.CalledProcessError, match="exit status 2"):
        on_arm(program, "Hadamard", normal(1, 8), 8, processor="cortex-a72")
