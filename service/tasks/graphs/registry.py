"""Graphs and graph models by name: from the config or the store, with the recent ones kept open."""

from collections.abc import Mapping
from copy import copy
from functools import lru_cache
from typing import Self

from attendant.core.errors import DamagedError, quote
from attendant.graphs.graph import Graph
from attendant.graphs.saved import open_graph
from attendant.runtime.gcn.bundle import GraphBundle, GraphManifest, open_graph_bundle
from attendant.service.store.store import Store
from attendant.service.tasks.graphs.model import GraphModel

OPEN_MODELS = 32
OPEN_GRAPHS = 8


def version_of(configured: GraphManifest) -> str:
    return f"export-{configured.created}"


class GraphRegistry:
    """Each look-up blocks to read the record, so what one replica changes holds at once for all."""

    def __init__(self, store: Store, bundles: Mapping[str, GraphBundle]) -> None:
        self._store = store
        self.configured = {
            name: GraphModel(name, version_of(bundle.manifest), bundle)
            for name, bundle in bundles.items()
        }
        self._open_model = lru_cache(OPEN_MODELS)(_load_model)
        self._open_graph = lru_cache(OPEN_GRAPHS)(load_graph)

    def over(self, store: Store) -> Self:
        """For another tenant's store. What is kept open is bounded for all of them together."""
        shelf = copy(self)
        shelf._store = store
        return shelf

    def model(self, name: str) -> GraphModel | None:
        if name in self.configured:
            return self.configured[name]
        while record := self._store.model(name):
            try:
                return self._open_model(self._store, name, record.version)
            except Exception:
                if self._store.model(name) == record:  # Or else it was replaced as we opened it.
                    raise
        return None

    def graph(self, graph: str) -> Graph:
        try:
            return self._open_graph(self._store, self._store.graph(graph).id)
        except (FileNotFoundError, DamagedError):
            self._store.graph(graph)  # Says so if it was deleted as we opened it.
            raise DamagedError(f"the graph {quote(graph)}") from None

    def forget_graphs(self) -> None:
        """A deleted file keeps its room on the disk while it is mapped."""
        self._open_graph.cache_clear()


def _load_model(store: Store, name: str, version: str) -> GraphModel:
    subject = f"the model {quote(name)}"
    try:
        with store.blob(version, subject) as folder:
            return GraphModel(name, version, open_graph_bundle(folder))
    except FileNotFoundError:
        raise DamagedError(subject) from None


def load_graph(store: Store, blob: str) -> Graph:
    with store.blob(blob) as folder:
        return open_graph(folder)
