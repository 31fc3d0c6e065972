"""Turn a reader's node and edge tables into a `Graph`: resolve ids, build the adjacency matrix."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import (
    TEXT,
    Adjacency,
    Cells,
    Doubles,
    Floats,
    Indices,
    Mask,
    mask_of,
    positions_of,
    unchunked,
)
from attendant.graphs.cells import as_text, is_text, parse_numbers
from attendant.graphs.columns import find_column, match_columns, name_key
from attendant.graphs.graph import Graph, Nodes
from attendant.graphs.options import EdgeReading, GraphOptions, SizeLimits
from attendant.graphs.tables import (
    EXACT_ID_KEYS,
    WEIGHT_KEYS,
    Table,
    Tables,
    endpoint_columns,
    id_columns,
    known_column,
)

MAX_WEIGHT = 1e18
"""Sums and products of weights up to this stay within fp32."""
UNIX_TIMES = (6e8, 2.2e9)
"""The range of numbers that are taken for timestamps, not weights: the years 1989 to 2039."""

PROBED_EDGES = 1000
PROBED_COLUMNS = 50
TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")


def assemble(
    tables: Tables, options: GraphOptions, limits: SizeLimits, warnings: Warnings
) -> Graph:
    limits.check(nodes=len(tables.nodes or ()), edges=len(tables.edges))
    ends = ("source", "target") if tables.positional else endpoint_columns(tables.edges, options)
    if tables.positional:
        assert tables.nodes is not None
        nodes = _without_ids(tables.nodes, "id")
        positions = _checked_positions(tables.edges, ends, len(nodes))
    else:
        nodes, positions = _join(tables, ends, options, warnings)
    if not len(nodes):
        raise GraphError("the graph has no nodes", code="empty_graph")
    limits.check(nodes=len(nodes))
    if tables.whole_graph and options.id_column is not None:
        nodes = _with_id_column(
            nodes, find_column(["id", *nodes.names], options.id_column, "id_column")
        )
    edges, directed, unused = build_adjacency(
        tables.edges, ends, positions, len(nodes), options, warnings
    )
    if (last := nodes.id_of(len(nodes) - 1)).casefold() in TOTALS and not edges[[-1]].nnz:
        warnings.add(
            "suspect_node",
            f"the last row, {quote(last)}, counts as a node; remove it if it is a sum",
        )
    weights = options.weight_column
    if weights is not None and weights.lower() != "none":
        weights = find_column(tables.edges.names, weights, "weight_column")
    graph = Graph(
        nodes.with_types(options.column_types), edges, directed, None, weights, tuple(unused)
    )
    return (
        graph if options.graph_column is None else _with_graph_column(graph, options.graph_column)
    )


def check_edge_reading(stored: Graph, reading: EdgeReading) -> None:
    """Refuse a stored graph that was stored without the direction or weights that a model needs."""
    needed = []
    if reading.directed and not stored.directed:
        needed.append("directed=true")
    is_counted = (stored.weight_column or "").lower() == "none"
    if not (reading.weighted or is_counted or (stored.edges.data == 1).all()):
        needed.append("weight_column=none")
    if reading.weight_column and stored.weight_column is None:
        (dropped,) = match_columns(stored.unused_edge_columns, [reading.weight_column])
        needed += [f"weight_column={dropped}"] if dropped else []
    if needed:
        raise GraphError(
            "the graph was stored otherwise than the model takes its edges; store it again with "
            f"{' and '.join(needed)}, or send it with the request",
            param="graph",
            code="other_edge_reading",
        )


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


def distinct_nodes(table: Table, column: str, options: GraphOptions, warnings: Warnings) -> Nodes:
    """Make `Nodes` with the ids in `column`. `on_duplicate` decides about rows that share an id."""
    ids = required_column(table, column, "id")
    first = positions_of(pc.index_in(ids, ids))
    repeats = np.flatnonzero(first != np.arange(len(ids)))
    if not len(repeats):
        return _without_ids(table, column)
    differ = np.zeros(len(repeats), bool)
    for cells in table.cells.columns:
        later, earlier = (cells.take(rows).to_pylist() for rows in (repeats, first[repeats]))
        differ |= [repr(one) != repr(other) for one, other in zip(later, earlier, strict=True)]
    if differ.any() and options.on_duplicate == "error":
        row = repeats[differ.argmax()]
        raise GraphError(
            f"{table.where(row)} repeats the id {quote(ids[row])} of {table.where(first[row])} "
            "with different values; correct it, or set on_duplicate=first",
            param="on_duplicate",
            code="duplicate_node",
        )
    for code, count, fate in (
        ("repeated_nodes", (~differ).sum(), "identical node rows were merged"),
        ("conflicting_nodes", differ.sum(), "node rows that repeat an id were left out"),
    ):
        if count:
            warnings.add(code, f"{fate}: {count:,}")
    return _without_ids(table.keep(first == np.arange(len(ids))), column)


def _join(
    tables: Tables, ends: tuple[str, str], options: GraphOptions, warnings: Warnings
) -> tuple[Nodes, tuple[Indices, Indices]]:
    """Return the nodes, and each edge's source and target as indices into them."""
    edges, count = tables.edges, len(tables.edges)
    both = [required_column(edges, ends[0], "source"), required_column(edges, ends[1], "target")]
    named = pa.concat_arrays(_in_one_notation(both, warnings) if tables.nodes is None else both)
    if tables.nodes is None:
        nodes = Nodes(pa.array([], TEXT), pa.table({}))
    else:
        column = "id" if tables.whole_graph else _id_column(tables.nodes, named, options)
        nodes = distinct_nodes(tables.nodes, column, options, warnings)
    found = positions_of(pc.index_in(named, nodes.ids))
    if (found < 0).any():
        # Row by row, so that new nodes are listed as the file first names them.
        lacking = np.flatnonzero((found < 0).reshape(2, -1).T)
        lacking = lacking // 2 + lacking % 2 * count
        if tables.nodes is not None and options.on_missing_node == "error":
            raise GraphError(
                f"{edges.where(lacking[0] % count)} names the node {quote(named[lacking[0]])}, "
                "which is not among the nodes' ids; correct it or id_column, "
                "or set on_missing_node=add",
                param="on_missing_node",
                code="missing_node",
            )
        new = named.take(lacking).dictionary_encode()
        found = found.copy()
        found[lacking] = len(nodes) + np.asarray(new.indices)
        nodes = _with_new_nodes(nodes, new.dictionary)
        if tables.nodes is not None:
            warnings.add(
                "added_nodes", f"nodes that only edges name were added: {len(new.dictionary):,}"
            )
    return nodes, (found[:count], found[count:])


