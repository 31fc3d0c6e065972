"""Run a GCN bundle's layers on a GPU, with the messages and states in the GPU's memory."""

import logging
import re
from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np

from attendant.graphs.arrays import Floats
from attendant.runtime.backends import cuda
from attendant.runtime.bundle.files import WEIGHTS, Device
from attendant.runtime.gcn.buckets import Bucket, DegreeBuckets
from attendant.runtime.gcn.bundle import ATTEND, MAX, RECEIVE, SEND, SUM, GraphBundle
from attendant.runtime.gcn.config import GcnConfig
from attendant.runtime.gcn.device import DeviceSession, Table
from attendant.runtime.gcn.runner import GcnInput, GcnOutput, GcnRunner, RunBlocks, run_serially

MIN_EDGES = 500_000
"""A smaller subgraph runs on the CPU, which has nothing to load or copy. This is a guess."""
MAX_CELLS = 2**31 - 1
"""The most values in one table. Some of CUDA's kernels index with 32 bits."""
BLOCK_CELLS = 2**22
OUT_OF_MEMORY = re.compile("out of memory|failed to allocate|alloc_failed", re.IGNORECASE)

logger = logging.getLogger(__name__)


class GpuGcnRunner(GcnRunner):
    """Runs a large subgraph on the bundle's device, and small ones and the head on the CPU.

    It holds none of the device's memory between runs, as a replica keeps many fitted models.
    """

    def __init__(self, bundle: GraphBundle) -> None:
        super().__init__(bundle)
        self._device = bundle.device
        self._widest = max(*self.config.widths[1:], *map(max, self._sent_widths))
        # A fitted model's folder is gone once the model has loaded.
        files = [bundle.folder / WEIGHTS, *bundle.folder.glob("*.onnx")]
        self._files = {file.name: file.read_bytes() for file in files}

    def run(
        self, gcn_input: GcnInput, run_blocks: RunBlocks = run_serially, embeddings: bool = False
    ) -> GcnOutput:
        subgraph = gcn_input.subgraph
        if subgraph.edges.nnz >= MIN_EDGES and len(subgraph.nodes) * self._widest < MAX_CELLS:
            try:
                return self.run_on_device(gcn_input, run_blocks, embeddings)
            except Exception as error:  # ONNX Runtime has no class for running out of memory.
                if not OUT_OF_MEMORY.search(str(error)):
                    raise
                logger.warning("a graph does not fit the GPU's free memory, and runs on the CPU")
        return super().run(gcn_input, run_blocks, embeddings)

    def run_on_device(
        self, gcn_input: GcnInput, run_blocks: RunBlocks = run_serially, embeddings: bool = False
    ) -> GcnOutput:
        """Each layer computes all nodes, so that all layers share one set of buckets."""
        if self._device == "cuda":
            cuda.require_gpu()
        config, subgraph = self.config, gcn_input.subgraph
        buckets = DegreeBuckets.of(
            subgraph.gcn_norm(config),
            BLOCK_CELLS // self._widest,
            maximum=config.aggregation == "max",
        )
        step = max(BLOCK_CELLS // max(self._widest, config.widths[0]), 1)
        layers = _Layers(config, self._files, self._device, buckets, step, run_blocks)
        targets, kept = np.flatnonzero(subgraph.hops == 0), None
        inputs: Callable[[slice], Floats | Table] = gcn_input.features
        for layer, widths in enumerate(self._sent_widths):
            states = layers.convolve(layer, layers.send(layer, inputs, widths))
            inputs = states.__getitem__
            if embeddings and layer == config.embedding_layer:
                kept = states.to_host()[targets]
        return GcnOutput(states.to_host()[targets], kept)


class _Layers:
    """The steps of a layer, over one subgraph. They work in blocks of `step` nodes."""

    def __init__(
        self,
        config: GcnConfig,
        files: Mapping[str, bytes],
        device: Device,
        buckets: DegreeBuckets,
        step: int,
        run_blocks: RunBlocks,
    ) -> None:
        self._config, self._buckets, self._run_blocks = config, buckets, run_blocks
        self._count = len(buckets.places)
        self._blocks = [slice(start, start + step) for start in range(0, self._count, step)]
        self._session = cache(partial(DeviceSession, files, device=device))
        self._table = self._session(SUM).zeros

    def send(
        self, layer: int, states: Callable[[slice], Floats | Table], widths: list[int]
    ) -> dict[str, Table]:
        """Returns each node's `messages` and, if the layer has them, its `own` and `scores`."""
        session = self._session(SEND.format(layer))
        sent = {
            n: self._table(self._count, w) for n, w in zip(session.outputs, widths, strict=True)
        }

        def send(rows: slice) -> None:
            session.run({name: table[rows] for name, table in sent.items()}, states=states(rows))

        self._run_blocks([partial(send, rows) for rows in self._blocks])
        return sent

    def convolve(self, layer: int, sent: Mapping[str, Table]) -> Table:
        """Returns each node's new state."""
        by_bucket = self._attend(sent) if self._config.attention else self._aggregate(sent)
        session, total = self._session(RECEIVE.format(layer)), self._session(SUM)
        states = self._table(self._count, self._config.widths[layer + 1])
        received = self._table(self._count, by_bucket.shape[1])

        def receive(rows: slice) -> None:
            # A sum over one sender copies its row, here back into the order of the nodes.
            places = self._buckets.places[rows, None]
            total.run(
                {"received": received[rows].split_rows(1)},
                messages=by_bucket,
                senders=places,
                weights=np.ones(places.shape, np.float32),
            )
            own = {"own": sent["own"][rows]} if "own" in sent else {}
            session.run({"states": states[rows]}, received=received[rows], **own)

        self._run_blocks([partial(receive, rows) for rows in self._blocks])
        return states

    def _aggregate(self, sent: Mapping[str, Table]) -> Table:
        session = self._session(MAX if self._config.aggregation == "max" else SUM)
        received = self._table(1 + self._count, sent["messages"].shape[1])

        def aggregate(bucket: Bucket) -> None:
            session.run(
                {"received": received[bucket.places].split_rows(1)},
                messages=sent["messages"],
                senders=bucket.senders,
                weights=bucket.weights,
            )

        self._run_blocks([partial(aggregate, bucket) for bucket in self._buckets.buckets])
        return received

    def _attend(self, sent: Mapping[str, Table]) -> Table:
        session, scores = self._session(ATTEND), sent["scores"].split_rows(2)
        received = self._table(1 + self._count, sent["messages"].shape[1])
        as_receivers = scores.to_host()[:, 1:]  # One number for each node and head.

        def attend(bucket: Bucket) -> None:
            session.run(
                {"received": received[bucket.places]},
                messages=sent["messages"].split_rows(scores.shape[2]),
                scores=scores,
                own=as_receivers[bucket.nodes],
                senders=bucket.senders,
                weights=bucket.weights,
            )

        self._run_blocks([partial(attend, bucket) for bucket in self._buckets.buckets])
        return received
