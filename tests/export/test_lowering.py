"""The exporter takes every form of the Transformer, not only T5's."""

import numpy as np
import pytest
import torch

from attendant.export.lowering.write import write_graphs
from attendant.models.transformer.config import TransformerConfig
from attendant.models.transformer.model import Transformer
from attendant.runtime.backends.base import Query
from attendant.runtime.bundle.transformer import Bundle, Shape
from tests.decoding import make_backend


@pytest.mark.parametrize(
    ("precision", "is_native", "tolerance"),
    [("fp32", False, 1e-4), ("fp16", False, 2e-3), ("int8", False, 0.05), ("int8", True, 0.05)],
)
@pytest.mark.parametrize(
    "form",
    [
        {"vocabulary": 131},  # A prime, so that selection has no blocks.
        {"vocabulary": 2560, "norm_first": True, "positions": "learned", "activation": "gelu"},
        {"vocabulary": 6, "gated": True, "activation": "silu", "bias": False},
    ],
)
def test_graphs_match_the_module(fp32, tmp_path, form, precision, is_native, tolerance):
    torch.manual_seed(0)
    config = TransformerConfig(
        width=32, heads=2, head_size=16, feed_forward=40, encoder_layers=1, decoder_layers=2, **form
    )
    model = Transformer(config).eval()
    write_graphs(model, precision, tmp_path)
    shape = Shape(
        layers=2,
        heads=2,
        head_size=16,
        vocabulary=config.vocabulary,
        max_source_tokens=512,
        max_target_tokens=512,
    )
    made = {"shape": shape, "precision": precision, "native": is_native}
    backend = make_backend(
        Bundle(tmp_path, fp32.manifest.model_copy(update=made)), rows=1, threads=1
    )
    source, target = torch.randint(6, (1, 9)), torch.randint(6, (1, 5))

    backend.encode({0: source[0].tolist()})
    (prediction,) = backend.decode([Query(0, target[0].tolist(), candidates=12, want_logits=True)])

    expected = model(source, torch.ones(1, 9, dtype=torch.bool), target)[0].detach()
    np.testing.assert_allclose(prediction.logits, expected, atol=tolerance * expected.std() * 3)
    best = expected[-1].log_softmax(-1).topk(min(12, config.vocabulary))
    assert prediction.tokens[0] == best.indices[0]
    np.testing.assert_allclose(prediction.log_probs, best.values, atol=tolerance * 10)
