import numpy as np
import pytest

from attendant.export.lowering.linear import quantize
from attendant.export.lowering.native import NativeLinear
from attendant.export.lowering.write import write_all
from attendant.runtime.backends.session import Session
from attendant.runtime.bundle.files import PREPACKED


def load_product(folder, weight, bias=None, signed=True, threads=2):
    def write(graph):
        with (folder / PREPACKED).open("wb") as file:
            x = graph.input("x", np.float32, ["rows", "inputs"])
            y = NativeLinear(graph, file).linear(x, weight, bias, signed=signed)
        graph.output("y", np.float32, y)

    write_all({"product.onnx": write}, folder)
    session = Session(folder / "product.onnx", threads)
    return lambda x: session.run(x=x)[0]


@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (13, 33), (64, 95), (520, 128)])
def test_the_product_is_that_of_the_rounded_numbers(tmp_path, level, inputs, outputs, signed):
    random = np.random.default_rng(0)
    weight, bias = (random.standard_normal(s, np.float32) for s in ((outputs, inputs), outputs))
    product, (rounded, steps) = load_product(tmp_path, weight, bias, signed), quantize(weight)
    levels = 127 if signed else 255
    whole = random.integers(-levels * signed, levels, (140, inputs))
    whole[:, 0] = levels
    x = (whole * 2.0 ** random.integers(-12, 2, (140, 1))).astype(np.float32)
    expected = x.astype(np.float64) @ (rounded * steps[:, None].astype(np.float64)).T + bias
    found = product(x)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    for rows in range(18):
        np.testing.assert_array_equal(product(x[:rows]), found[:rows])


def test_the_largest_numbers_do_not_saturate(tmp_path, level):
    weight = np.array([[1], [-1]], np.float32).repeat(4096, axis=1)
    found = load_product(tmp_path, weight, signed=False)(np.ones((1, 4096), np.float32))
    np.testing.assert_allclose(found, [[4096, -4096]], rtol=1e-6)


def test_a_row_that_is_not_finite_shows_it_and_spoils_no_other(tmp_path, level):
    x = np.zeros((4, 20), np.float32)
    x[1:, 17] = np.nan, np.inf, 2
    found = load_product(tmp_path, np.ones((3, 20), np.float32))(x)
    np.testing.assert_allclose(found[:, 0], [0, np.nan, np.nan, 2], rtol=1e-6)


def test_a_row_wider_than_the_matrix_is_refused(tmp_path, kernels):
    with pytest.raises(Exception, match="do not match"):
        load_product(tmp_path, np.ones((3, 20), np.float32))(np.ones((1, 200), np.float32))
