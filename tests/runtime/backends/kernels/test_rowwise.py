import numpy as np
import pytest
import torch
from scipy.linalg import hadamard
from torch.nn import functional

from attendant.export.lowering.native import GELU, SILU
from attendant.models.transformer.config import Rotary
from attendant.models.transformer.positions import rotary_tables, rotate


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("width", [3, 64, 77])
def test_both_norms_match_pytorch(operate, width):
    x, (gain, bias) = normal(5, width) + 3, normal(2, width)
    (layer,) = operate("Norm", x.numpy(), gain.numpy(), 1e-3, 1, bias.numpy())
    np.testing.assert_allclose(
        layer, functional.layer_norm(x, [width], gain, bias, 1e-3), atol=1e-5
    )
    (rms,) = operate("Norm", x.numpy(), gain.numpy(), 1e-3, 0)
    np.testing.assert_allclose(rms, functional.rms_norm(x, [width], gain, 1e-3), atol=1e-5)


def test_queries_and_keys_turn_and_values_do_not(operate):
    x, positions = normal(4, 3, 24), [9, 0, 5]
    tables = torch.stack(rotary_tables(Rotary(), 24, torch.arange(10)), dim=1)
    expected = torch.cat([rotate(x[:3], *tables[positions].unbind(1)), x[3:]])
    packed = x.transpose(0, 1).flatten(1).numpy()
    (found,) = operate("Rotate", packed, positions, tables.numpy(), 3)
    np.testing.assert_allclose(found, expected.transpose(0, 1).flatten(1), atol=1e-6)
    with pytest.raises(Exception, match="out of range"):
        operate("Rotate", packed, [10, 0, 0], tables.numpy(), 3)


@pytest.mark.parametrize("vocabulary", [5, 64, 1003])
def test_the_best_tokens_are_scored_exactly_from_rough_logits(operate, vocabulary):
    hidden, generator, bias = normal(3, 20), normal(vocabulary, 20), normal(vocabulary)
    exact = functional.linear(hidden, generator, bias)
    rough = exact + 0.01 * normal(3, vocabulary)
    rough[2, -1] = torch.nan
    inputs = rough.numpy(), hidden.numpy(), generator.numpy(), [2, 30, 2], bias.numpy()
    tokens, scores = operate("Select", *inputs, outputs=[np.int32, np.float32])
    best = exact[:2].log_softmax(1).topk(4)
    np.testing.assert_array_equal(tokens[:2, :4], best.indices)
    np.testing.assert_allclose(scores[:2, :4], best.values, atol=1e-3)
    assert np.isfinite(scores[:2]).sum(1).tolist() == [min(8, vocabulary), min(30, vocabulary)]
    assert np.isnan(scores[2, 0])


@pytest.mark.parametrize("block", [8, 16, 64])
def test_the_rotation_is_hadamards(operate, block):
    x = normal(3, 128).numpy()
    expected = x.reshape(-1, block) @ hadamard(block) / block**0.5
    np.testing.assert_allclose(operate("Hadamard", x, block)[0], expected.reshape(3, -1), atol=1e-5)


def test_the_activations_match_pytorch(operate):
    x, gate = 20 * normal(11, 64) ** 3, normal(2, 11, 64)[0]
    expected = functional.gelu(x[:, :21], approximate="tanh")
    np.testing.assert_allclose(
        operate("Activate", x[:, :21].numpy(), *GELU)[0], expected, 1e-6, 1e-6
    )
    (found,) = operate("Activate", x.numpy(), *SILU, gate.numpy(), 16)
    expected = (functional.silu(x) * gate).numpy().reshape(-1, 16) @ hadamard(16) / 4
    np.testing.assert_allclose(found, expected.reshape(11, -1), 1e-5, 1e-4)
