"""Training by neighbour sampling, as large graphs are."""

import numpy as np
import pytest
import torch

from attendant.core.warnings import Warnings
from attendant.graphs.sampling import sample_edges
from attendant.models.training.gcn import batches, data, fit, links, nodes
from attendant.models.training.gcn.batches import NeighborSampler, NodeFeatures, make_batcher
from attendant.models.training.gcn.options import FitOptions
from loadtests.graphs.generated import power_law
from tests.graph_samples import random_arrays, random_checkpoint, read


@pytest.mark.parametrize(
    "config",
    [{}, {"aggregation": "mean", "self_loops": False, "self_weight": True}, {"widths": (5, 3)}],
)
def test_with_every_neighbour_sampled_a_batch_equals_the_whole_graph(monkeypatch, config):
    monkeypatch.setattr(batches, "EVALUATION_FANOUT", 1000)
    monkeypatch.setattr(batches, "BATCH_NODES", 16)
    arrays, model = random_arrays(200), random_checkpoint(**config).model
    edges = read(arrays.npz(), directed=True).edges
    features, wanted = NodeFeatures(arrays.x, 3, [arrays.x[:, 3:]]), np.arange(0, 200, 3)
    whole = make_batcher(model, edges)(features)(wanted)
    torch.testing.assert_close(NeighborSampler(model, edges).forward(features)(wanted), whole)


def test_sampled_rows_are_unbiased_and_bounded():
    edges, rng = read(power_law(300, 2000).npz()).edges, np.random.default_rng(0)
    draws = [sample_edges(edges, np.arange(300), 4, rng) for _ in range(2000)]
    assert max(np.diff(rows.indptr).max() for rows in draws) == 4
    errors = np.abs((sum(draws) / len(draws) - edges).data)
    assert errors.mean() < 0.05


@pytest.mark.parametrize(("task", "structure"), [("node", None), ("node", True), ("link", None)])
def test_a_sampled_fit_is_as_good_as_a_full_one(monkeypatch, task, structure):
    graph = read(power_law(1500, 9000, width=24, classes=3).npz())
    graph = graph.take(graph.nodes.order)  # So that both hold out the same labels.
    options = FitOptions(label="y", structure=structure)
    monkeypatch.setattr(nodes, "ATTENTION_EDGES", 0)
    full = fit.fit(graph, task, options, Warnings()).card.validation
    for module in (batches, fit, links, nodes):
        monkeypatch.setattr(module, "LARGE_NODES", 1000)
    monkeypatch.setattr(data, "MAPPED_BYTES", 0)
    monkeypatch.setattr(batches, "normalized_adjacency", None)
    assert fit.fit(graph, task, options, Warnings()).card.validation.accuracy > full.accuracy - 0.05
