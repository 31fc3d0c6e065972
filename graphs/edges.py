"""Read an edge table's weights, directions and other columns, and build its adjacency matrix."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Adjacency, Floats, Indices, Mask, mask_of
from attendant.graphs.attributes import EdgeTable
from attendant.graphs.cells import is_text, parse_numbers
from attendant.graphs.columns import find_column, match_columns, name_key
from attendant.graphs.dates import unix_time_unit
from attendant.graphs.graph import adjacency_of
from attendant.graphs.options import GraphOptions
from attendant.graphs.schema import EdgeType
from attendant.graphs.tables import WEIGHT_KEYS, Table, known_column

MAX_WEIGHT = 1e18
"""Sums and products of weights up to this stay within fp32."""


@dataclass(frozen=True, eq=False)
class ListedEdges:
    """One table's edges, before they are merged into a matrix."""

    rows: EdgeTable
    kind: EdgeType
    weight_column: str | None
    directed: bool | None
    """What the table declares, or else the model that it is for."""
    one_way: Mask | None
    """Which rows are directed, if a column says."""

    def adjacency(self, count: int, directed: bool, warnings: Warnings) -> Adjacency:
        sources, targets, weights = self.rows.sources, self.rows.targets, self.rows.weights
        found = Warnings()
        if directed and self.directed and self.one_way is not None and not self.one_way.all():
            edges = sum(
                _coalesce(sources[rows], targets[rows], weights[rows], count, one_way, found)
                for rows, one_way in ((self.one_way, True), (~self.one_way, False))
            )
        else:
            edges = _coalesce(sources, targets, weights, count, directed, found)
        for warning in found:
            if not (warning.code == "repeated_edges" and self.rows.names):  # Their rows are kept.
                warnings.add(warning.code, warning.message)
        return edges


def list_edges(
    table: Table,
    kind: EdgeType,
    positions: tuple[Indices, Indices],
    options: GraphOptions,
    warnings: Warnings,
) -> ListedEdges:
    """Read an edge table, whose sources and targets `positions` gives as node indices."""
    others = [name for name in table.names if name not in kind.ends]
    weight_column = _weight_column(table, others, options, warnings)
    weights = _weights(table, weight_column, warnings)
    direction_column, one_way = _directions(table, others)
    kept = [name for name in others if name not in (weight_column, direction_column)]
    if kept[:1] == table.names[:1] == ["0"] and table.named:
        del kept[0]  # Row numbers, under an empty cell.
    kept = [name for name in kept if name_key(name) != "id"]
    declared = table.directed if one_way is None else bool(one_way.any())
    sources, targets = (ends.astype(np.int32, copy=False) for ends in positions)
    if (reading := options.reading) is not None:
        declared = reading.directed if declared is None else declared
        weights = _with_last_loops(sources, targets, weights) if reading.single_loops else weights
    rows = EdgeTable(
        name=kind.name,
        sources=sources,
        targets=targets,
        weights=weights,
        table=pa.table(
            {f"{kind.name}.{name}": table.cells[name] for name in kept}
        ).combine_chunks(),
        decimal_comma=table.decimal_comma,
    )
    kind = kind.model_copy(update={"columns": tuple(kept)})
    return ListedEdges(rows, kind, weight_column, declared, one_way)


def _with_last_loops(sources: Indices, targets: Indices, weights: Floats) -> Floats:
    """Zero all but the last self-loop of each node, as PyTorch Geometric's `gcn_norm` does."""
    loops = np.flatnonzero(sources == targets)[::-1]
    weights[np.delete(loops, np.unique(sources[loops], return_index=True)[1])] = 0
    return weights


def _coalesce(
    sources: Indices,
    targets: Indices,
    weights: Floats,
    count: int,
    directed: bool,
    warnings: Warnings,
) -> Adjacency:
    """Build the matrix, summing repeated edges. An undirected edge is stored both ways."""
    edges = adjacency_of(sources, targets, weights, count)
    if repeats := len(weights) - edges.nnz:
        warnings.add(
            "repeated_edges", f"repeated edges were merged, and their weights summed: {repeats:,}"
        )
    if zeros := np.count_nonzero(edges.data == 0):
        warnings.add("zero_weights", f"edges of weight 0 were left out: {zeros:,}")
        edges.eliminate_zeros()
    if directed:
        return edges
    back = edges.T.tocsr()
    both = edges.maximum(back)
    if edges.nnz and weights.min() < weights.max():
        lesser = edges.minimum(back)
        if unequal := (both.multiply(lesser.astype(bool)) != lesser).nnz // 2:
            warnings.add(
                "unequal_directions",
                f"edges written both ways with different weights keep the larger: {unequal:,}; "
                "set directed=true to keep both",
            )
    return both


def _weight_column(
    table: Table, others: list[str], options: GraphOptions, warnings: Warnings
) -> str | None:
    if options.weight_column is not None:
        if options.weight_column.lower() == "none" and options.weight_column not in others:
            return None
        return find_column(table.names, options.weight_column, "weight_column")
    if options.reading is not None and (usual := options.reading.weight_column):
        (found,) = match_columns(others, [usual])
        if found or usual.lower() == "none":
            return found
    known = known_column(others, WEIGHT_KEYS)
    if known is not None and name_key(known) != "value":
        return known
    guess = known if table.named else next(iter(others), None)
    if guess is None:
        return None
    values, wrong = parse_numbers(table.cells[guess], table.decimal_comma)
    # Temporal networks are published as `source target time`.
    if wrong.any() or (not table.named and unix_time_unit(values)):
        return None
    warnings.add(
        "assumed_weights",
        f"the edges' column {quote(guess)} was taken for their weights; "
        "set weight_column=none if it is not",
    )
    return guess


def _weights(table: Table, column: str | None, warnings: Warnings) -> Floats:
    if column is None:
        return np.ones(len(table), np.float32)
    values, wrong = parse_numbers(table.cells[column], table.decimal_comma)
    if (wrong := wrong | (values < 0) | (values > MAX_WEIGHT)).any():
        row = int(wrong.argmax())
        raise GraphError(
            f"{table.where(row)} has the weight {quote(table.cells[column][row])}, which is not "
            f"a number from 0 to {MAX_WEIGHT:g}; correct it, or set weight_column=none",
            param="weight_column",
            code="invalid_weight",
        )
    if 0 < (gaps := int(np.isnan(values).sum())) < len(values) and table.unit == "row":
        warnings.add("missing_weights", f"edges without a weight were given 1: {gaps:,}")
    return np.nan_to_num(values, nan=1).astype(np.float32)


def _directions(table: Table, others: list[str]) -> tuple[str | None, Mask | None]:
    """Find Gephi's column `Type`. Return its name, and a mask of the edges it calls directed."""
    column = known_column(others, ["type"])
    if column is None or not is_text(table.cells[column]):
        return None, None
    types = pc.utf8_lower(table.cells[column])
    words = pa.array(["directed", "undirected", "mutual"], types.type)
    if not len(present := types.drop_null()) or not mask_of(pc.is_in(present, words)).all():
        return None, None
    default = "directed" if table.directed else "undirected"
    return column, mask_of(pc.equal(types.fill_null(default), "directed"))
