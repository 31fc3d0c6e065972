import numpy as np
import pytest
import torch
from torch_geometric.nn import GCNConv, SAGEConv, models

from attendant.export.errors import ExportError
from attendant.export.gcn.pipeline import export_gcn
from attendant.models.errors import CheckpointError
from attendant.models.gcn.pyg import import_pyg
from attendant.models.gcn.pyg_config import read_pyg_config
from tests.graphs import random_arrays

ORDER = "layers: [first, second, out]"
ARRAYS = random_arrays(80)
X, EDGES, Y = map(torch.from_numpy, (ARRAYS.x, ARRAYS.edge_index, ARRAYS.y))


class Stack(torch.nn.Module):
    """Its modules are declared in another order than they run in."""

    def __init__(self, conv, **options):
        super().__init__()
        self.out = torch.nn.Linear(6, 3)
        self.first, self.second = conv(5, 8, **options), conv(8, 6, **options)

    def forward(self, x, edges):
        return self.out(self.second(self.first(x, edges).tanh(), edges).tanh()).log_softmax(1)


def exported(folder, model, config, weights=None):
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(10):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(X, EDGES), Y).backward()
        optimizer.step()
    np.savez(folder / "sample.npz", x=X, edge_index=EDGES, logits=model.eval()(X, EDGES).detach())
    torch.save(weights or {"epoch": 10, "state_dict": model.state_dict()}, folder / "gcn.pt")
    (folder / "gcn.yaml").write_text(config)
    checkpoint = import_pyg(folder / "gcn.pt", read_pyg_config(folder / "gcn.yaml"))
    return export_gcn(checkpoint, "gcn.pt", folder / "bundle", folder / "sample.npz")


@pytest.mark.parametrize(
    ("make", "config"),
    [
        (lambda: models.GCN(5, 16, 2, 3), "conv: GCNConv"),
        (
            lambda: models.GCN(5, 16, 3, 3, norm="batch_norm", act="gelu"),
            "{conv: GCNConv, activation: gelu}",
        ),
        (
            lambda: models.GCN(5, 16, 2, 3, add_self_loops=False, bias=False),
            "{conv: GCNConv, add_self_loops: false}",
        ),
        (lambda: models.GraphSAGE(5, 16, 3, 3, norm="batch_norm"), "conv: SAGEConv"),
        (
            lambda: models.GraphSAGE(5, 16, 2, 3, aggr="max", root_weight=False),
            "{conv: SAGEConv, aggr: max}",
        ),
        (
            lambda: Stack(SAGEConv, normalize=True, aggr="sum"),
            "{conv: SAGEConv, normalize: true, aggr: sum, activation: tanh, " + ORDER + "}",
        ),
        (
            lambda: Stack(GCNConv, normalize=False),
            "{conv: GCNConv, normalize: false, activation: tanh, " + ORDER + "}",
        ),
    ],
)
def test_a_trained_stack_keeps_its_logits(tmp_path, make, config):
    assert exported(tmp_path, make(), config).error < 1e-5


def test_a_wrong_description_fails_the_check(tmp_path):
    with pytest.raises(ExportError, match="check the activation"):
        exported(tmp_path, models.GCN(5, 16, 2, 3), "{conv: GCNConv, activation: elu}")
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("model", "config", "message"),
    [
        (models.GCN(5, 8, 2, 3), "{conv: GCNConv, activaton: elu}", "did you mean 'activation'"),
        (models.GCN(5, 8, 2, 3), "conv: SAGEConv", "hold no SAGEConv"),
        (models.GCN(5, 8, 2, 3), "{conv: GCNConv, classes: [a, b]}", "has 3 classes"),
        (models.GCN(5, 8, 2, 3), "{conv: GCNConv, features: [a, b]}", "takes 5 inputs"),
        (models.GCN(5, 8, 2, 3, norm="layer_norm"), "conv: GCNConv", "norms.0.weight"),
        (models.GCN(5, 8, 2, 3, jk="cat"), "conv: GCNConv", "plain stack"),
        (Stack(GCNConv), "conv: GCNConv", "'out' comes before a convolution"),
        (models.GAT(5, 8, 2, 3), "conv: GCNConv", "att_src"),
        (models.GraphSAGE(5, 8, 2, 3, project=True), "conv: SAGEConv", "convs.0.lin.weight"),
    ],
)
def test_what_is_not_understood_is_refused(tmp_path, model, config, message):
    with pytest.raises(CheckpointError, match=message):
        exported(tmp_path, model, config)


def test_a_whole_pickled_model_is_not_loaded(tmp_path):
    model = Stack(GCNConv)
    with pytest.raises(CheckpointError, match="more than weights"):
        exported(tmp_path, model, "conv: GCNConv", weights=torch.nn.Linear(2, 2))
