"""The node and edge tables that a reader returns, and which of their columns hold ids."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Self

import numpy as np
import pyarrow as pa

from attendant.core.errors import GraphError, quote, quote_all
from attendant.graphs.arrays import Cells, Indices, Mask, mask_of, unchunked
from attendant.graphs.cells import as_text
from attendant.graphs.columns import find_column, name_key
from attendant.graphs.nouns import names_ids, words_of
from attendant.graphs.options import GraphOptions

EXACT_ID_KEYS = ("id", "nodeid")
ID_KEYS = (*EXACT_ID_KEYS, "node", "vertex", "key", "name")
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
    ("payer", "payee"),
    ("buyer", "seller"),
    ("caller", "callee"),
    ("follower", "followee"),
    ("orig", "dest"),
    ("node1", "node2"),
    ("subject", "object"),
    ("head", "tail"),
    ("start", "end"),
)
_ENDINGS = ("", "id", "node", "nodeid", "nid")
ENDPOINT_KEYS = tuple((start + end, stop + end) for start, stop in _ENDS for end in _ENDINGS)
_TIMES = {"date", "time", "year", "valid"}
PROBED_COLUMNS = 50
PROBED_ROWS = 100_000
MAX_UNNAMED_COLUMNS = 4
"""Source, target, weight and time. A wider headerless table is likelier a matrix than edges."""


@dataclass(frozen=True, eq=False)
class Table:
    """A table read from a file, with what an error message needs to point to one of its rows."""

    cells: pa.Table
    name: str
    """The file's name in error messages."""
    unit: str = "row"
    numbers: Indices | None = None
    """Each row's number in the file, if they do not simply count from 1."""
    named: bool = True
    """False while the columns are known only by their positions."""
    decimal_comma: bool = False
    directed: bool | None = None
    """Whether the file declares its edges directed. None if it does not say."""
    type_name: str = ""
    """The type of its nodes or edges, if the graph turns out to have several."""
    id_spaces: Mapping[str, str] = field(default_factory=dict)
    """For a column of ids, the namespace that the file declares, as in `:START_ID(User)`."""

    def __len__(self) -> int:
        return int(self.cells.num_rows)

    @property
    def names(self) -> list[str]:
        return list(self.cells.column_names)

    def where(self, row: int | np.integer) -> str:
        number = row + 1 if self.numbers is None else self.numbers[row]
        return f"{self.unit} {number} of {self.name}"

    def keep(self, rows: Mask) -> Self:
        if rows.all():
            return self
        numbers = np.arange(1, len(self) + 1) if self.numbers is None else self.numbers
        return replace(self, cells=self.cells.filter(rows), numbers=numbers[rows])


@dataclass(frozen=True)
class Tables:
    """A reader's result, before `assemble` checks the edges against the nodes."""

    nodes: Sequence[Table]
    edges: Sequence[Table]
    whole_graph: bool = False
    """Whether the format fixes the columns `id`, `source` and `target`, as GraphML does."""
    positional: bool = False
    """Whether edges give their endpoints as row indices of the node table, not as ids."""


def required_column(table: Table, column: str, meaning: str) -> Cells:
    """Return a column as text. An empty cell is an error, in which `meaning` names the column."""
    cells = unchunked(as_text(table.cells[column]))
    if cells.null_count:
        row = int(mask_of(cells.is_null()).argmax())
        raise GraphError(
            f"{table.where(row)} has no {meaning} (the column {quote(column)} is empty there)",
            code="missing_id",
        )
    return cells


def known_column(names: Sequence[str], keys: Sequence[str]) -> str | None:
    """Return the first column whose normalised name is among `keys`, tried in their order."""
    by_key = {name_key(name): name for name in reversed(names)}
    return next((by_key[key] for key in keys if key in by_key), None)


