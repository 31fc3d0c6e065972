"""The GCN that Attendant is measured against, in PyTorch Geometric."""

from itertools import pairwise
from pathlib import Path

import torch
from torch_geometric.nn import GCNConv

from attendant.export.gcn.pipeline import export_gcn
from attendant.models.gcn.pyg import PygConfig, import_pyg

WIDTHS = (128, 128, 40)


class Peer(torch.nn.Module):
    """It caches the graph's normalisation, which is its best setting for a graph that stays."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.convs = torch.nn.ModuleList(GCNConv(*pair, cached=True) for pair in pairwise(WIDTHS))

    def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        for index, conv in enumerate(self.convs):
            x = conv(x.relu_() if index else x, edges)
        return x


def export_peer(folder: Path) -> Path:
    """A bundle with the peer's weights."""
    torch.save(Peer().state_dict(), weights := folder / "gcn.pt")
    return export_gcn(
        import_pyg(weights, PygConfig(conv="GCNConv")), "peer", folder / "bundle"
    ).bundle.folder
