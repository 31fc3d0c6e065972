"""Match the labels in a graph's column to a model's classes."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import quote
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, Indices, mask_of, positions_of, unchunked
from attendant.graphs.cells import as_text
from attendant.graphs.columns import find_column, match_columns
from attendant.graphs.overlay import Overlay

MAX_SPELLINGS = 2000


def spelling_key(label: str) -> str:
    """Normalise a label: `Yes` becomes `yes`, and `1.0` becomes `1`. One letter keeps its case."""
    label = re.sub(r"^(-?\d+)\.0$", r"\1", label.strip())
    return label.casefold() if len(label) > 1 else label


def known_classes(
    graph: Overlay, targets: Indices | None, label: str, classes: Sequence[str], warnings: Warnings
) -> Indices:
    """Return the class index of each target (by default every node), or -1 if it has no label."""
    column = find_column(graph.base.nodes.names, label, "label")
    parts = []
    for nodes in filter(None, (graph.base.nodes, graph.added)):
        (own,) = match_columns(nodes.names, [column])
        parts.append(as_text(unchunked(nodes.table[own])) if own else pa.nulls(len(nodes), TEXT))
    cells = pa.concat_arrays(parts)
    cells = cells if targets is None else cells.take(targets)
    known = positions_of(pc.index_in(cells, pa.array(classes, TEXT)))
    if len(others := cells.filter(known < 0).drop_null().unique()[:MAX_SPELLINGS]):
        numbers = {spelling_key(name): number for number, name in enumerate(classes)}
        alike = [numbers.get(spelling_key(name), -1) for name in others.to_pylist()]
        known = np.maximum(known, np.array([*alike, -1])[positions_of(pc.index_in(cells, others))])
    if len(foreign := np.flatnonzero((known < 0) & mask_of(cells.is_valid()))):
        warnings.add(
            "unknown_labels",
            f"the column {quote(column)} has labels that the model lacks, such as "
            f"{quote(cells[foreign[0]].as_py())}; they count as none",
        )
    return known
