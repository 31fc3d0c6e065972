"""The labels that a graph already has, as a model's classes."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import quote
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, Indices, mask_of, positions_of, whole
from attendant.graphs.columns import find_column, match_columns
from attendant.graphs.overlay import Overlay
from attendant.graphs.terms import as_text

MOST_SPELLINGS = 2000


def spelling_key(label: str) -> str:
    """The same for `Yes` and `yes`, and for `1` and `1.0`. Single letters keep their case."""
    label = re.sub(r"^(-?\d+)\.0$", r"\1", label.strip())
    return label.casefold() if len(label) > 1 else label


def known_classes(
    graph: Overlay,
    ids: Sequence[str] | None,
    label: str,
    classes: Sequence[str],
    warnings: Warnings,
) -> Indices:
    """For these nodes, or for all: the number of each one's class, or -1."""
    column = find_column(graph.base.nodes.names, label, "label")
    parts = []
    for nodes in filter(None, (graph.base.nodes, graph.added)):
        (own,) = match_columns(nodes.names, [column])
        parts.append(as_text(whole(nodes.table[own])) if own else pa.nulls(len(nodes), TEXT))
    cells = pa.concat_arrays(parts)
    cells = cells if ids is None else cells.take(graph.find(ids, "node_ids"))
    known = positions_of(pc.index_in(cells, pa.array(classes, TEXT)))
    if len(others := cells.filter(known < 0).drop_null().unique()[:MOST_SPELLINGS]):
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
