"""The cross-attention weights of a bundle for `cuda`."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient

from attendant.export.lowering import portable
from attendant.export.lowering.cross_attention import write_cross_attention_weights
from attendant.export.lowering.matrices import Quantization
from attendant.export.lowering.tracing import Tracer
from attendant.export.lowering.write import write_all
from attendant.export.pipeline import export_bundle
from attendant.models.transformer.config import AttentionSpec
from attendant.runtime.backends.base import Query
from attendant.runtime.backends.cuda import count_gpus
from attendant.runtime.backends.session import BoundSession, Session
from attendant.runtime.bundle.files import DECODER
from attendant.service.api.app import make_api
from attendant.service.api.state import make_services
from attendant.service.config.sources import validate_config
from attendant.service.serve.bundles import ensure_bundles
from tests.decoding import make_backend
from tests.graph_samples import ThreadWorkers
from tests.runtime.backends import over_stand_ins
from tests.tiny import random_sources

ON_GPU = [pytest.mark.gpu, pytest.mark.skipif(not count_gpus(), reason="there is no GPU")]
DEVICES = ["cpu", pytest.param("cuda", marks=ON_GPU)]
TAGGED = [
    "The <b>house</b> is wonderful.",
    "I have <i>read</i> the book that you gave me <b>yesterday</b>.",
    'Please <a href="/a">click here</a> to open the <b>red</b> door.',
    "She will <b>buy</b> a new car tomorrow.",
    "We could not <em>find</em> the <b>station</b> in the dark.",
    "The children have <b>eaten</b> all of the <i>apples</i>.",
]


@pytest.mark.parametrize("device", DEVICES)
def test_the_weights_are_those_of_transformers(for_cuda, reference, device):
    sources, backend = random_sources(4), make_backend(replace(for_cuda, device=device), 4, 1)
    backend.encode(dict(enumerate(sources)))
    targets = {row: [] for row in range(4)}
    for added in ([[0], [0], [0], [0] + [9, 8] * 30], [[5], [6], [7], [4]]):
        queries = [Query(row, new, want_attention=True) for row, new in enumerate(added)]
        for query, prediction in zip(queries, backend.decode(queries), strict=True):
            targets[query.row] += query.tokens
            with torch.no_grad():
                expected = reference(
                    input_ids=torch.tensor([list(sources[query.row])]),
                    decoder_input_ids=torch.tensor([targets[query.row]]),
                    output_attentions=True,
                )
            weights = torch.cat(expected.cross_attentions)[:, :, -len(query.tokens) :]
            np.testing.assert_allclose(prediction.attention, weights, atol=5e-3)


def test_a_step_that_wants_no_weights_computes_none(for_cuda, monkeypatch):
    sizes, run = [], BoundSession.run

    def noting_run(self, inputs, outputs):
        sizes.append(run(self, inputs, ["attention"])[0].size)
        return run(self, inputs, outputs)

    backend = make_backend(for_cuda, rows=1, threads=1)
    backend.encode({0: [5, 6, 7, 1]})
    monkeypatch.setattr(BoundSession, "run", noting_run)
    for wanted in (False, True, False):
        backend.decode([Query(0, [0], want_attention=wanted)])
    assert sizes == [0, 3 * 2 * 4, 0]


def test_a_graph_without_them_as_in_format_4_still_decodes(
    checkpoint, for_cuda, tmp_path, monkeypatch
):
    monkeypatch.setattr(portable, "write_cross_attention_weights", lambda *_: None)
    predictions = []
    for bundle in (export_bundle(str(checkpoint), tmp_path, device="cuda").bundle, for_cuda):
        (backend := make_backend(bundle, rows=1, threads=1)).encode({0: [5, 6, 1]})
        predictions += backend.decode([Query(0, [0], want_attention=True)])
    old, new = predictions
    assert (old.tokens, old.attention) == (new.tokens, None)


def rehearse(folder):
    """The shapes that CUDA's provider gives the weights of three layers, unwanted and wanted."""
    spec = AttentionSpec(heads=4, kv_heads=2, head_size=8, scale=1.0)
    config = SimpleNamespace(decoder=[spec] * 3, max_positions=64)
    inputs = {"source_lengths": np.array([7, 3], np.int32)}
    for layer in range(3):
        inputs[f"source_keys_{layer}"] = np.zeros((2, 2, 64, 8), np.float16)
        inputs[f"query_{layer}"] = np.zeros((2, 1, 32), np.float32)

    def write(graph):
        for name, array in inputs.items():
            graph.input(name, array.dtype, array.shape)
        tracer = Tracer(graph, SimpleNamespace(quantization=Quantization("fp16")), "cuda")
        write_cross_attention_weights(tracer, config, [f"query_{layer}" for layer in range(3)])

    write_all({DECODER: write}, Path(folder))
    session = Session(Path(folder) / DECODER, 1, device="cuda")
    return [session.run(**inputs, kept_weights=np.array([kept]))[0].shape for kept in (0, 7)]


@pytest.mark.thorough
def test_cuda_takes_the_empty_tensors_of_a_step_that_wants_none(tmp_path):
    assert over_stand_ins.call(tmp_path, rehearse, tmp_path) == [[2, 6, 2, 0], [2, 6, 2, 7]]


@pytest.mark.thorough
@pytest.mark.parametrize("device", DEVICES)
def test_t5_places_tags_as_its_bundle_for_the_cpu_does(tmp_path, device):
    source = "google-t5/t5-small"
    folder = export_bundle(source, tmp_path, device="cuda").bundle.folder
    models = {
        "cpu": {"source": source, "precision": "fp32"},
        "cuda": {"source": str(folder), "device": device},
    }
    config = validate_config({"models": models})
    services = make_services(config, ensure_bundles(config), ThreadWorkers())
    with TestClient(make_api(services), "http://localhost") as client:
        body = {"text": TAGGED, "source": "en", "target": "de", "format": "html"}
        answers = [client.post("/v1/translate", json=body | {"model": name}) for name in models]
    services.registry.close()
    expected, found = ([each["text"] for each in a.json()["translations"]] for a in answers)
    assert found == expected
    assert "<b>kaufen</b>" in found[3]  # The verb has moved, so position alone would miss it.