def _in_one_notation(ends: list[Cells], warnings: Warnings) -> list[Cells]:
    """Make the ids `7.0` and `7` equal: pandas writes floats in a column that had an empty cell."""

    def is_all(cells: Cells, pattern: str) -> bool:
        return all(pc.all(pc.match_substring_regex(c, pattern)).as_py() for c in (cells[:1], cells))

    for place, cells in enumerate(ends):
        if is_all(cells, r"^\d+\.0$") and is_all(ends[1 - place], r"^\d+$"):
            warnings.add("whole_ids", f"ids such as {quote(cells[0])} were read without their '.0'")
            return [pc.replace_substring(end, ".0", "") for end in ends]
    return ends


def _id_column(table: Table, named: Cells, options: GraphOptions) -> str:
    """Choose the node column that holds most of the ids that the edges name."""
    likely, probe = id_columns(table, options), named[:PROBED_EDGES]
    if options.id_column is not None or (len(likely) == 1 and known_column(likely, EXACT_ID_KEYS)):
        return likely[0]

    def held(name: str) -> int:
        cells = table.cells[name]
        if cells.type.num_fields:
            return 0
        return int(mask_of(pc.is_in(probe, unchunked(as_text(cells)))).sum())

    if held(best := max(likely, key=held)):
        return best
    others = (name for name in table.names[:PROBED_COLUMNS] if held(name) == len(probe) > 0)
    return next((name for name in others if len(table.cells[name].unique()) == len(table)), best)


