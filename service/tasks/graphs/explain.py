"""Explain a prediction by taking away one neighbour or one feature at a time, and running again."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Doubles, Floats, Indices
from attendant.graphs.overlay import Overlay
from attendant.runtime.gcn.runner import GcnInput, RunBlocks
from attendant.service.tasks.graphs.model import SMALL_CELLS, GraphModel
from attendant.service.tasks.graphs.predictions import (
    DECIMALS,
    Effect,
    Explanation,
    probabilities_of,
)

LISTED = 10
MOST_TRIALS = 1000
TRIAL_CELLS = 2**26
"""For each node, and for each of the two lists."""


def explain(
    model: GraphModel, graph: Overlay, node: int, spread: RunBlocks, warnings: Warnings
) -> Explanation:
    """An effect is how much of its probability the predicted class would lose."""
    work = model.work(graph, np.array([node]), warnings)
    field = work.field
    centre = int(field.hops.argmin())
    (usual,) = _probabilities(model, [work], model.cells(work), spread)
    trials = min(max(TRIAL_CELLS // model.cells(work), LISTED), MOST_TRIALS)

    def effects(names: list[str], works: Iterable[GcnInput]) -> list[Effect]:
        changed = _probabilities(model, works, model.cells(work), spread)
        losses = [round(float((usual - shares)[usual.argmax()]), DECIMALS) for shares in changed]
        found = [Effect(name, loss) for name, loss in zip(names, losses, strict=True) if loss]
        return sorted(found, key=lambda effect: (-abs(effect.effect), effect.name))[:LISTED]

    def strongest(strengths: Floats, kind: str) -> Indices:
        if np.count_nonzero(strengths) > trials:
            warnings.add(
                "partial_explanation",
                f"only the {kind} with the strongest signal were tried, as there are many",
            )
        chosen = np.argsort(-strengths, kind="stable")[:trials]
        return chosen[strengths[chosen] > 0]

    messages = field.weights(model.card.config)[[centre]].toarray()[0]
    messages[centre] = 0
    neighbours = strongest(messages, "neighbours")
    features = strongest(_signals(model, work, centre), "features")
    one_way = graph.base.directed and model.card.config.flow != "both"
    return Explanation(
        effects(
            graph.ids(field.nodes[neighbours]),
            (
                GcnInput(field.without_edge(sender, centre, one_way), work.inputs)
                for sender in neighbours
            ),
        ),
        effects(
            [model.encoder.names[feature] for feature in features],
            (GcnInput(field, partial(_without_feature, work, feature)) for feature in features),
        ),
    )


def _without_feature(work: GcnInput, feature: int, rows: slice) -> Floats:
    inputs = work.inputs(rows).copy()
    inputs[:, feature] = 0
    return inputs


def _signals(model: GraphModel, work: GcnInput, centre: int) -> Floats:
    """How much of each input can reach the centre."""
    config, step = model.card.config, model.encoder.block_rows
    backwards = work.field.weights(config).T
    reach = np.zeros(len(work.field.nodes), np.float32)
    reach[centre] = 1
    for _ in range(config.depth):
        reach = reach + backwards @ reach
    blocks = (slice(start, start + step) for start in range(0, len(reach), step))
    return np.asarray(sum(reach[rows] @ np.abs(work.inputs(rows)) for rows in blocks))


def _probabilities(
    model: GraphModel, works: Iterable[GcnInput], cells: int, spread: RunBlocks
) -> Iterator[Doubles]:
    runner, pending = model.runner, iter(works)
    while batch := list(islice(pending, max(SMALL_CELLS // cells, 1))):
        outputs = (
            runner.run_together(batch, spread=spread)
            if len(batch) > 1
            else [runner.run(batch[0], spread)]
        )
        yield from probabilities_of(
            runner.node_logits(np.concatenate([output.states for output in outputs]))
        )
