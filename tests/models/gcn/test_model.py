import numpy as np
import pytest
import torch
from scipy.sparse import random_array
from sklearn import metrics
from torch_geometric.nn import GCNConv, GraphConv

from attendant.models.gcn.model import GCN, normalized_adjacency
from attendant.models.gcn.sparse import SparseMatrix
from attendant.models.training.gcn.loop import Hyperparameters, _Adam
from attendant.models.training.gcn.scores import compute_scores
from attendant.runtime.gcn.config import GcnConfig
from tests.graph_samples import random_arrays, read


def test_symmetric_normalisation_of_a_directed_graph():
    graph = read(nodes="id\n0\n1\n2\n", edges="1,0\n2,0\n", directed=True)
    model = GCN(GcnConfig(widths=(1, 1)))
    torch.nn.init.ones_(model.layers[0].weight)
    result = model(torch.tensor([[1.0], [2], [4]]), normalized_adjacency(graph.edges, model.config))
    assert result.ravel().tolist() == pytest.approx([3.7974, 2, 4], abs=1e-4)


@pytest.mark.parametrize("aggregation", ["symmetric", "sum", "max"])
def test_a_weighted_layer_equals_pytorch_geometrics(aggregation):
    arrays, plain = random_arrays(40), aggregation == "symmetric"
    weights = np.random.default_rng(0).random(arrays.edge_index.shape[1], np.float32)
    model = GCN(
        GcnConfig(widths=(5, 3), aggregation=aggregation, self_loops=plain, self_weight=not plain)
    )
    (ours,), theirs = (
        model.layers,
        GCNConv(5, 3) if plain else GraphConv(5, 3, aggregation, bias=False),
    )
    (theirs.lin if plain else theirs.lin_rel).weight.data = ours.weight.data.T
    if not plain:
        theirs.lin_root.weight.data = ours.self_weight.data.T
    x = torch.from_numpy(arrays.x)
    edges = read(arrays.npz(edge_weight=weights), directed=True).edges
    expected = theirs(x, torch.from_numpy(arrays.edge_index), torch.from_numpy(weights))
    torch.testing.assert_close(model(x, normalized_adjacency(edges, model.config)), expected)


def test_sparse_and_dense_matrices_give_the_same_gradient():
    matrix = random_array((7, 5), density=0.4, format="csr", dtype=np.float32, rng=0)
    dense = torch.randn(5, 3, requires_grad=True)
    ours, theirs = (
        torch.autograd.grad((left @ dense).square().sum(), dense)
        for left in (SparseMatrix.of(matrix), torch.from_numpy(matrix.toarray()))
    )
    torch.testing.assert_close(ours, theirs)


def test_the_optimiser_follows_pytorchs_adam():
    ours, theirs = (torch.nn.Parameter(torch.arange(1.0, 7).reshape(2, 3)) for _ in range(2))
    own, adam = (
        _Adam([ours], Hyperparameters(weight_decay=0.1)),
        torch.optim.Adam([theirs], 0.01, weight_decay=0.1),
    )
    for _ in range(20):
        own.step(ours.sin().sum())
        adam.zero_grad()
        theirs.sin().sum().backward()
        adam.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("classes", ["ab", "abc"])
def test_scores_equal_scikit_learns(classes):
    rng = np.random.default_rng(0)
    shares, labels = (
        rng.dirichlet([1] * len(classes), 200).round(1),
        rng.integers(len(classes), size=200),
    )
    ours, predicted = compute_scores(shares, labels, classes), shares.argmax(1)
    assert ours.accuracy == pytest.approx(metrics.accuracy_score(labels, predicted))
    assert ours.macro_f1 == pytest.approx(metrics.f1_score(labels, predicted, average="macro"))
    precision, recall, _, count = (
        part[1] for part in metrics.precision_recall_fscore_support(labels, predicted)
    )
    average = metrics.average_precision_score(labels == 1, shares[:, 1])
    assert list(ours.classes["b"].model_dump().values()) == pytest.approx(
        [precision, recall, average, count]
    )
    assert ours.auc == (
        pytest.approx(metrics.roc_auc_score(labels, shares[:, 1])) if classes == "ab" else None
    )
