"""Verify a GCN's bundle against PyTorch, and an imported GCN against its reference sample.

A reference sample is a graph, saved with the logits that the model's owner computed for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args
from zipfile import ZipFile, is_zipfile

import numpy as np
import torch
from scipy.sparse import coo_array, csr_array
from scipy.special import log_softmax

from attendant.core.errors import ExportError
from attendant.graphs.arrays import Adjacency, Floats
from attendant.graphs.features.encode import vector_matrix
from attendant.graphs.options import EdgeReading, ReadOptions
from attendant.graphs.readers.local import read_paths
from attendant.models.gcn.checkpoint import GraphCheckpoint
from attendant.models.gcn.model import GCN, normalized_adjacency
from attendant.models.gcn.sparse import SparseMatrix
from attendant.runtime.gcn.bundle import GraphBundle
from attendant.runtime.gcn.config import Activation, Aggregation, GcnConfig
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
        elif config.task in ("link", "embedding"):
            pair = runner.link_logits(ours, ours[::-1]), model.link_logits(theirs, theirs.flip(0))
        else:
            pair = (
                runner.graph_logits(ours, mean_pool_matrix(np.zeros(count, int), 1)),
                model.graph_logits(theirs.mean(0, keepdim=True), torch.tensor([[float(count)]])),
            )
        logits, expected = pair[0], pair[1].numpy()
        errors.append(np.abs(logits - expected).max() / max(1, np.abs(expected).max()))
    if not (error := float(np.max(errors))) <= TOLERANCE:
        raise ExportError(
            f"the exported model is {error:.2g} off PyTorch's logits, so it was not written"
        )
    return error


@dataclass(frozen=True)
class ReferenceSample:
    file: Path
    edges: Adjacency
    """The edges exactly as listed, each read as directed."""
    inputs: Floats
    logits: Floats
    """The owner's outputs, which may be logits or log-probabilities."""

    def error(self, ours: Floats) -> float:
        """Return the largest error, relative per node so that a hub's logits hide no other's."""
        scales = np.abs(self.logits).max(1, keepdims=True).clip(1)
        forms = (ours, log_softmax(ours, 1))
        return min(float((np.abs(form - self.logits) / scales).max()) for form in forms)

    @torch.no_grad()
    def fits(self, model: GCN) -> bool:
        states = model(torch.tensor(self.inputs), normalized_adjacency(self.edges, model.config))
        return self.error(model.node_logits(states).numpy()) <= TOLERANCE

    def too_weak(self, reason: str) -> ExportError:
        return ExportError(f"{self.file} is too weak a check, so no bundle was written: {reason}")


def check_sample(bundle: GraphBundle, file: Path) -> float:
    """Raise unless the bundle reproduces the sample's logits. Return its largest error."""
    card = bundle.manifest.card
    sample = _read(file, card.config, card.edge_reading)
    runner, subgraph = GcnRunner(bundle), full_graph(sample.edges, card.config)
    error = sample.error(
        runner.node_logits(runner.run(GcnInput.of(subgraph, sample.inputs)).states)
    )
    if not error <= TOLERANCE:
        raise ExportError(
            f"the logits are {error:.2g} off those in {file}, so no bundle was written; check "
            "the activation, aggr and the order of layers, and that the sample was made after "
            "model.eval(), with the edge_index and any edge_weight that the layers get. Whatever "
            "else forward does, such as a residual, jk, act_first or a norm over the whole graph, "
            "is not imported"
        )
    return error


