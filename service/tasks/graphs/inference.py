"""The three inference tasks of a GCN: node classification, link prediction, graph classification.

Each loads the request's graph, prepares the model's input, runs it, and applies the task's head.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from attendant.core.errors import InvalidRequestError, TooLargeError
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, Cells, Doubles, Floats, Indices
from attendant.graphs.graph import Graph
from attendant.graphs.known_labels import known_classes
from attendant.graphs.options import GraphOptions
from attendant.graphs.overlay import Overlay, make_overlay
from attendant.graphs.readers.node_link import node_link_tables
from attendant.runtime.gcn.runner import GcnOutput, RunBlocks
from attendant.runtime.gcn.subgraph import mean_pool_matrix
from attendant.service.tasks.graphs.explain import explain
from attendant.service.tasks.graphs.loader import GraphUpload, StagedGraph
from attendant.service.tasks.graphs.models import GraphModel
from attendant.service.tasks.graphs.predictions import DECIMALS, Predictions, softmax
from attendant.service.tasks.graphs.requests import (
    ClassifyGraphsRequest,
    ClassifyNodesRequest,
    GraphAddition,
    GraphRequest,
    InlineGraph,
    PredictLinksRequest,
)
from attendant.service.tasks.graphs.service import GraphService

CONCURRENT_GRAPHS = 16
LINK_BLOCK = 8192


@dataclass(frozen=True)
class PredictedLink:
    source: str
    target: str
    score: float


@dataclass(frozen=True)
class GraphResult:
    model: GraphModel
    predictions: Predictions | list[PredictedLink]
    warnings: Warnings
    output: str
    """The format that the request asked for."""


async def predict(
    service: GraphService,
    model: GraphModel,
    request: GraphRequest,
    upload: GraphUpload | StagedGraph | None,
) -> GraphResult:
    inference = _Inference(service, model, upload, warnings := Warnings())
    match request:
        case ClassifyNodesRequest(output=output):
            return GraphResult(model, await inference.classify_nodes(request), warnings, output)
        case PredictLinksRequest():
            return GraphResult(model, await inference.predict_links(request), warnings, "json")
        case ClassifyGraphsRequest(output=output):
            return GraphResult(model, await inference.classify_graphs(request), warnings, output)


@dataclass(frozen=True)
class _Inference:
    """The state of one request, which its steps share."""

    service: GraphService
    model: GraphModel
    upload: GraphUpload | StagedGraph | None
    warnings: Warnings

    async def classify_nodes(self, request: ClassifyNodesRequest) -> Predictions:
        model, ids, warnings = self.model, request.node_ids, self.warnings
        graph = Overlay(await self._load(request.graph))
        if request.add is not None:
            graph = await asyncio.to_thread(self._add_to, graph.base, request.add)
        if request.explain and len(ids or graph) > (most := self.service.max_explained_nodes):
            raise TooLargeError(
                f"explain takes at most {most} nodes; name them in node_ids", param="explain"
            )
        targets = None if ids is None else await asyncio.to_thread(graph.find, ids, "node_ids")
        output = await self._run(graph, targets, request.embeddings)
        explanations = None
        if request.explain:
            run_large = self.service.executor.run_large
            explanations = [
                await run_large(partial(explain, model, graph, node, warnings))
                for node in (range(len(graph)) if targets is None else targets.tolist())
            ]

        def finish() -> Predictions:
            classes, label = model.metadata.classes, request.label
            return Predictions(
                "node",
                graph.all_ids() if ids is None else pa.array(ids, TEXT),
                classes,
                model.runner.node_logits(output.states),
                request.logits,
                None if label is None else known_classes(graph, targets, label, classes, warnings),
                output.embeddings if request.embeddings else None,
                explanations,
            )

        return await asyncio.to_thread(finish)

    async def predict_links(self, request: PredictLinksRequest) -> list[PredictedLink]:
        graph = Overlay(await self._load(request.graph))
        if request.node_ids is not None:
            sources = await asyncio.to_thread(graph.find, request.node_ids, "node_ids")
            states = (await self._run(graph)).states
            top_links = partial(_top_new_links, self.model, graph, states, sources, request.top_k)
            return await self.service.executor.run_large(top_links)
        pairs = request.pairs or []
        ends = await asyncio.to_thread(graph.find, [end for pair in pairs for end in pair], "pairs")
        states = (await self._run(graph, ends)).states
        scores = await asyncio.to_thread(_link_scores, self.model, states[::2], states[1::2])
        return [PredictedLink(*p, score) for p, score in zip(pairs, scores.tolist(), strict=True)]

    async def classify_graphs(self, request: ClassifyGraphsRequest) -> Predictions:
        if request.graphs is not None and request.graph is not None:
            raise InvalidRequestError("give either graph or graphs", param="graphs")
        graphs: Sequence[str | InlineGraph | None] = request.graphs or [request.graph]

        async def classify(position: int) -> tuple[Cells, Floats]:
            name = f"graphs[{position}]" if request.graphs else "the graph"
            graph = await self._load(graphs[position], name)
            states = (await self._run(Overlay(graph))).states
            return await asyncio.to_thread(_graph_logits, self.model, graph, states, str(position))

        parts: list[tuple[Cells, Floats]] = []
        for start in range(0, len(graphs), CONCURRENT_GRAPHS):
            window = range(start, min(start + CONCURRENT_GRAPHS, len(graphs)))
            for part in await asyncio.gather(*map(classify, window), return_exceptions=True):
                if isinstance(part, BaseException):
                    raise part
                parts.append(part)
        names, logits = zip(*parts, strict=True)
        classes = self.model.metadata.classes
        return Predictions("graph", pa.concat_arrays(names), classes, np.concatenate(logits))

    async def _load(self, given: str | InlineGraph | None, name: str = "the graph") -> Graph:
        service, reading = self.service, self.model.metadata.edge_reading
        loaded = await service.loader.load(service.store, given, self.upload, reading, name)
        for warning in loaded.warnings:
            self.warnings.add(warning.code, warning.message)
        return loaded.graph

    def _add_to(self, graph: Graph, add: GraphAddition) -> Overlay:
        limits = self.service.loader.limits
        tables = node_link_tables(add.nodes, add.edges, None, "add", GraphOptions(), limits)
        return make_overlay(graph, tables, self.warnings, self.model.metadata.edge_reading)

    async def _run(
        self, graph: Overlay, targets: Indices | None = None, embeddings: bool = False
    ) -> GcnOutput:
        """Run the GCN's layers. The output has a row for each target, in the order given."""
        gcn_input = await asyncio.to_thread(self.model.prepare, graph, targets, self.warnings)
        output = await self.service.executor.run(self.model, gcn_input, embeddings)
        if targets is None:
            return output
        return output.take(np.unique(targets, return_inverse=True)[1])


