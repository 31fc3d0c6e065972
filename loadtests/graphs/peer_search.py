"""Attendant's search for a node classifier, written with PyTorch Geometric.

It trains the same candidates with early stopping, and the best again on all labels. It takes the
whole graph at once as a sparse CSR matrix with cached normalisation, its fastest way on a CPU.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GCNConv, SAGEConv
from torch_geometric.utils import to_torch_csr_tensor

from loadtests.graphs.generated import Arrays

EPOCHS, PATIENCE, CHECK_EVERY = 80, 12, 4
VALIDATION_NODES = 5000
CANDIDATES: list[tuple[Callable[[int, int], nn.Module], tuple[int, ...], float]] = [
    (partial(GCNConv, cached=True), (64,), 0.03),
    (SAGEConv, (64,), 0.03),
    (SAGEConv, (), 0.03),
    (nn.Linear, (), 0.1),
    (nn.Linear, (32,), 0.03),
]
"""Each has a layer, hidden widths and a learning rate."""


def search(arrays: Arrays, known: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return each node's predicted class."""
    torch.manual_seed(0)
    x, y = torch.from_numpy(arrays.x), torch.from_numpy(arrays.y)
    edges = to_torch_csr_tensor(torch.from_numpy(arrays.edge_index), size=len(x))
    nodes = torch.from_numpy(np.random.default_rng(0).permutation(np.flatnonzero(known)))

    def forward(layers: nn.ModuleList) -> Tensor:
        states = x
        for index, layer in enumerate(layers):
            states = functional.dropout(states.relu(), 0.25, layers.training) if index else states
            states = layer(states) if isinstance(layer, nn.Linear) else layer(states, edges)
        return states

    def train(candidate: int, epochs: int, held_out: int) -> tuple[float, int, nn.ModuleList]:
        make, hidden, rate = CANDIDATES[candidate]
        widths = (x.shape[1], *hidden, int(y.max()) + 1)
        layers = nn.ModuleList(map(make, widths[:-1], widths[1:]))
        optimizer = torch.optim.Adam(layers.parameters(), rate, weight_decay=2e-4)
        val, own, best = nodes[:held_out], nodes[held_out:], (np.inf, epochs)
        for epoch in range(1, epochs + 1):
            optimizer.zero_grad()
            functional.cross_entropy(forward(layers.train())[own], y[own]).backward()
            optimizer.step()
            if held_out and epoch % CHECK_EVERY == 0:
                with torch.no_grad():
                    loss = float(functional.cross_entropy(forward(layers.eval())[val], y[val]))
                best = min(best, (loss, epoch))
                if epoch - best[1] >= PATIENCE:
                    break
        return *best, layers

    trials = [(*train(each, EPOCHS, VALIDATION_NODES)[:2], each) for each in range(len(CANDIDATES))]
    _, epochs, winner = min(trials)
    final = train(winner, epochs, 0)[2]
    with torch.no_grad():
        return np.asarray(forward(final.eval()).argmax(1))
