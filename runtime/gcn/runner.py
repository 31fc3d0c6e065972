"""Run a graph bundle, a block of nodes at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from attendant.graphs.arrays import Adjacency, Floats, Indices
from attendant.runtime.backends.session import Session
from attendant.runtime.gcn.aggregation import load_aggregation
from attendant.runtime.gcn.bundle import HEAD, RECEIVE, SEND, GraphBundle
from attendant.runtime.gcn.subgraph import Subgraph, side_by_side

BLOCK_ROWS = 2048
BLOCK_EDGES = 65536
BLOCK_CELLS = 2**19

Task = Callable[[], None]
Spread = Callable[[Sequence[Task]], object]
"""Runs all tasks, on any threads."""


def in_turn(tasks: Iterable[Task]) -> None:
    for task in tasks:
        task()


@dataclass(frozen=True)
class Work:
    field: Subgraph
    inputs: Callable[[slice], Floats]
    """For a run of the field's nodes."""

    @classmethod
    def of(cls, field: Subgraph, inputs: Floats) -> Self:
        return cls(field, inputs.__getitem__)


@dataclass(frozen=True)
class Output:
    """A row for each node that was asked for, in the field's order."""

    states: Floats
    embeddings: Floats | None


class GcnRunner:
    """Each session has one thread: threads that take whole blocks never wait for each other."""

    def __init__(self, bundle: GraphBundle) -> None:
        self.config = config = bundle.manifest.card.config
        self._aggregate = load_aggregation(bundle.folder, maximum=config.aggregation == "max")
        self._pool = load_aggregation(bundle.folder, maximum=False)
        self._head = Session(bundle.folder / HEAD, 1)
        self._send, self._receive = (
            [Session(bundle.folder / name.format(layer), 1) for layer in range(config.depth)]
            for name in (SEND, RECEIVE)
        )
        blanks = (np.zeros((1, width), np.float32) for width in config.widths)
        self._sent_widths = [
            [part.shape[1] for part in send.run(states=blank)]
            for send, blank in zip(self._send, blanks, strict=False)
        ]

    def run(self, work: Work, spread: Spread = in_turn, embeddings: bool = False) -> Output:
        config, field = self.config, work.field
        count, weights = len(field.nodes), field.weights(config)
        degrees = np.diff(weights.indptr)
        order = self._aggregate.order(degrees)

        def tables(widths: Iterable[int]) -> list[Floats]:
            return [np.empty((count, width), np.float32) for width in widths]

        def begin(rows: slice) -> None:
            self._send_into(sent, 0, rows, work.inputs(rows))

        sent = tables(self._sent_widths[0])
        step = min(max(BLOCK_CELLS // config.widths[0], 256), BLOCK_ROWS)
        spread([partial(begin, slice(start, start + step)) for start in range(0, count, step)])
        kept: dict[int, Floats] = {}
        for layer in range(config.depth):
            last = layer == config.depth - 1
            if last or (embeddings and layer == config.embedding_layer):
                (kept[layer],) = tables([config.widths[layer + 1]])
            following = [] if last else tables(self._sent_widths[layer + 1])
            rows = order[field.hops[order] < config.depth - layer]
            convolve = partial(self._convolve, layer, weights, sent, following, kept.get(layer))
            spread([partial(convolve, block) for block in _blocks(rows, degrees[rows])])
            sent = following
            del convolve
        asked = np.flatnonzero(field.hops == 0) if field.hops.any() else slice(None)
        return Output(
            kept[config.depth - 1][asked],
            kept[config.embedding_layer][asked] if embeddings else None,
        )

    def run_together(
        self, works: Sequence[Work], embeddings: bool = False, spread: Spread = in_turn
    ) -> list[Output]:
        """Small graphs, as one disjoint graph."""
        inputs = np.concatenate([work.inputs(slice(None)) for work in works])
        joint = self.run(
            Work.of(side_by_side([work.field for work in works]), inputs), spread, embeddings
        )
        ends = np.cumsum([0, *(np.count_nonzero(work.field.hops == 0) for work in works)])
        return [
            Output(
                joint.states[start:end],
                None if joint.embeddings is None else joint.embeddings[start:end],
            )
            for start, end in pairwise(ends)
        ]

    def node_logits(self, states: Floats) -> Floats:
        return self._head.run(states=states)[0] if self.config.head_widths else states

    def graph_logits(self, states: Floats, pooling: Adjacency) -> Floats:
        sizes = np.diff(pooling.indptr)
        order = self._pool.order(sizes)
        means = np.empty((len(sizes), states.shape[1]), np.float32)
        means[order] = self._pool(pooling, order, states)
        return self._head.run(states=means, sizes=sizes.astype(np.float32)[:, None])[0]

    def link_logits(self, sources: Floats, targets: Floats) -> Floats:
        """Row by row. A single source goes with every target."""
        return self._head.run(sources=sources, targets=targets)[0]

    def _convolve(
        self,
        layer: int,
        weights: Adjacency,
        sent: list[Floats],
        following: list[Floats],
        kept: Floats | None,
        rows: Indices,
    ) -> None:
        """Writes the rows of `following` and `kept`."""
        messages, *own = sent
        inputs = {"received": self._aggregate(weights, rows, messages)}
        if own:
            inputs["own"] = own[0][rows]
        (states,) = self._receive[layer].run(**inputs)
        if kept is not None:
            kept[rows] = states
        if following:
            self._send_into(following, layer + 1, rows, states)

    def _send_into(
        self, tables: list[Floats], layer: int, rows: Indices | slice, states: Floats
    ) -> None:
        for table, part in zip(tables, self._send[layer].run(states=states), strict=True):
            table[rows] = part


def _blocks(rows: Indices, degrees: Indices) -> Iterator[Indices]:
    """Of about equal work, and backwards: if rows go by degree, no thread ends on a hub."""
    cost = np.maximum(degrees, BLOCK_EDGES // BLOCK_ROWS).cumsum() // BLOCK_EDGES
    return reversed(np.split(rows, np.flatnonzero(np.diff(cost)) + 1))
