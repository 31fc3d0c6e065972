"""Check a graph bundle against PyTorch."""

import numpy as np
import torch
from scipy.sparse import coo_array

from attendant.core.errors import ExportError
from attendant.graphs.arrays import Floats
from attendant.models.gcn.model import GCN
from attendant.models.gcn.sparse import SparseMatrix
from attendant.runtime.gcn.bundle import GraphBundle
from attendant.runtime.gcn.runner import GcnInput, GcnRunner
from attendant.runtime.gcn.subgraph import full_graph, mean_pool_matrix

SIZES = (1, 7, 300)
TOLERANCE = 1e-4
"""The error allowed: absolute for logits up to 1 in size, and relative for larger ones."""


@torch.no_grad()
def verify(bundle: GraphBundle, model: GCN) -> float:
    """Compare on random graphs with a hub, loops and isolated nodes. Return the largest error."""
    runner, config, rng = GcnRunner(bundle), model.config, np.random.default_rng(0)
    errors = []
    for count in SIZES:
        ends = (rng.random((2, 3 * (count - 1))) ** 3 * count).astype(np.int32)
        weights = rng.random(ends.shape[1], np.float32) + np.float32(0.1)
        subgraph = full_graph(coo_array((weights, tuple(ends)), (count, count)).tocsr(), config)
        inputs = rng.standard_normal((count, config.widths[0]), np.float32)
        ours = runner.run(GcnInput.of(subgraph, inputs)).states
        theirs = model(torch.from_numpy(inputs), SparseMatrix.of(subgraph.gcn_norm(config)))
        if config.task == "node":
            pair = runner.node_logits(ours), model.node_logits(theirs)
        elif config.task == "link":
            pair = runner.link_logits(ours, ours[::-1]), model.link_logits(theirs, theirs.flip(0))
        else:
            pair = (
                runner.graph_logits(ours, mean_pool_matrix(np.zeros(count, int), 1)),
                model.graph_logits(theirs.mean(0, keepdim=True), torch.tensor([[float(count)]])),
            )
        errors.append(_error(pair[0], pair[1].numpy()))
    if not (error := float(np.max(errors))) <= TOLERANCE:
        raise ExportError(
            f"the exported model is {error:.2g} off PyTorch's logits, so it was not written"
        )
    return error


def _error(ours: Floats, theirs: Floats) -> float:
    return float(np.abs(ours - theirs).max() / max(1, np.abs(theirs).max()))
