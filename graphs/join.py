"""Join node and edge tables on their ids: drop repeated nodes, and find each edge's two ends."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, Cells, Indices, Mask, positions_of
from attendant.graphs.attributes import Nodes, concat_nodes
from attendant.graphs.options import GraphOptions
from attendant.graphs.overlay import Overlay
from attendant.graphs.schema import TYPE_COLUMN, split_ids, typed_ids
from attendant.graphs.schema_inference import TypedTables
from attendant.graphs.tables import Table, required_column

WHOLE_FLOAT = r"^\d+\.0$"


def join_tables(
    typed: TypedTables, earlier: Overlay | None, options: GraphOptions, warnings: Warnings
) -> tuple[Nodes, list[tuple[Indices, Indices]]]:
    """Return the tables' nodes, and each edge table's sources and targets as node indices.

    If the tables add to an `earlier` graph, their nodes are numbered after its own.
    """
    type_names, offset = tuple(kind.name for kind in typed.node_types), len(earlier or ())
    nodes = _listed_nodes(typed, earlier, options, warnings)
    has_table = bool(typed.nodes) or earlier is not None

    def locate(ids: Cells) -> Indices:
        found = nodes.locate(ids)
        if earlier is None:
            return found
        return np.where(found < 0, earlier.locate(ids), found + offset)

    positions = []
    for table, kind in typed.edges:
        count, types = len(table), (kind.source_types, kind.target_types)
        ends = [required_column(table, kind.ends[0], "source")]
        ends.append(required_column(table, kind.ends[1], "target"))
        if not (has_table or type_names):
            ends = _in_one_notation(ends, warnings)
        ends = [_as_listed(*pair, locate, warnings) for pair in zip(ends, types, strict=True)]
        if type_names:
            ends = [_with_types(table, *pair, locate) for pair in zip(ends, types, strict=True)]
        found = locate(named := pa.concat_arrays(ends))
        # Row by row, so that new nodes are listed as the file first names them.
        lacking = np.flatnonzero((found < 0).reshape(2, -1).T)
        if len(lacking := lacking // 2 + lacking % 2 * count):
            is_listed = _should_be_listed(typed, types, has_table)[lacking // count]
            if is_listed.any() and options.on_missing_node == "error":
                first = lacking[is_listed.argmax()]
                raise _missing_node(table.where(first % count), named[first], earlier)
            new = named.take(lacking).dictionary_encode()
            found = found.copy()
            found[lacking] = offset + len(nodes) + np.asarray(new.indices)
            nodes = concat_nodes([nodes, _bare_nodes(new.dictionary, type_names)])
            if is_listed.any() or earlier is not None:
                added = f"nodes that only edges name were added: {len(new.dictionary):,}"
                warnings.add("added_nodes", added)
        positions.append((found[:count], found[count:]))
    return (nodes if len(nodes) else _bare_nodes(nodes.ids, type_names)), positions


def without_ids(table: Table, column: str) -> Nodes:
    cells = table.cells.drop_columns([column]).combine_chunks()
    ids = required_column(table, column, "id")
    return Nodes(ids=ids, table=cells, decimal_comma=table.decimal_comma)


def _listed_nodes(
    typed: TypedTables, earlier: Overlay | None, options: GraphOptions, warnings: Warnings
) -> Nodes:
    type_names, parts = tuple(kind.name for kind in typed.node_types), []
    for table, kind in sorted(typed.nodes, key=lambda pair: pair[1].name):
        assert kind.id_column is not None
        part = _distinct_nodes(table, kind.id_column, options, warnings)
        if type_names:
            bare = _bare_nodes(typed_ids(kind.name, part.ids), type_names)
            columns = {f"{kind.name}.{name}": part.table[name] for name in part.names}
            cells = pa.table({TYPE_COLUMN: bare.table[TYPE_COLUMN]} | columns)
            part = replace(bare, table=cells, decimal_comma=part.decimal_comma)
        parts.append(part)
    nodes = concat_nodes(parts)
    if len(parts) > 1 and (again := nodes.locate(nodes.ids) != np.arange(len(nodes))).any():
        fault = f"{nodes.describe(again.argmax())} is in two tables; leave it out of one"
        raise GraphError(fault, param="nodes", code="duplicate_node")
    if earlier is not None and (taken := earlier.locate(nodes.ids) >= 0).any():
        raise GraphError(
            f"the graph already has {nodes.describe(taken.argmax())}; "
            "give an added node an id of its own",
            param="nodes",
            code="duplicate_node",
        )
    return nodes


def _bare_nodes(ids: Cells, type_names: tuple[str, ...]) -> Nodes:
    """Make nodes that have no columns, apart from their type."""
    if not type_names:
        return Nodes(ids=ids, table=pa.table({}))
    table = pa.table({TYPE_COLUMN: split_ids(ids)[0].cast(TEXT)})
    return Nodes(ids=ids, table=table, types={TYPE_COLUMN: "category"}, type_names=type_names)


def _with_types(
    table: Table, ids: Cells, types: tuple[str, ...], locate: Callable[[Cells], Indices]
) -> Cells:
    """Put its type before each id. Of several types, exactly one has to have the id."""
    if len(types) == 1:
        return typed_ids(types[0], ids)
    held = np.array([locate(typed_ids(name, ids)) >= 0 for name in types])
    if (unclear := held.sum(0) != 1).any():
        row = int(unclear.argmax())
        if not held[:, row].any():
            raise _missing_node(table.where(row), ids[row], None)
        raise GraphError(
            f"{table.where(row)} names the node {quote(ids[row])}, which each of "
            f"{quote_all(np.array(types)[held[:, row]].tolist())} has; "
            "set source_type and target_type",
            param="source_type",
            code="ambiguous_type",
        )
    return typed_ids(pa.array(types, TEXT).take(held.argmax(0)), ids)


def _should_be_listed(
    typed: TypedTables, types: tuple[tuple[str, ...], ...], has_table: bool
) -> Mask:
    """For the source and the target, whether its nodes come from a table and not from the edges."""
    unlisted = {(kind.name,) for kind in typed.node_types if kind.id_column is None}
    return np.array([has_table and names not in unlisted for names in types])


def _missing_node(where: str, node: object, earlier: Overlay | None) -> GraphError:
    if earlier is not None:
        fault = f"{where} names the node {quote(node)}, which the graph lacks; add it to the nodes"
        return GraphError(fault, param="edges", code="missing_node")
    return GraphError(
        f"{where} names the node {quote(node)}, which is not among the nodes' ids; "
        "correct it or id_column, or set on_missing_node=add",
        param="on_missing_node",
        code="missing_node",
    )


def _distinct_nodes(table: Table, column: str, options: GraphOptions, warnings: Warnings) -> Nodes:
    """Make `Nodes` with the ids in `column`. `on_duplicate` decides about rows that share an id."""
    ids = required_column(table, column, "id")
    first = positions_of(pc.index_in(ids, ids))
    repeats = np.flatnonzero(first != np.arange(len(ids)))
    if not len(repeats):
        return without_ids(table, column)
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
    return without_ids(table.keep(first == np.arange(len(ids))), column)


def _in_one_notation(ends: list[Cells], warnings: Warnings) -> list[Cells]:
    """Make the ids `7.0` and `7` equal: pandas writes floats in a column that had an empty cell."""
    for place, cells in enumerate(ends):
        if _all_match(cells, WHOLE_FLOAT) and _all_match(ends[1 - place], r"^\d+$"):
            return [_without_point(end, warnings) if end is cells else end for end in ends]
    return ends


def _as_listed(
    ids: Cells, types: tuple[str, ...], locate: Callable[[Cells], Indices], warnings: Warnings
) -> Cells:
    """Read `7.0` as `7` if that is how the nodes have it."""
    if not _all_match(ids, WHOLE_FLOAT):
        return ids

    def is_known(first: Cells) -> bool:
        return any(
            locate(each)[0] >= 0 for each in [typed_ids(name, first) for name in types] or [first]
        )

    is_whole = not is_known(ids[:1]) and is_known(_without_point(ids[:1], Warnings()))
    return _without_point(ids, warnings) if is_whole else ids


def _all_match(cells: Cells, pattern: str) -> bool:
    return all(pc.all(pc.match_substring_regex(c, pattern)).as_py() for c in (cells[:1], cells))


def _without_point(ids: Cells, warnings: Warnings) -> Cells:
    warnings.add("whole_ids", f"ids such as {quote(ids[0])} were read without their '.0'")
    return pc.replace_substring(ids, ".0", "")
