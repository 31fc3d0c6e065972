"""From a table of edges to an adjacency matrix."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Adjacency, Doubles, Floats, Indices, Mask, mask_of
from attendant.graphs.columns import find_column, key_of, match_columns
from attendant.graphs.numbers import is_text, parse_numbers
from attendant.graphs.options import GraphOptions
from attendant.graphs.roles import WEIGHT_KEYS, known_column
from attendant.graphs.tables import Table

MOST_WEIGHT = 1e18
"""Sums and products of such weights stay within fp32."""
UNIX_TIMES = (6e8, 2.2e9)
"""From 1989 to 2039."""


def connect(
    table: Table,
    ends: tuple[str, str],
    positions: tuple[Indices, Indices],
    count: int,
    options: GraphOptions,
    warnings: Warnings,
) -> tuple[Adjacency, bool, list[str]]:
    """The matrix, whether it is directed, and the columns that it leaves out.

    `positions` are the nodes that `ends` name.
    """
    others = [name for name in table.names if name not in ends]
    weight_column = _weight_column(table, others, options, warnings)
    weights = _weights(table, weight_column, warnings)
    type_column, one_way = _edge_types(table, others)
    unused = [name for name in others if name not in (weight_column, type_column)]
    if unused[:1] == table.names[:1] == ["0"] and table.named:
        del unused[0]  # Row numbers, under an empty cell.
    if unused := [name for name in unused if key_of(name) != "id"]:
        warnings.add("unused_edge_columns", f"the edges' columns {quote_all(unused)} are not used")

    declared = table.directed if one_way is None else bool(one_way.any())
    if declared is None and options.reading is not None:
        declared = options.reading.directed
    directed = bool(declared) if options.directed is None else options.directed
    sources, targets = positions
    if options.reading is not None and options.reading.single_loops:
        weights = _with_last_loops(sources, targets, weights)
    if directed and declared and one_way is not None and not one_way.all():
        both = ~one_way
        edges = _merged(sources[one_way], targets[one_way], weights[one_way], count, True, warnings)
        edges += _merged(sources[both], targets[both], weights[both], count, False, warnings)
        return edges, True, unused
    return _merged(sources, targets, weights, count, directed, warnings), directed, unused


def _with_last_loops(sources: Indices, targets: Indices, weights: Floats) -> Floats:
    """A node's earlier loops weigh nothing, as in PyTorch Geometric's `gcn_norm`."""
    loops = np.flatnonzero(sources == targets)[::-1]
    weights[np.delete(loops, np.unique(sources[loops], return_index=True)[1])] = 0
    return weights


def _merged(
    sources: Indices,
    targets: Indices,
    weights: Floats,
    count: int,
    directed: bool,
    warnings: Warnings,
) -> Adjacency:
    ends = (targets.astype(np.int32, copy=False), sources.astype(np.int32, copy=False))
    edges = coo_array((weights, ends), (count, count)).tocsr()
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
    if known is not None and key_of(known) != "value":
        return known
    guess = known if table.named else next(iter(others), None)
    if guess is None:
        return None
    values, wrong = parse_numbers(table.cells[guess], table.decimal_comma)
    if wrong.any() or (not table.named and _are_times(values)):
        return None
    warnings.add(
        "assumed_weights",
        f"the edges' column {quote(guess)} was taken for their weights; "
        "set weight_column=none if it is not",
    )
    return guess


def _are_times(values: Doubles) -> bool:
    """Temporal networks are published as `source target time`, in seconds or milliseconds."""
    first, last = UNIX_TIMES
    return any(first * unit <= values.min() <= values.max() <= last * unit for unit in (1, 1000))


def _weights(table: Table, column: str | None, warnings: Warnings) -> Floats:
    if column is None:
        return np.ones(len(table), np.float32)
    values, wrong = parse_numbers(table.cells[column], table.decimal_comma)
    if (wrong := wrong | (values < 0) | (values > MOST_WEIGHT)).any():
        row = int(wrong.argmax())
        raise GraphError(
            f"{table.where(row)} has the weight {quote(table.cells[column][row])}, which is not "
            f"a number from 0 to {MOST_WEIGHT:g}; correct it, or set weight_column=none",
            param="weight_column",
            code="invalid_weight",
        )
    if 0 < (gaps := int(np.isnan(values).sum())) < len(values) and table.unit == "row":
        warnings.add("missing_weights", f"edges without a weight were given 1: {gaps:,}")
    return np.nan_to_num(values, nan=1).astype(np.float32)


def _edge_types(table: Table, others: list[str]) -> tuple[str | None, Mask | None]:
    """Gephi's column `Type`, and which edges it calls directed."""
    column = known_column(others, ["type"])
    if column is None or not is_text(table.cells[column]):
        return None, None
    types = pc.utf8_lower(table.cells[column])
    words = pa.array(["directed", "undirected", "mutual"], types.type)
    if not len(present := types.drop_null()) or not mask_of(pc.is_in(present, words)).all():
        return None, None
    default = "directed" if table.directed else "undirected"
    return column, mask_of(pc.equal(types.fill_null(default), "directed"))
