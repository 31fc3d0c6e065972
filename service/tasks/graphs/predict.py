"""Classify nodes and graphs, and score links."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, Cells, Doubles, Floats, Indices
from attendant.graphs.graph import Graph
from attendant.graphs.overlay import Overlay
from attendant.runtime.gcn.runner import GcnOutput, RunBlocks
from attendant.runtime.gcn.subgraph import mean_pool_matrix
from attendant.service.tasks.graphs.batcher import Batcher
from attendant.service.tasks.graphs.compute import Compute
from attendant.service.tasks.graphs.explain import explain
from attendant.service.tasks.graphs.model import GraphModel
from attendant.service.tasks.graphs.predictions import DECIMALS, Predictions, probabilities_of

GRAPHS_AT_ONCE = 16
LINK_BLOCK = 8192


@dataclass(frozen=True)
class Link:
    source: str
    target: str
    score: float


@dataclass(frozen=True)
class Extras:
    logits: bool = False
    embeddings: bool = False
    explanations: bool = False


class Predictor:
    def __init__(self, compute: Compute, batcher: Batcher) -> None:
        self._compute, self._batcher = compute, batcher

    async def nodes(
        self,
        model: GraphModel,
        graph: Overlay,
        ids: Sequence[str] | None,
        extras: Extras,
        warnings: Warnings,
    ) -> Predictions:
        targets = None if ids is None else await asyncio.to_thread(graph.find, ids, "node_ids")
        output = await self._run(model, graph, targets, warnings, extras.embeddings)
        explanations = None
        if extras.explanations:
            explanations = [
                await self._compute.large(partial(explain, model, graph, node, warnings=warnings))
                for node in (range(len(graph)) if targets is None else targets.tolist())
            ]
        return await asyncio.to_thread(
            lambda: Predictions(
                "node",
                _all_ids(graph) if ids is None else pa.array(ids, TEXT),
                model.card.classes,
                model.runner.node_logits(output.states),
                extras.logits,
                embeddings=output.embeddings if extras.embeddings else None,
                explanations=explanations,
            )
        )

    async def graphs(
        self,
        model: GraphModel,
        graphs: Sequence[Callable[[], Awaitable[Graph]]],
        warnings: Warnings,
    ) -> Predictions:
        """One with a graph column counts as many. The others are named by their position."""

        async def classify(position: int) -> tuple[Cells, Floats]:
            graph = await graphs[position]()
            states = (await self._run(model, Overlay(graph), None, warnings)).states
            return await asyncio.to_thread(_pooled, model, graph, states, str(position))

        parts: list[tuple[Cells, Floats]] = []
        for start in range(0, len(graphs), GRAPHS_AT_ONCE):
            window = range(start, min(start + GRAPHS_AT_ONCE, len(graphs)))
            for part in await asyncio.gather(*map(classify, window), return_exceptions=True):
                if isinstance(part, BaseException):
                    raise part
                parts.append(part)
        names, logits = zip(*parts, strict=True)
        return Predictions(
            "graph", pa.concat_arrays(names), model.card.classes, np.concatenate(logits)
        )

    async def pairs(
        self,
        model: GraphModel,
        graph: Overlay,
        pairs: Sequence[tuple[str, str]],
        warnings: Warnings,
    ) -> list[Link]:
        ends = await asyncio.to_thread(graph.find, [end for pair in pairs for end in pair], "pairs")
        states = (await self._run(model, graph, ends, warnings)).states
        scores = await asyncio.to_thread(_scores, model, states[::2], states[1::2])
        return [Link(*pair, score) for pair, score in zip(pairs, scores.tolist(), strict=True)]

    async def new_links(
        self, model: GraphModel, graph: Overlay, ids: Sequence[str], count: int, warnings: Warnings
    ) -> list[Link]:
        """For each node, the likeliest links that it does not have yet."""
        sources = await asyncio.to_thread(graph.find, ids, "node_ids")
        states = (await self._run(model, graph, None, warnings)).states
        return await self._compute.large(partial(_likeliest, model, graph, states, sources, count))

    async def _run(
        self,
        model: GraphModel,
        graph: Overlay,
        targets: Indices | None,
        warnings: Warnings,
        embeddings: bool = False,
    ) -> GcnOutput:
        """A row for each target, in their order."""
        work = await asyncio.to_thread(model.work, graph, targets, warnings)
        output = await self._batcher.run(model, work, embeddings)
        if targets is None:
            return output
        rows = np.unique(targets, return_inverse=True)[1]
        return GcnOutput(
            output.states[rows], None if output.embeddings is None else output.embeddings[rows]
        )


def _all_ids(graph: Overlay) -> Cells:
    ids = graph.base.nodes.ids
    return ids if graph.added is None else pa.concat_arrays([ids, graph.added.ids])


def _pooled(model: GraphModel, graph: Graph, states: Floats, name: str) -> tuple[Cells, Floats]:
    names, owners = (
        graph.graph_membership()
        if graph.graph_column
        else (pa.array([name], TEXT), np.zeros(len(states), int))
    )
    return names, model.runner.graph_logits(states, mean_pool_matrix(owners, len(names)))


def _scores(model: GraphModel, sources: Floats, targets: Floats) -> Doubles:
    logits = model.runner.link_logits(np.ascontiguousarray(sources), np.ascontiguousarray(targets))
    return probabilities_of(logits)[:, 1].round(DECIMALS)


def _likeliest(
    model: GraphModel,
    graph: Overlay,
    states: Floats,
    sources: Indices,
    count: int,
    spread: RunBlocks,
) -> list[Link]:
    outgoing = graph.base.edges.T.tocsr() if graph.base.directed else graph.base.edges
    scores, links = np.empty(len(states)), []

    def score(source: int, rows: slice) -> None:
        scores[rows] = _scores(model, states[[source]], states[rows])

    for source, name in zip(sources.tolist(), graph.ids(sources), strict=True):
        spread(
            [
                partial(score, source, slice(start, start + LINK_BLOCK))
                for start in range(0, len(states), LINK_BLOCK)
            ]
        )
        scores[source] = scores[outgoing[[source]].indices] = -1
        best = np.argpartition(-scores, min(count, len(scores) - 1))[:count]
        best = best[np.lexsort((best, -scores[best]))]
        best = best[scores[best] >= 0]
        links += [
            Link(name, *found) for found in zip(graph.ids(best), scores[best].tolist(), strict=True)
        ]
    return links
