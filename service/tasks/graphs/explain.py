"""Explain a node's prediction by occlusion: remove one neighbour, edge or feature, and rerun."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

import numpy as np
from pydantic import BaseModel, Field

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Doubles, Floats, Indices
from attendant.graphs.attributes import EdgeTable
from attendant.graphs.cells import as_text
from attendant.graphs.overlay import Overlay
from attendant.runtime.gcn.runner import GcnInput, RunBlocks
from attendant.service.tasks.graphs.models import BATCH_COST, GraphModel
from attendant.service.tasks.graphs.predictions import DECIMALS, outputs_of

TOP_EFFECTS = 10
MAX_TRIALS = 1000
TRIALS_COST = 2**26
"""The total `GraphModel.cost` allowed for one node's neighbours, and again for its features."""
MAX_EDGE_TRIALS = 200


class _Effect(BaseModel):
    effect: float = Field(
        description="What the likeliest class's probability, or the value, would lose without it."
    )


class NeighborEffect(_Effect):
    node: str
    type: str | None = None


class FeatureEffect(_Effect):
    name: str


class EdgeEffect(_Effect):
    """One row of an edge table, left out of the statistics of the node's edges."""

    type: str
    source: str
    target: str
    columns: dict[str, str | None]


class NodeExplanation(BaseModel):
    neighbors: list[NeighborEffect]
    features: list[FeatureEffect]
    edges: list[EdgeEffect] | None = Field(None, description="If the model reads edges' columns.")


def explain(
    model: GraphModel, graph: Overlay, node: int, warnings: Warnings, run_blocks: RunBlocks
) -> NodeExplanation:
    """Find the neighbours, features and edges whose removal changes the prediction most."""
    gcn_input = model.prepare(graph, np.array([node]), warnings)
    subgraph, cost = gcn_input.subgraph, model.cost(gcn_input)
    centre = int(subgraph.hops.argmin())
    (usual,) = _outputs(model, [gcn_input], cost, run_blocks)
    trials = min(max(TRIALS_COST // cost, TOP_EFFECTS), MAX_TRIALS)

    def effects(inputs: Iterable[GcnInput]) -> list[tuple[int, float]]:
        """Return the places of the inputs that change most, and their effects."""
        changed = _outputs(model, inputs, cost, run_blocks)
        losses = [round(float((usual - each)[usual.argmax()]), DECIMALS) for each in changed]
        found = sorted(enumerate(losses), key=lambda pair: -abs(pair[1]))
        return [(place, loss) for place, loss in found[:TOP_EFFECTS] if loss]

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
    card = model.metadata
    one_way = card.time_order is not None or (graph.base.directed and card.config.flow != "both")
    without_edges = (subgraph.without_edge(sender, centre, one_way) for sender in neighbours)
    without_features = (partial(_without_feature, gcn_input, feature) for feature in features)
    rows = list(
        model.pipeline.without_each_edge(graph, node, min(trials, MAX_EDGE_TRIALS), warnings)
    )
    without_rows = (partial(_with_inputs, gcn_input, centre, *row[2:]) for row in rows)
    ids, types = graph.names(subgraph.nodes[neighbours])
    return NodeExplanation(
        neighbors=[
            NeighborEffect(node=ids[at].as_py(), type=types and types[at].as_py(), effect=effect)
            for at, effect in effects(GcnInput(each, gcn_input.features) for each in without_edges)
        ],
        features=[
            FeatureEffect(name=model.pipeline.names[features[at]], effect=effect)
            for at, effect in effects(GcnInput(subgraph, each) for each in without_features)
        ],
        edges=[
            _edge_effect(graph, *rows[at][:2], effect)
            for at, effect in effects(GcnInput(subgraph, each) for each in without_rows)
        ]
        if any(part.kind == "edges" for part in card.recipe.parts)
        else None,
    )


def _edge_effect(graph: Overlay, table: EdgeTable, row: int, effect: float) -> EdgeEffect:
    source, target = graph.names(table.ends_of(row))[0].to_pylist()
    columns = {
        name.removeprefix(f"{table.name}."): as_text(table.table[name][row : row + 1])[0].as_py()
        for name in table.names
    }
    return EdgeEffect(type=table.name, source=source, target=target, columns=columns, effect=effect)


def _with_inputs(
    gcn_input: GcnInput, node: int, places: slice, values: Floats, rows: slice
) -> Floats:
    inputs = gcn_input.features(rows).copy()
    if 0 <= (row := node - (rows.start or 0)) < len(inputs):
        inputs[row, places] = values
    return inputs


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


def _outputs(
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
        yield from outputs_of(model.metadata, runner.node_logits(states))