def with_edge_reading(
    checkpoint: GraphCheckpoint, file: Path, directed: bool | None
) -> GraphCheckpoint:
    """Infer from the sample whether the model's edges are directed and weighted.

    `directed` is what the owner's config says, if anything. A sample that a different model would
    also reproduce is refused as too weak. One that is not reproduced is left to `check_sample`.
    """
    config = checkpoint.card.config
    # The layers take a repeated edge as often as it is listed, which changes no maximum.
    model = _with_config(checkpoint.model, edge_weights=config.aggregation != "max")
    reading = EdgeReading(directed=True, weighted=False, single_loops=config.self_loops)
    sample = _read(file, config, reading)
    if config.edge_weights and not config.attention and _has_weights(file):
        weighted = reading.model_copy(update={"weighted": True})
        if (with_weights := _read(file, config, weighted)).fits(model):
            if sample.fits(model):
                raise sample.too_weak("its edge_weight changes nothing; vary it, or leave it out")
            sample, reading = with_weights, weighted
    one_way = _is_one_way(sample.edges, model.config)
    if sample.fits(model):
        _check_strength(sample, model, one_way)
        if directed and not one_way:
            raise sample.too_weak("the config says directed, but all its edges run both ways")
        if directed is False and one_way:
            raise ExportError(
                f"the config says that the model is not directed, but edges of {file} run one "
                "way; leave directed out, or list each edge both ways and save the logits again"
            )
    model = _with_config(model, directed=one_way)
    reading = reading.model_copy(update={"directed": one_way})
    card = checkpoint.card.model_copy(update={"config": model.config, "edge_reading": reading})
    return replace(checkpoint, model=model, card=card)


def _read(file: Path, config: GcnConfig, reading: EdgeReading | None) -> ReferenceSample:
    if not is_zipfile(file):
        raise ExportError(f"{file} is missing, or is no NPZ file; save it with numpy.savez")
    graph = read_paths([file], ReadOptions(directed=True).read_as(reading)).graph
    if not {"x", "logits"} <= set(graph.nodes.names):
        raise ExportError(f"{file} should hold x, edge_index, and logits with a row for each node")
    inputs, logits = (vector_matrix(graph.nodes, name) for name in ("x", "logits"))
    if (inputs.shape[1], logits.shape[1]) != (config.widths[0], config.outputs):
        raise ExportError(
            f"{file} has {inputs.shape[1]} inputs and {logits.shape[1]} logits for each node, "
            f"and the model {config.widths[0]} and {config.outputs}"
        )
    if not (np.isfinite(inputs).all() and np.isfinite(logits).all()):
        raise ExportError(f"{file} has values in x or logits that are not finite")
    return ReferenceSample(file, graph.edges, inputs, logits)


def _has_weights(file: Path) -> bool:
    with ZipFile(file) as archive:
        return "edge_weight.npy" in archive.namelist()


def _is_one_way(edges: Adjacency, config: GcnConfig) -> bool:
    edges = edges if config.edge_weights else edges.astype(bool)
    return bool((edges != edges.T).nnz)


def _check_strength(sample: ReferenceSample, model: GCN, one_way: bool) -> None:
    """Refuse a sample whose logits would be the same with other edges or another architecture."""
    advice = "use a graph like those that you will send, with varied features and degrees"
    if np.ptp(sample.logits, axis=0).max() <= 2 * TOLERANCE:
        raise sample.too_weak(f"all its nodes have the same logits; {advice}")
    others = {"no edges": csr_array(sample.edges.shape, dtype=np.float32)}
    if one_way:
        others["its edges reversed"] = sample.edges.T.tocsr()
    for name, edges in others.items():
        if replace(sample, edges=edges).fits(model):
            raise sample.too_weak(f"with {name} its logits are the same; {advice}")
    for name, change in _alternative_configs(model.config):
        if sample.fits(_with_config(model, **change)):
            raise sample.too_weak(f"a model with {name} gives its logits too; {advice}")


def _alternative_configs(config: GcnConfig) -> Iterator[tuple[str, dict[str, object]]]:
    """Yield the other architectures that the same weights could belong to."""
    others = set(get_args(Aggregation)) - {config.aggregation, "attention"}
    for aggregation in () if config.attention else others:
        change: dict[str, object] = {"aggregation": aggregation}
        yield "another aggregation", change | {"edge_weights": aggregation != "max"}
    if config.aggregation in ("symmetric", "attention"):
        yield "the other add_self_loops", {"self_loops": not config.self_loops}
    for activation in get_args(Activation) if config.activates(0) else ():
        if activation != config.activation:
            yield f"the activation {activation}", {"activation": activation}


def _with_config(model: GCN, **change: object) -> GCN:
    changed = GCN(model.config.model_copy(update=change))
    changed.load_state_dict(model.state_dict())
    return changed.eval()
