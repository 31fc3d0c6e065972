"""The graphs compute what the PyTorch model does, also for configs that no family has."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from attendant.core.errors import ExportError
from attendant.export.lowering.attention_weights import attention_shape
from attendant.export.lowering.matrices import Quantization
from attendant.export.lowering.write import write_graphs
from attendant.models.transformer import attention
from attendant.models.transformer.config import (
    AttentionSpec,
    RelativePositions,
    Rotary,
    TransformerConfig,
)
from attendant.models.transformer.model import Transformer
from attendant.runtime.backends.attention import AttentionViewer
from attendant.runtime.backends.base import Query
from attendant.runtime.bundle.transformer import Bundle, Shape
from tests.decoding import Workers, decode, make_backend

PLAIN = AttentionSpec.multi_head(32, 2)
GROUPED = AttentionSpec(heads=4, kv_heads=2, head_size=16, scale=0.25)
ROTARY_LAYERS = (
    replace(GROUPED, positions=Rotary(10_000), scale=2.0),
    replace(GROUPED, positions=Rotary(3), scale=1.0),
    replace(GROUPED, window=3),
)
RELATIVE_LAYER = replace(GROUPED, positions=RelativePositions(8, 6))


def causal(*specs):
    return tuple(replace(spec, causal=True) for spec in specs)


def make_model(**choices):
    torch.manual_seed(0)
    usual = {"vocabulary": 64, "encoder": (PLAIN,), "decoder": causal(PLAIN, PLAIN)}
    return Transformer(TransformerConfig(width=32, feed_forward=40, **usual | choices)).eval()


@torch.no_grad()
def logits_of(model, source, target):
    source, target = (torch.tensor(np.array([side])) for side in (source, target))
    if not model.config.encoder:
        return model.forward_decoder(target)[0]
    return model(source, torch.ones(source.shape[:2], dtype=torch.bool), target)[0]


@pytest.fixture(params=["fp32", "fp16", "int8-portable", "int8-native"])
def variant(request):
    if request.param == "int8-native":
        request.getfixturevalue("kernels")
    return request.param


@pytest.fixture
def tolerance(variant):
    return {"fp32": 1e-4, "fp16": 2e-3}.get(variant, 0.05)


@pytest.fixture
def lower(fp32, tmp_path, variant):
    def bundle_of(model):
        config, precision = model.config, variant[:4]
        write_graphs(model, Quantization(precision), tmp_path)
        shape = Shape(
            layers=len(config.decoder),
            heads=config.decoder[0].kv_heads,
            head_size=config.decoder[0].head_size,
            vocabulary=config.vocabulary,
            max_source_tokens=512 if config.encoder else 0,
            max_target_tokens=512,
        )
        fields = {
            "kind": "encoder-decoder" if config.encoder else "decoder",
            "shape": shape,
            "precision": precision,
            "native": variant == "int8-native",
        }
        return Bundle(tmp_path, fp32.manifest.model_copy(update=fields))

    return bundle_of


@pytest.mark.parametrize(
    "choices",
    [
        {"vocabulary": 131},  # A prime, so that top-k has no blocks.
        {"vocabulary": 2560, "norm_first": True, "positions": "learned", "activation": "gelu"},
        {"vocabulary": 6, "gated": True, "activation": "silu", "bias": False},
    ],
)
def test_graphs_match_the_module(lower, choices, tolerance):
    model = make_model(**choices)
    backend = make_backend(lower(model), rows=1, threads=1)
    source, target = torch.randint(6, (9,)).tolist(), torch.randint(6, (5,)).tolist()

    backend.encode({0: source})
    (prediction,) = backend.decode([Query(0, target, candidates=12, want_logits=True)])

    expected = logits_of(model, source, target)
    np.testing.assert_allclose(prediction.logits, expected, atol=tolerance * expected.std() * 3)
    best = expected[-1].log_softmax(-1).topk(min(12, model.config.vocabulary))
    assert prediction.tokens[0] == best.indices[0]
    np.testing.assert_allclose(prediction.log_probs, best.values, atol=tolerance * 10)


@pytest.mark.parametrize(
    "stacks",
    [
        {"encoder": (), "decoder": causal(*ROTARY_LAYERS)},
        {
            "encoder": (*ROTARY_LAYERS, *causal(GROUPED), RELATIVE_LAYER),
            "decoder": causal(*ROTARY_LAYERS, RELATIVE_LAYER),
        },
    ],
    ids=["decoder-only", "encoder-decoder"],
)
def test_each_layer_follows_its_own_attention_spec(lower, stacks, tolerance):
    choices = {"positions": None, "scale_embeddings": False, "tied_generator": False}
    model = make_model(**stacks, **choices)
    backend = make_backend(lower(model), rows=1, threads=1)
    source, target = torch.randint(64, (2, 14)).tolist()

    backend.encode({0: source if stacks["encoder"] else []})
    steps = [target[:10], *([token] for token in target[10:])]
    found = [backend.decode([Query(0, tokens, want_logits=True)])[0].logits for tokens in steps]

    expected = logits_of(model, source, target).numpy()

    def error(logits):
        return np.std(logits - expected) / expected.std()

    assert error(np.concatenate(found)) < tolerance
    for stack, specs in filter(lambda item: item[1], stacks.items()):
        alike = Transformer(replace(model.config, **{stack: specs[:1] * len(specs)})).eval()
        alike.load_state_dict(model.state_dict(), strict=False)
        assert error(logits_of(alike, source, target).numpy()) > tolerance


def test_the_graph_of_attention_weights_follows_each_layers_spec(tmp_path, monkeypatch):
    encoder = (*ROTARY_LAYERS, *causal(GROUPED), RELATIVE_LAYER)
    model = make_model(encoder=encoder, decoder=causal(*encoder), scale_embeddings=False)
    write_graphs(model, Quantization("fp32"), tmp_path)
    source, target = torch.randint(64, (2, 9)).tolist()
    found = AttentionViewer(tmp_path, attention_shape(model.config), 1).weights(source, target)

    fused, expected = attention.functional.scaled_dot_product_attention, []

    def recording(query, key, value, **options):
        expected.append(fused(query, key, torch.eye(9).expand(1, 2, 9, 9), **options)[0])
        return fused(query, key, value, **options)

    monkeypatch.setattr(attention.functional, "scaled_dot_product_attention", recording)
    logits_of(model, source, target)
    sides = {"encoder": expected[:5], "decoder": expected[5::2], "cross": expected[6::2]}
    for side, weights in sides.items():
        np.testing.assert_allclose(found[side], torch.stack(weights), atol=1e-4)


@pytest.mark.parametrize(
    ("stacks", "words"),
    [
        ({"decoder": causal(PLAIN, GROUPED)}, "differ in the number or size of their heads"),
        (
            {"encoder": (), "decoder": causal(replace(ROTARY_LAYERS[0], head_size=8))},
            "multiples of 16",
        ),
        ({"encoder": (), "decoder": causal(RELATIVE_LAYER)}, "relative position bias"),
    ],
)
def test_attention_that_no_graph_computes_is_refused(tmp_path, stacks, words):
    with pytest.raises(ExportError, match=words):
        write_graphs(make_model(**stacks), Quantization("fp32"), tmp_path)


def test_the_engine_decodes_from_features_as_pytorch_does(lower, tolerance):
    model = make_model(input_features=20, tied_generator=False, scale_embeddings=False)
    with torch.no_grad():
        for layer in model.decoder.layers:
            layer.cross_attention.output.weight *= 8  # So that the output depends on the source.
    random = np.random.default_rng(0)
    sources = [random.standard_normal((frames, 20), np.float32) for frames in (1, 17, 6)]

    results = decode(Workers(lower(model)), sources, max_tokens=8)

    assert len({best.tokens for (best,) in results}) == len(sources)
    for source, (best,) in zip(sources, results, strict=True):
        log_probs = logits_of(model, source, [0, *best.tokens[:-1]]).log_softmax(-1)
        chosen = log_probs[range(len(log_probs)), best.tokens]
        np.testing.assert_allclose(chosen, log_probs.max(dim=1).values, atol=tolerance)
        assert best.score == pytest.approx(chosen.mean().item(), abs=tolerance)