def _graph_logits(
    model: GraphModel, graph: Graph, states: Floats, name: str
) -> tuple[Cells, Floats]:
    """Return the names and logits of the graphs in a graph column, or else of the one graph."""
    names, graph_of_node = pa.array([name], TEXT), np.zeros(len(states), int)
    if graph.graph_column:
        names, graph_of_node = graph.graph_membership()
    return names, model.runner.graph_logits(states, mean_pool_matrix(graph_of_node, len(names)))


def _link_scores(model: GraphModel, sources: Floats, targets: Floats) -> Doubles:
    logits = model.runner.link_logits(np.ascontiguousarray(sources), np.ascontiguousarray(targets))
    return softmax(logits)[:, 1].round(DECIMALS)


def _top_new_links(
    model: GraphModel, graph: Overlay, states: Floats, sources: Indices, k: int, run: RunBlocks
) -> list[PredictedLink]:
    """For each source, return the `k` best-scoring links that it does not have yet."""
    outgoing = graph.base.edges.T.tocsr() if graph.base.directed else graph.base.edges
    blocks = [slice(start, start + LINK_BLOCK) for start in range(0, len(states), LINK_BLOCK)]
    scores, links = np.empty(len(states)), []

    def score(source: int, rows: slice) -> None:
        scores[rows] = _link_scores(model, states[[source]], states[rows])

    for source, name in zip(sources.tolist(), graph.ids(sources), strict=True):
        run([partial(score, source, rows) for rows in blocks])
        scores[source] = scores[outgoing[[source]].indices] = -1
        best = np.argpartition(-scores, min(k, len(scores) - 1))[:k]
        best = best[np.lexsort((best, -scores[best]))]
        best = best[scores[best] >= 0]
        found = zip(graph.ids(best), scores[best].tolist(), strict=True)
        links += [PredictedLink(name, *each) for each in found]
    return links
