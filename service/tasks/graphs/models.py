"""A served GCN, and the model registry that finds one by name in the config or the store."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from attendant.core.errors import DamagedError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Indices
from attendant.graphs.features.pipeline import FeaturePipeline
from attendant.graphs.overlay import Overlay
from attendant.runtime.bundle.files import Device
from attendant.runtime.gcn.bundle import GraphBundle, GraphManifest, open_graph_bundle
from attendant.runtime.gcn.card import TEXT_MODEL
from attendant.runtime.gcn.gpu import GpuGcnRunner
from attendant.runtime.gcn.runner import GcnInput, GcnRunner
from attendant.runtime.gcn.subgraph import k_hop_subgraph
from attendant.service.store.store import Store
from attendant.service.tasks.graphs.embedder import Embedder

BATCH_COST = 2**21
"""Inputs up to this `GraphModel.cost` are batched together. Larger ones run alone, in blocks."""
CACHED_MODELS = 32


class GraphModel:
    """A GCN that is loaded in this process: its feature pipeline and its runner."""

    def __init__(self, name: str, version: str, bundle: GraphBundle) -> None:
        self.name, self.version, self.metadata = name, version, bundle.manifest.card
        self.runner = GcnRunner(bundle) if bundle.device == "cpu" else GpuGcnRunner(bundle)
        schema = self.metadata.recipe
        embed = Embedder(bundle.folder / TEXT_MODEL).embed if schema.embedded else None
        self.pipeline = FeaturePipeline(schema, bundle.placement(), embed)

    def prepare(self, graph: Overlay, targets: Indices | None, warnings: Warnings) -> GcnInput:
        """Extract the k-hop subgraph of the targets (by default all nodes), with its features."""
        config = self.metadata.config
        if graph.base.directed != config.directed and config.flow != "none":
            made, given = ("undirected", "directed")[:: -1 if config.directed else 1]
            warnings.add(
                "other_direction", f"the model was made for {made} graphs, and this one is {given}"
            )
        features = self.pipeline.bind(graph, warnings)
        subgraph = k_hop_subgraph(graph, config, targets)
        lazy = GcnInput(subgraph, lambda rows: features(subgraph.nodes[rows]))
        if self.cost(lazy) > BATCH_COST:
            return lazy
        # Computed before batching, so that an invalid cell fails only its own request.
        return GcnInput.of(subgraph, features(subgraph.nodes))

    def cost(self, gcn_input: GcnInput) -> int:
        """Estimate the time and memory that an input takes, as a number of values."""
        widths, subgraph = self.metadata.config.widths, gcn_input.subgraph
        return int(len(subgraph.nodes) * max(widths) + subgraph.edges.nnz * max(widths[1:]) // 8)


class GraphModelRegistry:
    """Holds the config's GCNs, and caches the fitted ones that any tenant used recently."""

    def __init__(self, bundles: Mapping[str, GraphBundle], fitted_device: Device = "cpu") -> None:
        self._fitted_device = fitted_device
        self._configured = {
            name: GraphModel(name, version_of(bundle.manifest), bundle)
            for name, bundle in bundles.items()
        }
        self._load = lru_cache(CACHED_MODELS)(_load_model)

    def find(self, store: Store, name: str) -> GraphModel | None:
        """This blocks: it reads the record each time, to see what other replicas have changed."""
        if name in self._configured:
            return self._configured[name]
        while record := store.model(name):
            try:
                return self._load(store, name, record.version, self._fitted_device)
            except Exception:
                if store.model(name) == record:  # Or else it was replaced as we opened it.
                    raise
        return None


def version_of(configured: GraphManifest) -> str:
    return f"export-{configured.created}"


def _load_model(store: Store, name: str, version: str, device: Device) -> GraphModel:
    subject = f"the model {quote(name)}"
    try:
        with store.blob(version, subject) as folder:
            return GraphModel(name, version, replace(open_graph_bundle(folder), device=device))
    except FileNotFoundError:
        raise DamagedError(subject) from None
