"""Which columns hold the ids, the ends of edges, and the weights."""

import re
from collections.abc import Sequence
from itertools import combinations

from attendant.core.errors import GraphError, quote_all
from attendant.graphs.columns import find_column, key_of
from attendant.graphs.options import GraphOptions
from attendant.graphs.tables import Table

ID_KEYS = ("id", "nodeid", "node", "vertex", "key", "name")
WEIGHT_KEYS = ("weight", "weights", "edgeweight", "value")
_ENDS = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("source", "destination"),
    ("origin", "destination"),
    ("sender", "receiver"),
    ("sender", "recipient"),
    ("citing", "cited"),
    ("node1", "node2"),
    ("subject", "object"),
    ("head", "tail"),
    ("start", "end"),
)
_ENDINGS = ("", "id", "node", "nodeid", "nid")
END_KEYS = tuple((start + end, stop + end) for start, stop in _ENDS for end in _ENDINGS)
MOST_UNNAMED_COLUMNS = 4
"""Source, target, weight and time. A wider table is more likely a matrix or a node table."""


def known_column(names: Sequence[str], keys: Sequence[str]) -> str | None:
    by_key = {key_of(name): name for name in reversed(names)}
    return next((by_key[key] for key in keys if key in by_key), None)


def known_ends(names: Sequence[str]) -> tuple[str, str] | None:
    by_key = {key_of(name): name for name in reversed(names)}
    pairs = (pair for pair in END_KEYS if pair[0] in by_key and pair[1] in by_key)
    return next(((by_key[source], by_key[target]) for source, target in pairs), None)


def numbered_ends(names: Sequence[str]) -> tuple[str, str] | None:
    """Such as `gene1` and `gene2`, or `user_a` and `user_b`."""
    for first, second in combinations(names[:3], 2):
        if re.fullmatch(r"(.{3,40})[1aA]\n\1[2bB]", f"{first}\n{second}"):
            return first, second
    return None


def is_row_number(name: str) -> bool:
    """What pandas, R and spreadsheets call the column of row numbers."""
    return name in ("#", "X", "...1") or key_of(name) in ("unnamed0", "index", "row", "rownumber")


def id_columns(nodes: Table, options: GraphOptions) -> list[str]:
    """The columns that may hold the ids, the likeliest first."""
    names = nodes.names
    if options.id_column is not None:
        return [find_column(names, options.id_column, "id_column")]
    known = ":ID" if ":ID" in names else known_column(names, ID_KEYS)
    if known is not None and key_of(known) in ID_KEYS[:2]:
        return [known]
    ending = [name for name in names if key_of(name).endswith("id")]
    leading = names[: 2 if names[0] == "0" or is_row_number(names[0]) else 1]
    return list(dict.fromkeys([*ending, *([known] if known else []), *leading]))


def end_columns(edges: Table, options: GraphOptions) -> tuple[str, str]:
    names = edges.names
    known = known_ends(names)
    if known and key_of(known[0]) == "start" and names.index(known[0]) >= 2:
        known = None  # After two other columns, these are more likely times.
    source, target = known or _only_pair(edges) or (None, None)
    if options.source_column is not None:
        source = find_column(names, options.source_column, "source_column")
    if options.target_column is not None:
        target = find_column(names, options.target_column, "target_column")
    if source is None or target is None or source == target:
        raise GraphError(
            f"cannot tell where the edges of {edges.name} start and end: its columns are "
            f"{quote_all(names)}; set source_column and target_column, or send a table of nodes "
            "as nodes, beside its edges",
            param="source_column",
            code="ambiguous_columns",
        )
    return source, target


def _only_pair(edges: Table) -> tuple[str, str] | None:
    names = edges.names
    if not edges.named:
        return (names[0], names[1]) if 2 <= len(names) <= MOST_UNNAMED_COLUMNS else None
    others = [name for name in names if key_of(name) not in (*WEIGHT_KEYS, "type")]
    if len(others) > 2 and (others[0] == "0" or is_row_number(others[0])):
        others = others[1:]
    if known_column(others, ID_KEYS[:2]):
        return None
    if len(others) != 2:
        return numbered_ends(others)
    first, second = (set(re.findall(r"[a-z]+", name.lower())) for name in others)
    backwards = any(start in second and stop in first for start, stop in _ENDS)
    return (others[1], others[0]) if backwards else (others[0], others[1])
