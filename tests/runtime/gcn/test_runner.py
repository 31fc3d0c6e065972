from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from attendant.core.errors import BundleError, ExportError
from attendant.export.gcn import pipeline
from attendant.export.gcn.lowering import write_gcn
from attendant.graphs.overlay import Overlay
from attendant.models.gcn.model import normalized_adjacency
from attendant.runtime.backends.kernels import library_path
from attendant.runtime.gcn import aggregation
from attendant.runtime.gcn.bundle import open_graph_bundle
from attendant.runtime.gcn.runner import GcnInput, GcnRunner
from attendant.runtime.gcn.subgraph import k_hop_subgraph
from tests.graph_samples import random_arrays, random_bundle, random_checkpoint, read

CONFIGS = [
    {},
    {"aggregation": "mean", "self_loops": False, "self_weight": True, "unit_length": True},
    {"aggregation": "max", "self_loops": False, "widths": (5, 4, 6, 3), "activation": "elu"},
    {"aggregation": "sum", "edge_weights": False, "widths": (5, 4), "head_widths": (6, 3)},
]


@pytest.fixture(scope="module", params=["native", "portable"], autouse=True)
def variant(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "portable":
            patch.setattr(aggregation, "library_path", lambda: None)
        yield


@pytest.fixture(
    scope="module", params=CONFIGS, ids=lambda config: config.get("aggregation", "symmetric")
)
def pair(request, tmp_path_factory, variant):
    bundle = random_bundle(tmp_path_factory.mktemp("gcn"), **request.param)
    return GcnRunner(bundle), random_checkpoint(**request.param).model


def input_of(runner, arrays, targets=None):
    weights = 0.5 + np.arange(arrays.edge_index.shape[1]) % 3 / 2
    graph = read(arrays.npz(edge_weight=weights), directed=True)
    subgraph = k_hop_subgraph(Overlay(graph), runner.config, targets)
    return GcnInput.of(subgraph, arrays.x[subgraph.nodes]), graph


@torch.no_grad()
def pytorch(model, arrays, graph):
    return model(
        torch.from_numpy(arrays.x), normalized_adjacency(graph.edges, model.config)
    ).numpy()


def test_one_bundle_takes_graphs_of_any_size_in_turn(pair):
    runner, model = pair
    for seed, (count, edges) in enumerate([(1, 0), (500, 1500), (500, 1500), (3, 0), (9000, 9000)]):
        arrays = random_arrays(count, edges=edges, seed=seed)
        gcn_input, graph = input_of(runner, arrays)
        np.testing.assert_allclose(
            runner.run(gcn_input).states, pytorch(model, arrays, graph), atol=1e-4
        )


def test_an_isolated_node_gets_its_own_projection(tmp_path):
    runner, (layer,) = (
        GcnRunner(random_bundle(tmp_path, widths=(5, 3))),
        random_checkpoint(widths=(5, 3)).model.layers,
    )
    arrays = random_arrays(1, edges=0)
    expected = arrays.x @ layer.weight.detach().numpy() + layer.bias.detach().numpy()
    np.testing.assert_allclose(runner.run(input_of(runner, arrays)[0]).states, expected, atol=1e-6)


def test_a_star_on_two_threads_is_right_every_time(tmp_path):
    runner, leaves = GcnRunner(random_bundle(tmp_path)), np.arange(1, 50_001)
    ends = np.hstack([[leaves, 0 * leaves], [0 * leaves, leaves]])
    arrays = replace(
        random_arrays(50_001), edge_index=np.random.default_rng(0).permutation(ends, axis=1)
    )
    gcn_input, graph = input_of(runner, arrays)
    expected = pytorch(random_checkpoint().model, arrays, graph)
    with ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            states = runner.run(
                gcn_input, lambda tasks: list(pool.map(lambda task: task(), tasks))
            ).states
            np.testing.assert_allclose(states, expected, rtol=1e-3, atol=1e-4)


@settings(max_examples=20)
@given(st.sets(st.integers(0, 299), min_size=1, max_size=4))
def test_a_k_hop_subgraph_gives_exactly_what_the_whole_graph_does(pair, targets):
    runner, arrays, targets = pair[0], random_arrays(300, edges=400), np.array(sorted(targets))
    (part, _), (whole, _) = input_of(runner, arrays, targets), input_of(runner, arrays)
    assert len(part.subgraph.nodes) < 250
    ours, full = (runner.run(gcn_input, embeddings=True) for gcn_input in (part, whole))
    np.testing.assert_allclose(ours.states, full.states[targets], atol=1e-4)
    np.testing.assert_allclose(ours.embeddings, full.embeddings[targets], atol=1e-4)


def test_graphs_in_one_batch_do_not_affect_each_other(pair):
    runner = pair[0]
    batch = [
        input_of(runner, random_arrays(count, seed=count), targets)[0]
        for count, targets in [(4, None), (60, np.array([3, 50])), (1, None)]
    ]
    for gcn_input, output in zip(batch, runner.run_batch(batch), strict=True):
        np.testing.assert_allclose(output.states, runner.run(gcn_input).states, atol=1e-5)


def test_a_wrong_export_is_not_written(tmp_path, monkeypatch):
    other = random_checkpoint(activation="tanh").model
    monkeypatch.setattr(pipeline, "write_gcn", lambda model, folder: write_gcn(other, folder))
    with pytest.raises(ExportError, match="off PyTorch's"):
        random_bundle(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_bundle_is_replaced_by_an_export_and_damage_is_noticed(tmp_path):
    random_bundle(tmp_path / "out", widths=(5, 4, 4, 3))
    folder = random_bundle(tmp_path / "out").folder
    assert open_graph_bundle(folder).manifest.card.config.depth == 2
    (folder / "send_1.onnx").write_bytes(b"")
    with pytest.raises(BundleError, match=r"send_1\.onnx does not match"):
        open_graph_bundle(folder)


def test_edges_in_wider_types_give_the_same_messages(kernels):
    aggregate = aggregation.NativeAggregator(library_path(), maximum=False)
    edges, rows = csr_array(np.arange(16.0).reshape(4, 4)), np.array([3, 1])
    messages = np.arange(8, dtype=np.float32).reshape(4, 2)
    np.testing.assert_array_equal(aggregate(edges, rows, messages), edges[rows] @ messages)


def test_an_edge_from_a_node_without_a_message_is_refused(tmp_path):
    aggregate = aggregation.load_aggregator(random_bundle(tmp_path).folder, maximum=False)
    with pytest.raises(Exception, match=r"no message|out of data bounds"):
        aggregate(
            csr_array(np.ones((1, 3), np.float32)), np.array([0]), np.ones((2, 4), np.float32)
        )