def _without_ids(table: Table, column: str) -> Nodes:
    cells = table.cells.drop_columns([column]).combine_chunks()
    return Nodes(required_column(table, column, "id"), cells, table.decimal_comma)


def _with_new_nodes(nodes: Nodes, ids: Cells) -> Nodes:
    columns = {
        name: pa.concat_arrays([unchunked(cells), pa.nulls(len(ids), cells.type)])
        for name, cells in zip(nodes.names, nodes.table.columns, strict=True)
    }
    return replace(nodes, ids=pa.concat_arrays([nodes.ids, ids]), table=pa.table(columns))


def _checked_positions(edges: Table, ends: tuple[str, str], count: int) -> tuple[Indices, Indices]:
    sources, targets = (positions_of(edges.cells[end]) for end in ends)
    for positions in (sources, targets):
        if (outside := (positions < 0) | (positions >= count)).any():
            row = int(outside.argmax())
            raise GraphError(
                f"{edges.where(row)} names the node {positions[row]}, "
                f"but the {count:,} nodes are numbered from 0 to {count - 1}",
                code="missing_node",
            )
    return sources, targets


def _with_id_column(nodes: Nodes, column: str) -> Nodes:
    """Replace the nodes' ids by the values of another column."""
    if column == "id":
        return nodes
    renamed = _without_ids(Table(nodes.table, "the nodes", "node"), column)
    if len(renamed.ids.unique()) < len(renamed):
        raise GraphError(
            f"the column {quote(column)} repeats a value, so it cannot be the id", param="id_column"
        )
    return renamed


def _with_graph_column(graph: Graph, wanted: str) -> Graph:
    """Mark the graph as a batch of many, after checking that no edge joins two of them."""
    graph = replace(graph, graph_column=find_column(graph.nodes.names, wanted, "graph_column"))
    _, owners = graph.graph_membership()
    targets, sources = graph.edges.nonzero()
    if (crossing := owners[sources] != owners[targets]).any():
        ends = (quote(graph.nodes.id_of(end[crossing.argmax()])) for end in (sources, targets))
        raise GraphError(
            f"an edge joins the nodes {' and '.join(ends)}, which belong to different graphs",
            param="graph_column",
        )
    return graph


def build_adjacency(
    table: Table,
    ends: tuple[str, str],
    positions: tuple[Indices, Indices],
    count: int,
    options: GraphOptions,
    warnings: Warnings,
) -> tuple[Adjacency, bool, list[str]]:
    """Return the adjacency matrix, whether it is directed, and the edge columns left unused.

    `ends` names the source and target columns, and `positions` holds them as node indices.
    """
    others = [name for name in table.names if name not in ends]
    weight_column = _weight_column(table, others, options, warnings)
    weights = _weights(table, weight_column, warnings)
    type_column, one_way = _edge_types(table, others)
    unused = [name for name in others if name not in (weight_column, type_column)]
    if unused[:1] == table.names[:1] == ["0"] and table.named:
        del unused[0]  # Row numbers, under an empty cell.
    if unused := [name for name in unused if name_key(name) != "id"]:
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
        edges = _coalesce(
            sources[one_way], targets[one_way], weights[one_way], count, True, warnings
        )
        edges += _coalesce(sources[both], targets[both], weights[both], count, False, warnings)
        return edges, True, unused
    return _coalesce(sources, targets, weights, count, directed, warnings), directed, unused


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
    if known is not None and name_key(known) != "value":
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


def _edge_types(table: Table, others: list[str]) -> tuple[str | None, Mask | None]:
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
