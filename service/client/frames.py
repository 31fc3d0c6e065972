"""Make pandas' frames into tables that say all that the frames meant."""

import re
from collections.abc import Mapping
from typing import Any

from attendant.core.errors import InvalidRequestError

_NAMES_NODES = re.compile(r"(.*[^a-z])?(node)?id|node|vertex|key|name", re.IGNORECASE)
_UNNAMED_EDGES = ("source", "target", "weight")


def node_table(nodes: Any, edges: Any, fields: Mapping[str, object]) -> Any:
    """An index without a name holds the ids, unless a column does."""
    if any(nodes.index.names) or "id_column" in fields:
        return _table(nodes)
    has_ids = any(_NAMES_NODES.fullmatch(str(name)) for name in nodes.columns)
    if nodes.index.inferred_type == "string":
        by_index = "id" not in nodes
    elif has_ids:
        by_index = False
    else:
        first = nodes.iloc[:, 0] if len(nodes.columns) else nodes.index
        by_index = _holds_ends(nodes.index, edges) or not first.is_unique
        if by_index and first.is_unique and _holds_ends(first, edges) and any(first != nodes.index):
            raise InvalidRequestError(
                f"both the nodes' index and their column {nodes.columns[0]!r} could be the ids; "
                "give id_column, or call the index 'id'",
                param="id_column",
            )
    return _table(nodes.rename_axis("id") if by_index else nodes)


def edge_table(edges: Any, fields: Mapping[str, object]) -> Any:
    is_unnamed = list(edges.columns) == list(range(len(edges.columns)))
    if is_unnamed and not any(name.endswith("_column") for name in fields.keys() - {"id_column"}):
        edges = edges.rename(columns=dict(enumerate(_UNNAMED_EDGES)))
    return _table(edges)


def _holds_ends(ids: Any, edges: Any) -> bool:
    """Whether two of the edges' columns hold nothing else. Of a file, that is not known."""
    return (
        hasattr(edges, "isin") and sum(column.isin(ids).all() for _, column in edges.items()) >= 2
    )


def _table(frame: Any) -> Any:
    names = set(frame.index.names) - {None}
    frame = (frame.reset_index() if names and not names & set(frame) else frame).rename(columns=str)
    for name in frame.columns[~frame.columns.duplicated(keep=False)]:
        column = frame[name].sparse.to_dense() if hasattr(frame[name], "sparse") else frame[name]
        is_mixed = column.dtype == object and column.dropna().map(type).nunique() > 1
        is_interval = "interval" in str(getattr(column.dtype, "categories", column).dtype)
        frame[name] = (
            column.astype(object).map(str, "ignore") if is_mixed or is_interval else column
        )
    return frame