def known_endpoints(names: Sequence[str]) -> tuple[str, str] | None:
    """Find source and target columns by their usual names, such as `from` and `to`."""
    by_key = {name_key(name): name for name in reversed(names)}
    pairs = (pair for pair in ENDPOINT_KEYS if pair[0] in by_key and pair[1] in by_key)
    return next(((by_key[source], by_key[target]) for source, target in pairs), None)


def numbered_endpoints(names: Sequence[str]) -> tuple[str, str] | None:
    """Find endpoint columns named like `gene1` and `gene2`, or `user_a` and `user_b`."""
    for first, second in combinations(names[:3], 2):
        if re.fullmatch(r"(.{3,40})[1aA]\n\1[2bB]", f"{first}\n{second}"):
            return first, second
    return None


def is_row_number(name: str) -> bool:
    """Whether this is a name that pandas, R or a spreadsheet gives to a column of row numbers."""
    return name in ("#", "X", "...1") or name_key(name) in ("unnamed0", "index", "row", "rownumber")


def id_columns(nodes: Table, options: GraphOptions) -> list[str]:
    """The columns that may hold the ids, the likeliest first."""
    names = nodes.names
    if options.id_column is not None:
        return [find_column(names, options.id_column, "id_column")]
    known = ":ID" if ":ID" in names else known_column(names, ID_KEYS)
    if known is not None and name_key(known) in EXACT_ID_KEYS:
        return [known]
    ending = [name for name in names if name_key(name).endswith("id")]
    leading = names[: 2 if names[0] == "0" or is_row_number(names[0]) else 1]
    return list(dict.fromkeys([*ending, *([known] if known else []), *leading]))


def endpoint_columns(edges: Table, options: GraphOptions) -> tuple[str, str]:
    """Return the source and target columns: from the options, by name, or by position."""
    names = edges.names
    known = known_endpoints(names)
    if known and name_key(known[0]) == "start" and names.index(known[0]) >= 2:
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
    """Guess the endpoints where only two columns could hold them."""
    names = edges.names
    if not edges.named:
        return (names[0], names[1]) if 2 <= len(names) <= MAX_UNNAMED_COLUMNS else None
    others = [name for name in names if name_key(name) not in (*WEIGHT_KEYS, "type")]
    if len(others) > 2 and (others[0] == "0" or is_row_number(others[0])):
        others = others[1:]
    if len(others) != 2 or known_column(others, EXACT_ID_KEYS):
        numbered = None if known_column(others, EXACT_ID_KEYS) else numbered_endpoints(others)
        return numbered or opposite_pair(others) or _foreign_keys(edges, others)
    first, second = (set(words_of(name)) for name in others)
    backwards = any(start in second and stop in first for start, stop in _ENDS)
    return (others[1], others[0]) if backwards else (others[0], others[1])


def opposite_pair(names: Sequence[str]) -> tuple[str, str] | None:
    """Find the only two columns named like `from_account` and `to_account`."""
    by_words = {tuple(words_of(name)): name for name in names[:PROBED_COLUMNS]}
    pairs = {
        (name, opposite)
        for words, name in by_words.items()
        for start, stop in _ENDS
        if start in words and start != "start" and not _TIMES.intersection(words)
        if (opposite := by_words.get(tuple(stop if word == start else word for word in words)))
    }
    if len(pairs) > 1:
        pairs = {pair for pair in pairs if names_ids(pair[0])}
    return pairs.pop() if len(pairs) == 1 else None


def _foreign_keys(edges: Table, names: Sequence[str]) -> tuple[str, str] | None:
    """Find the only two columns that are named like ids, apart from the rows' own id."""
    keys = list(filter(names_ids, names[:PROBED_COLUMNS]))
    if len(keys) > 2 or known_column(keys, EXACT_ID_KEYS):
        probed = {name: as_text(edges.cells[name][:PROBED_ROWS]) for name in keys}
        own = [name for name, cells in probed.items() if len(cells.unique()) == len(cells)]
        keys = [name for name in keys if name not in own[:1]]
    return (keys[0], keys[1]) if len(keys) == 2 else None
