import numpy as np
import pytest
import torch
from torch_geometric.nn import GATConv, GCNConv, SAGEConv, models

from attendant.core.errors import CheckpointError, ExportError
from attendant.export.gcn.pipeline import export_pyg
from attendant.service.cli.main import make_parser
from tests.graph_samples import random_arrays

pytestmark = pytest.mark.usefixtures("seeded")
ORDER = "layers: [first, second, out]"
ARRAYS = random_arrays(80)
X, EDGES, Y = map(torch.from_numpy, (ARRAYS.x, ARRAYS.edge_index, ARRAYS.y))


@pytest.fixture
def seeded():
    torch.manual_seed(0)


class Stack(torch.nn.Module):
    """Its modules are declared in another order than they run in."""

    def __init__(self, conv, **options):
        super().__init__()
        self.out = torch.nn.Linear(6, 3)
        self.first, self.second = conv(5, 8, **options), conv(8, 6, **options)

    def forward(self, x, edges):
        return self.out(self.second(self.first(x, edges).tanh(), edges).tanh()).log_softmax(1)


class Normed(torch.nn.Module):
    """A linear layer comes first, and a layer norm follows each convolution."""

    def __init__(self, conv):
        super().__init__()
        self.first = torch.nn.Linear(5, 8)
        self.convs = torch.nn.ModuleList([conv(8, 8), conv(8, 8)])
        self.norms = torch.nn.ModuleList([torch.nn.LayerNorm(8), torch.nn.LayerNorm(8)])
        self.out = torch.nn.Linear(8, 3)

    def forward(self, x, edges):
        x = self.first(x).relu()
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x, edges)).relu()
        return self.out(x)


def exported(folder, model, config, weights=None, x=X, edges=EDGES, **arrays):
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(10):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(X, EDGES), Y).backward()
        optimizer.step()
    logits = model.eval()(x, edges, **arrays).detach()
    np.savez(folder / "sample.npz", x=x, edge_index=edges, logits=logits, **arrays)
    torch.save(weights or {"epoch": 10, "state_dict": model.state_dict()}, folder / "gcn.pt")
    (folder / "gcn.yaml").write_text(config)
    files = (folder / name for name in ("gcn.yaml", "sample.npz", "bundle"))
    return export_pyg(str(folder / "gcn.pt"), *files)


@pytest.mark.parametrize(
    ("make", "config"),
    [
        (lambda: models.GCN(5, 16, 2, 3), "conv: GCNConv"),
        (lambda: models.GAT(5, 16, 2, 3, heads=4, act="elu"), "{conv: GATConv, activation: elu}"),
        (lambda: models.GAT(5, 16, 3, 3, norm="batch_norm", residual=True), "conv: GATConv"),
        (lambda: Normed(GATConv), "conv: GATConv"),
        (lambda: Normed(SAGEConv), "conv: SAGEConv"),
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
        (models.GCN(5, 8, 2, 3, norm="graph_norm"), "conv: GCNConv", "mean_scale"),
        (models.GCN(5, 8, 2, 3, jk="cat"), "conv: GCNConv", "plain stack"),
        (Stack(GCNConv), "conv: GCNConv", "'out' gives 3 values .* in layers"),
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


class Varied(torch.nn.Module):
    """Has the weights of a plain stack, and does something else."""

    def __init__(self, variation):
        super().__init__()
        self.variation = variation
        self.first, self.second = GCNConv(5, 8), GCNConv(8, 8)
        self.norm = torch.nn.BatchNorm1d(8) if variation == "norm in the head" else lambda x: x
        self.out = torch.nn.Linear(8, 3)

    def forward(self, x, edges):
        hidden = self.first(x, edges).relu()
        last = self.second(hidden, edges).relu()
        return self.out(last + hidden if self.variation == "residual" else self.norm(last))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Varied("norm in the head"),
        lambda: Varied("residual"),
        lambda: models.GCN(5, 8, 2, 3, norm="pair_norm"),
        lambda: models.GCN(5, 8, 2, 3, jk="max"),
        lambda: models.GCN(5, 8, 2, 3, norm="batch_norm", act_first=True),
        lambda: models.GCN(5, 8, 2, 3, flow="target_to_source"),
    ],
    ids=["norm in the head", "residual", "pair_norm", "jk", "act_first", "flow"],
)
def test_what_forward_does_besides_is_refused(tmp_path, make):
    with pytest.raises(ExportError, match="is not imported"):
        exported(tmp_path, make(), "conv: GCNConv")
    assert not (tmp_path / "bundle").exists()


def test_the_command_needs_a_sample():
    args = make_parser().parse_args(["export", "gcn.pt", "--graph-config", "gcn.yaml"])
    with pytest.raises(ExportError, match="give --check"):
        args.run(args)


def test_a_missing_sample_is_named(tmp_path):
    exported(tmp_path, models.GCN(5, 8, 2, 3), "conv: GCNConv")
    with pytest.raises(ExportError, match=r"no\.npz is missing"):
        export_pyg(str(tmp_path / "gcn.pt"), tmp_path / "gcn.yaml", tmp_path / "no.npz", tmp_path)


RING = torch.stack([torch.arange(80), torch.arange(80).roll(1)])
BOTH_WAYS = torch.cat([EDGES, EDGES.flip(0)], 1).unique(dim=1)


@pytest.mark.parametrize(
    ("config", "sample", "reason"),
    [
        ("", {"x": X * 0, "edges": RING}, "the same logits"),
        ("", {"edges": EDGES[:, :0]}, "with no edges"),
        ("", {"edges": RING}, "another aggregation"),
        ("", {"edge_weight": torch.ones(EDGES.shape[1])}, "edge_weight changes nothing"),
        ("directed: true", {"edges": BOTH_WAYS}, "all its edges run both ways"),
        ("directed: false", {}, "run one way"),
    ],
)
def test_a_sample_that_cannot_tell_is_refused(tmp_path, config, sample, reason):
    with pytest.raises(ExportError, match=reason):
        exported(tmp_path, models.GCN(5, 8, 2, 3), f"conv: GCNConv\n{config}", **sample)
