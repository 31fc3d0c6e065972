import numpy as np
import pytest
import torch

from attendant.export.lowering.matrices import Matrices, Quantization, quantize_int4, quantize_int8
from attendant.export.lowering.native import NativeTracer
from attendant.export.lowering.tracing import Symbol, Tracer
from attendant.export.lowering.write import weight_file, write_all
from attendant.runtime.backends.prepacking import PLACES
from attendant.runtime.backends.session import Session
from attendant.runtime.bundle.files import MATRICES

both_precisions = pytest.mark.parametrize("precision", ["int8", "int4"])


def load_product(folder, weight, bias=None, signed=True, precision="int8", native=True):
    """A weight of three axes has a matrix for each group of rows."""
    places, weight = [], torch.from_numpy(weight)

    def write(graph):
        tracer = NativeTracer(graph, matrices, places) if native else Tracer(graph, matrices)
        x = Symbol(tracer, graph.input("x", np.float32, ["rows", "inputs"]), signed)
        if weight.ndim == 3:
            counts = Symbol(tracer, graph.input("counts", np.int64, ["matrices"]))
            y = tracer.grouped_linear(x, counts, list(weight))
        else:
            y = tracer.linear(x, weight, None if bias is None else torch.from_numpy(bias))
        graph.output("y", np.float32, y.name)

    with weight_file(folder) as file:
        matrices = Matrices(file, Quantization(precision))
        write_all({"product.onnx": write}, folder, file)
    (folder / MATRICES).write_bytes(PLACES.dump_json(places))
    session = Session(folder / "product.onnx", threads=2)
    return lambda x, **counts: session.run(x=x, **counts)[0]


def rounded(weight, precision):
    if precision == "int8":
        codes, steps = quantize_int8(torch.from_numpy(weight))
    else:
        codes, scales, zeros, steps = (
            each.double() for each in quantize_int4(torch.from_numpy(weight))
        )
        codes = ((codes - zeros[..., None]) * scales[..., None]).flatten(1)[:, : weight.shape[1]]
    return (codes * steps.double()[:, None]).numpy()


@both_precisions
@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (13, 33), (64, 95), (520, 128)])
def test_the_product_is_that_of_the_rounded_numbers(
    tmp_path, level, inputs, outputs, signed, precision
):
    random = np.random.default_rng(0)
    weight, bias = (random.standard_normal(s, np.float32) for s in ((outputs, inputs), outputs))
    product = load_product(tmp_path, weight, bias, signed, precision)
    levels = 127 if signed or precision == "int4" else 255
    whole = random.integers(-levels * signed, levels, (140, inputs))
    whole[:, 0] = levels
    x = (whole * 2.0 ** random.integers(-12, 2, (140, 1))).astype(np.float32)
    expected = x.astype(np.float64) @ rounded(weight, precision).T + bias
    found = product(x)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    for rows in range(18):
        np.testing.assert_array_equal(product(x[:rows]), found[:rows])


@both_precisions
def test_the_largest_numbers_do_not_saturate(tmp_path, level, precision):
    weight = np.array([[1], [-1]], np.float32).repeat(2**15, axis=1)
    product = load_product(tmp_path, weight, signed=False, precision=precision)
    found = product(np.ones((1, 2**15), np.float32))
    np.testing.assert_allclose(
        found, [[2**15, -(2**15)]], rtol=1e-6 if precision == "int8" else 0.04
    )


def test_int4_loses_little_and_the_portable_operator_reads_the_same_codes(tmp_path):
    weight, x = np.random.default_rng(0).standard_normal((2, 50, 150), np.float32)
    assert np.std(rounded(weight, "int4") - weight) < 0.082
    found = load_product(tmp_path, weight, precision="int4", native=False)(x)
    assert np.std(found - x @ rounded(weight, "int4").T) < 0.01 * found.std()


@both_precisions
def test_each_group_of_rows_gets_its_own_matrix(tmp_path, level, precision):
    random, counts = np.random.default_rng(0), np.array([3, 0, 140, 1])
    weights, x = (random.standard_normal(s, np.float32) for s in ((4, 33, 70), (144, 70)))
    product = load_product(tmp_path, weights, precision=precision)
    expected = np.einsum("ri,roi->ro", x, weights.repeat(counts, axis=0))
    assert np.std(product(x, counts=counts) - expected) < 0.1 * expected.std()
    for wrong in ([3, 0, 140, 2], [3, 0, 140, 0], [145, -1, 0, 0]):
        with pytest.raises(Exception, match="do not match"):
            product(x, counts=np.array(wrong))


@both_precisions
def test_a_row_that_is_not_finite_shows_it_and_spoils_no_other(tmp_path, level, precision):
    x = np.zeros((4, 20), np.float32)
    x[1:, 17] = np.nan, np.inf, 2
    found = load_product(tmp_path, np.ones((3, 20), np.float32), precision=precision)(x)
    np.testing.assert_allclose(found[:, 0], [0, np.nan, np.nan, 2], rtol=1e-6)


def test_a_row_wider_than_the_matrix_is_refused(tmp_path, kernels):
    with pytest.raises(Exception, match="do not match"):
        load_product(tmp_path, np.ones((3, 20), np.float32))(np.ones((1, 200), np.float32))


@pytest.mark.parametrize("signed", [True, False])
def test_many_rows_get_exact_sums_where_sixteen_bits_would_overflow(tmp_path, level, signed):
    """Rows of every size, each aligned with some weights, lie on both sides of the bound."""
    random = np.random.default_rng(0)
    codes = random.choice([-1, 1], (64, 200)) * np.arange(1, 65)[:, None]
    x = np.sign(codes).repeat(2, axis=0) * random.integers(1, 128, (128, 1))
    x = x if signed else 2 * x.clip(min=0)
    codes[:, -1], x[:, -1] = 64, 127 if signed else 255
    for outputs in (8, 24, 64):
        (folder := tmp_path / str(outputs)).mkdir()
        product = load_product(folder, codes[:outputs].astype(np.float32), signed=signed)
        np.testing.assert_array_equal(product(x.astype(np.float32)), x @ codes[:outputs].T)
