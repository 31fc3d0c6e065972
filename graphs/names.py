"""The names that people know nodes by, which a column such as `name` or `title` holds."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.graphs.arrays import TEXT, Cells, Indices, mask_of, unchunked
from attendant.graphs.attributes import Attributes
from attendant.graphs.cells import is_text
from attendant.graphs.columns import Column
from attendant.graphs.overlay import Overlay

_NAME_COLUMNS = tuple(
    re.compile(rf"(?i)(?:.*\.)?{pattern}")
    for pattern in ("(?:full|display)?[ _]?name", "title", "label|caption", "[^.]*name")
)
"""Best first. In a typed graph, each begins with its type."""


def node_names(graph: Overlay, columns: Sequence[Column], nodes: Indices) -> list[str | None]:
    names: list[str | None] = [None] * len(nodes)
    for first, part in graph.node_parts():
        places = np.flatnonzero((first <= nodes) & (nodes < first + len(part)))
        own = _names(part, columns).take(nodes[places] - first).to_pylist()
        for place, name in zip(places.tolist(), own, strict=True):
            names[place] = name
    return names


def search_nodes(graph: Overlay, columns: Sequence[Column], words: str) -> Indices:
    """The nodes whose id or name has `words` in it, in any case: the shortest match first."""
    found, lengths = [], []
    for first, part in graph.node_parts():
        for cells in (part.ids, _names(part, columns)):
            is_match = pc.match_substring(cells, words.strip(), ignore_case=True).fill_null(False)
            found.append(first + np.flatnonzero(mask_of(is_match)))
            lengths.append(np.asarray(pc.utf8_length(cells.filter(is_match))))
    nodes = np.concatenate(found)[np.argsort(np.concatenate(lengths), kind="stable")]
    return nodes[np.sort(np.unique(nodes, return_index=True)[1])]


def _names(rows: Attributes, columns: Sequence[Column]) -> Cells:
    usable = [
        each.name
        for each in columns
        if each.type in ("name", "text") or "name" in each.name.lower()
    ]
    chosen = [name for pattern in _NAME_COLUMNS for name in usable if pattern.fullmatch(name)]
    cells = [rows.table[name] for name in chosen if name in rows.names]
    texts = [each.cast(TEXT) for each in cells if is_text(each)]
    return unchunked(pc.coalesce(*texts)) if texts else pa.nulls(len(rows), TEXT)
