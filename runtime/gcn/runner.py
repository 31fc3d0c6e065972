"""Run a GCN bundle: message passing, layer by layer, over blocks of nodes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import Self

import numpy as np

from attendant.graphs.arrays import Adjacency, Floats, Indices
from attendant.runtime.backends.kernels import aligned
from attendant.runtime.backends.session import Session
from attendant.runtime.gcn.aggregation import PortableAggregator, load_aggregator
from attendant.runtime.gcn.bundle import ATTEND, HEAD, RECEIVE, SEND, GraphBundle
from attendant.runtime.gcn.subgraph import Subgraph, disjoint_union

BLOCK_ROWS = 4096
BLOCK_EDGES = 2**17
BLOCK_CELLS = 2**19

Block = Callable[[], object]
RunBlocks = Callable[[Sequence[Block]], object]
"""Runs independent blocks of work to completion, on any threads."""


def run_serially(blocks: Iterable[Block]) -> None:
    for block in blocks:
        block()


@dataclass(frozen=True)
class GcnInput:
    subgraph: Subgraph
    features: Callable[[slice], Floats]
    """Computes the input features for a slice of the subgraph's nodes."""

    @classmethod
    def of(cls, subgraph: Subgraph, features: Floats) -> Self:
        return cls(subgraph, features.__getitem__)


@dataclass(frozen=True)
class GcnOutput:
    """The last layer's states, and optionally the embeddings, with a row for each target node."""

    states: Floats
    embeddings: Floats | None

    def take(self, rows: Indices | slice) -> "GcnOutput":
        embeddings = None if self.embeddings is None else self.embeddings[rows]
        return GcnOutput(self.states[rows], embeddings)


class GcnRunner:
    """Runs a GCN in ONNX Runtime. Sessions are single-threaded; whole blocks run in parallel."""

    def __init__(self, bundle: GraphBundle) -> None:
        self.config = config = bundle.manifest.card.config
        self._aggregate = load_aggregator(bundle.folder, maximum=config.aggregation == "max")
        self._attention = PortableAggregator(bundle.folder / ATTEND) if config.attention else None
        self._pool = load_aggregator(bundle.folder, maximum=False)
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

    def run(
        self, gcn_input: GcnInput, run_blocks: RunBlocks = run_serially, embeddings: bool = False
    ) -> GcnOutput:
        """Run all layers. Each computes only the nodes that can still reach a target."""
        config, subgraph = self.config, gcn_input.subgraph
        count, degrees = len(subgraph.nodes), np.diff(subgraph.edges.indptr)
        order = (self._attention or self._aggregate).order(degrees)

        def tables(widths: Iterable[int]) -> list[Floats]:
            return [aligned((count, width), np.float32) for width in widths]

        def begin(rows: slice) -> None:
            self._send_into(sent, 0, rows, gcn_input.features(rows))

        sent = tables(self._sent_widths[0])
        step = min(max(BLOCK_CELLS // config.widths[0], 256), BLOCK_ROWS)
        gcn_norm = cache(partial(subgraph.gcn_norm, config))  # It runs beside the first messages.
        run_blocks(
            [gcn_norm, *(partial(begin, slice(at, at + step)) for at in range(0, count, step))]
        )
        kept: dict[int, Floats] = {}
        for layer in range(config.depth):
            last = layer == config.depth - 1
            if last or (embeddings and layer == config.embedding_layer):
                (kept[layer],) = tables([config.widths[layer + 1]])
            next_sent = [] if last else tables(self._sent_widths[layer + 1])
            rows = order[subgraph.hops[order] < config.depth - layer]
            convolve = partial(self._convolve, layer, gcn_norm(), sent, next_sent, kept.get(layer))
            run_blocks([partial(convolve, block) for block in _blocks(rows, degrees[rows])])
            sent = next_sent
            del convolve
        targets = np.flatnonzero(subgraph.hops == 0) if subgraph.hops.any() else slice(None)
        return GcnOutput(
            kept[config.depth - 1][targets],
            kept[config.embedding_layer][targets] if embeddings else None,
        )

    def run_batch(
        self,
        batch: Sequence[GcnInput],
        embeddings: bool = False,
        run_blocks: RunBlocks = run_serially,
    ) -> list[GcnOutput]:
        """Run several small graphs as one disjoint graph."""
        features = np.concatenate([each.features(slice(None)) for each in batch])
        union = GcnInput.of(disjoint_union([each.subgraph for each in batch]), features)
        joint = self.run(union, run_blocks, embeddings)
        ends = np.cumsum([0, *(np.count_nonzero(each.subgraph.hops == 0) for each in batch)])
        return [joint.take(slice(start, end)) for start, end in pairwise(ends)]

    def node_logits(self, states: Floats) -> Floats:
        return self._head.run(states=states)[0] if self.config.head_widths else states

    def graph_logits(self, states: Floats, pooling: Adjacency) -> Floats:
        sizes = np.diff(pooling.indptr)
        order = self._pool.order(sizes)
        means = np.empty((len(sizes), states.shape[1]), np.float32)
        means[order] = self._pool(pooling, order, states)
        return self._head.run(states=means, sizes=sizes.astype(np.float32)[:, None])[0]

    def link_logits(self, sources: Floats, targets: Floats) -> Floats:
        """Score pairs of node states, row by row. A single source is paired with every target."""
        return self._head.run(sources=sources, targets=targets)[0]

    def _convolve(
        self,
        layer: int,
        adjacency: Adjacency,
        sent: list[Floats],
        next_sent: list[Floats],
        kept: Floats | None,
        rows: Indices,
    ) -> None:
        """Run a layer for `rows`. Write their states to `kept`, and messages to `next_sent`."""
        messages, *own = sent
        if self._attention is None:
            inputs = {"received": self._aggregate(adjacency, rows, messages)}
        else:
            inputs = {"received": self._attention.attend(adjacency, rows, messages, own.pop())}
        if own:
            inputs["own"] = own[0][rows]
        (states,) = self._receive[layer].run(**inputs)
        if kept is not None:
            kept[rows] = states
        if next_sent:
            self._send_into(next_sent, layer + 1, rows, states)

    def _send_into(
        self, tables: list[Floats], layer: int, rows: Indices | slice, states: Floats
    ) -> None:
        for table, part in zip(tables, self._send[layer].run(states=states), strict=True):
            table[rows] = part


def _blocks(rows: Indices, degrees: Indices) -> Iterator[Indices]:
    """Split rows into blocks of about equal work. Reversed, so that the hubs start first."""
    cost = np.maximum(degrees, BLOCK_EDGES // BLOCK_ROWS).cumsum() // BLOCK_EDGES
    return reversed(np.split(rows, np.flatnonzero(np.diff(cost)) + 1))
