"""Put an embedding model's vectors in place of columns of text."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import pyarrow.compute as pc

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Floats, vectors, whole
from attendant.graphs.nodes import Nodes
from attendant.graphs.terms import as_text

Embed = Callable[[Sequence[str], Warnings], Floats]


class TextModel(Protocol):
    archive: Path
    """What a fitted model keeps of it."""

    def embed(self, texts: Sequence[str], warnings: Warnings) -> Floats: ...


def with_vectors(nodes: Nodes, columns: Sequence[str], embed: Embed, warnings: Warnings) -> Nodes:
    """Each distinct text is embedded once. An empty cell stays empty."""
    table = nodes.table
    for name in columns:
        cells = as_text(whole(table[name]))
        texts = cells.drop_null().unique()
        distinct = vectors(embed(texts.to_pylist() or [""], warnings))
        column = distinct.take(pc.index_in(cells, texts))
        table = table.set_column(nodes.names.index(name), name, column)
    types = {name: kind for name, kind in nodes.types.items() if name not in columns}
    return replace(nodes, table=table, types=types)
