"""Score pairs of nodes, and find a node's likeliest new links among the right type."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from pydantic import BaseModel, Field

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Floats, Indices
from attendant.graphs.overlay import Overlay
from attendant.runtime.gcn.runner import GcnRunner, RunBlocks
from attendant.service.tasks.graphs.predictions import DECIMALS, softmax
from attendant.service.tasks.graphs.requests import PredictLinksRequest

BLOCK_NODES = 8192


class ScoredLink(BaseModel):
    source: str
    target: str
    score: float = Field(
        description="From 0 to 1. It ranks pairs, and is no calibrated probability."
    )
    source_type: str | None = Field(None, description="In a typed graph.")
    target_type: str | None = None


def find_pairs(graph: Overlay, request: PredictLinksRequest) -> Indices:
    """Return the [pairs, 2] nodes. With one type of edge, a pair's ids have its ends' types."""
    kinds, ends = graph.base.schema.edge_types, []
    usual = (kinds[0].source_types, kinds[0].target_types) if len(kinds) == 1 else ((), ())
    for end, param in enumerate(("node_type", "candidate_type")):
        types = given_type(graph, getattr(request, param), param) or usual[end]
        ends.append(graph.find([pair[end] for pair in request.pairs or ()], "pairs", types))
    return np.stack(ends, axis=1)


def given_type(graph: Overlay, name: str | None, param: str) -> list[str]:
    return [] if name is None else [graph.base.schema.find_type(name, param)]


def scored_links(graph: Overlay, pairs: Indices, logits: Floats) -> list[ScoredLink]:
    columns = {"score": softmax(logits)[:, 1].round(DECIMALS).tolist()}
    for end, nodes in zip(("source", "target"), pairs.T, strict=True):
        ids, types = graph.names(nodes)
        columns[end] = ids.to_pylist()
        if types is not None:
            columns[f"{end}_type"] = types.to_pylist()
    rows = zip(*columns.values(), strict=True)
    return [ScoredLink(**dict(zip(columns, row, strict=True))) for row in rows]


def top_new_links(
    runner: GcnRunner,
    graph: Overlay,
    states: Floats,
    sources: Indices,
    request: PredictLinksRequest,
    warnings: Warnings,
    run_blocks: RunBlocks,
) -> list[ScoredLink]:
    """For each source, return the `top_k` best links that it does not have yet."""
    types = graph.names(sources)[1]
    names: Sequence[str | None] = [None] * len(sources) if types is None else types.to_pylist()
    pools = {name: _candidates(graph, name, request.candidate_type) for name in set(names)}
    pooled = {
        name: states if len(pool) == len(states) else states[pool] for name, pool in pools.items()
    }

    def score(source: int, targets: Floats, logits: Floats) -> None:
        logits[:] = runner.link_logits(states[[source]], targets)[:, 0]

    @cache
    def degrees(name: str | None) -> Floats:
        return np.asarray(np.diff(graph.edges_to(pools[name], "both").indptr), np.float32)

    pairs, found, of_type = [], [], cache(graph.of_type)
    for source, name in zip(sources.tolist(), names, strict=True):
        pool, logits = pools[name], np.empty(len(pools[name]), np.float32)
        blocks = (slice(first, first + BLOCK_NODES) for first in range(0, len(pool), BLOCK_NODES))
        run_blocks([partial(score, source, pooled[name][rows], logits[rows]) for rows in blocks])
        linked = graph.edges_to(np.array([source]), "target_to_source").indices
        if name is not None:  # Between two types, an edge in either direction is a link.
            arriving = graph.edges_to(np.array([source])).indices
            linked = np.append(linked, arriving[~of_type(name)[arriving]])
        free, keys = np.flatnonzero(~np.isin(pool, np.append(linked, source))), logits
        if len(pool) > 1 and not np.ptp(logits):
            warnings.add(
                "popular_links", "a node that the model knows nothing of gets the most linked"
            )
            keys = degrees(name)
        if len(free) > request.top_k:
            free = free[np.argpartition(-keys[free], request.top_k)[: request.top_k]]
        best = free[np.lexsort((free, -keys[free]))]
        pairs.append(np.stack([np.full(len(best), source), pool[best]], axis=1))
        found.append(logits[best, None])
    return scored_links(graph, np.vstack(pairs), np.vstack(found))


def _candidates(graph: Overlay, source_type: str | None, wanted: str | None) -> Indices:
    types = given_type(graph, wanted, "candidate_type")
    if source_type is None:
        return np.arange(len(graph))
    linked = graph.base.schema.linked_types(source_type)
    if not linked or not set(types) <= set(linked):
        raise GraphError(
            f"the edges link {quote(source_type)} to {quote_all(linked) if linked else 'nothing'}, "
            "so other links were not learnt; for similar nodes, compare their embeddings",
            param="candidate_type",
        )
    return np.flatnonzero(np.any([graph.of_type(name) for name in types or linked], axis=0))
