"""Explain a node's prediction by occlusion: remove one neighbour or feature, and run again."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Doubles, Floats, Indices
from attendant.graphs.overlay import Overlay
from attendant.runtime.gcn.runner import GcnInput, RunBlocks
from attendant.service.tasks.graphs.models import BATCH_COST, GraphModel
from attendant.service.tasks.graphs.predictions import DECIMALS, Effect, Explanation, softmax

TOP_EFFECTS = 10
MAX_TRIALS = 1000
TRIALS_COST = 2**26
"""The total `GraphModel.cost` allowed for one node's neighbours, and again for its features."""


def explain(
    model: GraphModel, graph: Overlay, node: int, warnings: Warnings, run_blocks: RunBlocks
) -> Explanation:
    """Find the neighbours and features whose removal changes the class's probability most."""
    gcn_input = model.prepare(graph, np.array([node]), warnings)
    subgraph, cost = gcn_input.subgraph, model.cost(gcn_input)
    centre = int(subgraph.hops.argmin())
    (usual,) = _probabilities(model, [gcn_input], cost, run_blocks)
    trials = min(max(TRIALS_COST // cost, TOP_EFFECTS), MAX_TRIALS)

    def effects(names: list[str], inputs: Iterable[GcnInput]) -> list[Effect]:
        changed = _probabilities(model, inputs, cost, run_blocks)
        losses = [round(float((usual - shares)[usual.argmax()]), DECIMALS) for shares in changed]
        found = [Effect(name, loss) for name, loss in zip(names, losses, strict=True) if loss]
        return sorted(found, key=lambda effect: (-abs(effect.effect), effect.name))[:TOP_EFFECTS]

    def strongest(strengths: Floats, kind: str) -> Indices:
        if np.count_nonzero(strengths) > trials:
            warnings.add(
                "partial_explanation",
                f"only the {kind} with the strongest signal were tried, as there are many",
            )
        chosen = np.argsort(-strengths, kind="stable")[:trials]
        return chosen[strengths[chosen] > 0]

    messages = subgraph.gcn_norm(model.metadata.config)[[centre]].toarray()[0]
    messages[centre] = 0
    neighbours = strongest(messages, "neighbours")
    features = strongest(_feature_signals(model, gcn_input, centre), "features")
    one_way = graph.base.directed and model.metadata.config.flow != "both"
    without_edges = (subgraph.without_edge(sender, centre, one_way) for sender in neighbours)
    without_features = (partial(_without_feature, gcn_input, feature) for feature in features)
    return Explanation(
        effects(
            graph.ids(subgraph.nodes[neighbours]),
            (GcnInput(each, gcn_input.features) for each in without_edges),
        ),
        effects(
            [model.pipeline.names[feature] for feature in features],
            (GcnInput(subgraph, each) for each in without_features),
        ),
    )


def _without_feature(gcn_input: GcnInput, feature: int, rows: slice) -> Floats:
    inputs = gcn_input.features(rows).copy()
    inputs[:, feature] = 0
    return inputs


def _feature_signals(model: GraphModel, gcn_input: GcnInput, centre: int) -> Floats:
    """Estimate how much of each feature reaches the node `centre` by message passing."""
    config, step = model.metadata.config, model.pipeline.block_rows
    backwards = gcn_input.subgraph.gcn_norm(config).T
    reach = np.zeros(len(gcn_input.subgraph.nodes), np.float32)
    reach[centre] = 1
    for _ in range(config.depth):
        reach = reach + backwards @ reach
    blocks = (slice(start, start + step) for start in range(0, len(reach), step))
    return np.asarray(sum(reach[rows] @ np.abs(gcn_input.features(rows)) for rows in blocks))


def _probabilities(
    model: GraphModel, inputs: Iterable[GcnInput], cost: int, run_blocks: RunBlocks
) -> Iterator[Doubles]:
    runner, pending = model.runner, iter(inputs)
    while batch := list(islice(pending, max(BATCH_COST // cost, 1))):
        outputs = (
            runner.run_batch(batch, run_blocks=run_blocks)
            if len(batch) > 1
            else [runner.run(batch[0], run_blocks)]
        )
        states = np.concatenate([output.states for output in outputs])
        yield from softmax(runner.node_logits(states))
