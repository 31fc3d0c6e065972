"""A graph model as it is served."""

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Indices
from attendant.graphs.features.pipeline import FeaturePipeline
from attendant.graphs.overlay import Overlay
from attendant.runtime.gcn.bundle import GraphBundle
from attendant.runtime.gcn.card import TEXT_MODEL
from attendant.runtime.gcn.runner import GcnInput, GcnRunner
from attendant.runtime.gcn.subgraph import k_hop_subgraph
from attendant.service.tasks.graphs.embedder import Embedder

SMALL_CELLS = 2**21


class GraphModel:
    def __init__(self, name: str, version: str, bundle: GraphBundle) -> None:
        self.name, self.version = name, version
        self.manifest, self.card = bundle.manifest, bundle.manifest.card
        self.runner = GcnRunner(bundle)
        embed = Embedder(bundle.folder / TEXT_MODEL).embed if self.card.recipe.embedded else None
        self.encoder = FeaturePipeline(self.card.recipe, bundle.placement(), embed)

    def work(self, graph: Overlay, targets: Indices | None, warnings: Warnings) -> GcnInput:
        """A small one's inputs are made here, so that a faulty cell fails its own request alone."""
        config = self.card.config
        if graph.base.directed != config.directed and config.flow != "none":
            made, given = ("undirected", "directed")[:: -1 if config.directed else 1]
            warnings.add(
                "other_direction", f"the model was made for {made} graphs, and this one is {given}"
            )
        inputs = self.encoder.bind(graph, warnings)
        field = k_hop_subgraph(graph, config, targets)
        work = GcnInput(field, lambda rows: inputs.of(field.nodes[rows]))
        return GcnInput.of(field, inputs.of(field.nodes)) if self.is_small(work) else work

    def cells(self, work: GcnInput) -> int:
        """A measure of its time and memory."""
        widths = self.card.config.widths
        return int(
            len(work.field.nodes) * max(widths) + work.field.edges.nnz * max(widths[1:]) // 8
        )

    def is_small(self, work: GcnInput) -> bool:
        return self.cells(work) <= SMALL_CELLS
