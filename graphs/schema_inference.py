"""Work out which type each table has, and which types of node an edge table joins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Cells, mask_of, unchunked
from attendant.graphs.cells import as_text
from attendant.graphs.columns import match_columns, name_key
from attendant.graphs.nouns import are_different_kinds, is_entity, names_ids, noun_of
from attendant.graphs.options import GraphOptions
from attendant.graphs.schema import (
    PLAIN_EDGES,
    EdgeType,
    GraphSchema,
    NodeType,
    as_type_name,
    match_type,
    same_noun,
)
from attendant.graphs.tables import (
    EXACT_ID_KEYS,
    PROBED_COLUMNS,
    Table,
    Tables,
    endpoint_columns,
    id_columns,
    known_column,
    known_endpoints,
    opposite_pair,
)

PROBED_EDGES = 1000
BIPARTITE_IDS = 20
"""If two end columns have so many ids each, and none in common, that is no accident."""
SIDES = ("source", "target")
COLUMN_OPTIONS = ("id_column", "source_column", "target_column", "weight_column")

Type = TypeVar("Type", NodeType, EdgeType)


@dataclass(frozen=True)
class TypedTables:
    """Each table with its type, whose id column or ends are that table's own."""

    nodes: list[tuple[Table, NodeType]]
    edges: list[tuple[Table, EdgeType]]
    node_types: tuple[NodeType, ...] = ()
    """All types of a typed graph, also those that have no table."""


def assign_types(tables: Tables, options: GraphOptions, warnings: Warnings) -> TypedTables:
    """Match the tables with a model's or a stored graph's schema, or else infer their types."""
    known = None if options.reading is None else options.reading.graph_schema
    edges = []
    for table in tables.edges:
        own = options_for(table, tables.edges, options)
        own = _with_foreign_keys(table, tables.nodes, own) if known is None else own
        if len(table) or known is None or len(known.edge_types) < 2:
            edges.append((table, _edge_type(table, own, known)))
    nodes = [(table, _node_type(table, tables, edges, options, known)) for table in tables.nodes]
    if known is not None:
        _warn_of_guesses(nodes, known.node_types, warnings)
        _warn_of_guesses(edges, known.edge_types, warnings)
    if known is not None and known.node_types:
        return TypedTables(nodes, edges, known.node_types)
    _check_end_options(edges, options)
    is_told = bool(options.source_type or options.target_type)
    typed = None
    if is_told or (known is None and _look_typed(nodes, edges)):
        typed = _with_end_types(nodes, edges, options, warnings)
    if typed is None and len(edges) == 1 and not (known and known.edge_types):
        edges = [(table, kind.model_copy(update={"name": PLAIN_EDGES})) for table, kind in edges]
    typed = typed or TypedTables(nodes, edges)
    for table, kind in () if is_told else typed.edges:
        _check_fusion(table, kind, warnings, refuse=known is None)
    return typed


def options_for(table: Table, tables: Sequence[Table], options: GraphOptions) -> GraphOptions:
    """With several tables, an option that names a column applies to those that have it."""
    lacking = {
        key: None
        for key in COLUMN_OPTIONS
        if len(tables) > 1 and (name := getattr(options, key)) and not _has(table, name)
        if any(_has(other, name) for other in tables)
    }
    return options.model_copy(update=lacking) if lacking else options


def _has(table: Table, column: str) -> bool:
    return match_columns(table.names, [column]) != [None]


def _edge_type(table: Table, options: GraphOptions, known: GraphSchema | None) -> EdgeType:
    if known is None or not known.edge_types:
        return EdgeType(name=table.type_name or PLAIN_EDGES, ends=endpoint_columns(table, options))
    kind = _matching_type(table, known.edge_types)
    source, target = match_columns(table.names, kind.ends)
    if not (source and target) or options.source_column or options.target_column:
        source, target = endpoint_columns(table, options)
        if not options.source_column and _fit(kind, target, source) > _fit(kind, source, target):
            source, target = target, source
    return kind.model_copy(update={"ends": (source, target)})


def _fit(kind: EdgeType, source: str, target: str) -> int:
    """Count the columns that are named like the edge type's end that they would stand for."""
    ends = zip((source, target), kind.ends, (kind.source_types, kind.target_types), strict=True)
    return sum(
        any(same_noun(noun_of(column), noun_of(name)) for name in (end, *types))
        for column, end, types in ends
    )


def _with_foreign_keys(table: Table, nodes: Sequence[Table], options: GraphOptions) -> GraphOptions:
    """Of more than two columns of ids, the ends are the two that name the node tables."""
    keys = list(filter(names_ids, table.names))
    if (
        len(keys) < 3
        or options.source_column
        or options.target_column
        or known_endpoints(keys)
        or opposite_pair(keys)
    ):
        return options
    listed = [
        key for key in keys if any(same_noun(noun_of(key), noun_of(t.type_name)) for t in nodes)
    ]
    ends = dict(zip(("source_column", "target_column"), listed, strict=False))
    return options.model_copy(update=ends) if len(listed) == 2 else options


def _warn_of_guesses(
    tables: Sequence[tuple[Table, Type]], known: Sequence[Type], warnings: Warnings
) -> None:
    for table, kind in tables if max(len(tables), len(known)) > 1 and known else ():
        if table.type_name not in ("", "nodes", PLAIN_EDGES) and not match_type(
            [kind.name], table.type_name
        ):
            warnings.add("assumed_type", f"{table.name} was read as the type {quote(kind.name)}")


def _node_type(
    table: Table,
    tables: Tables,
    edges: list[tuple[Table, EdgeType]],
    options: GraphOptions,
    known: GraphSchema | None,
) -> NodeType:
    name, column = table.type_name or "nodes", "id" if tables.whole_graph else None
    options = options_for(table, tables.nodes, options)
    if known is not None and known.node_types:
        kind = _matching_type(table, known.node_types)
        name = kind.name
        if kind.id_column and not options.id_column:
            column = column or match_columns(table.names, [kind.id_column])[0]
    if column is None and len(tables.nodes) > 1 and options.id_column is None:
        own = (c for c in id_columns(table, options) if same_noun(noun_of(c), noun_of(name)))
        column = next(own, None)
    return NodeType(name=name, id_column=column or _id_column(table, edges, options))


def _matching_type(table: Table, types: Sequence[Type]) -> Type:
    """Find the type that has the table's name, or else the one whose columns are most like its."""
    by_name = {kind.name: kind for kind in types}
    if name := types[0].name if len(types) == 1 else match_type(list(by_name), table.type_name):
        return by_name[name]
    given = set(map(name_key, table.names)) - {"id", *SIDES}

    def likeness(kind: Type) -> tuple[int, bool, bool]:
        keys: Sequence[str] = kind.ends if isinstance(kind, EdgeType) else [kind.id_column or ""]
        shared = len(given & set(map(name_key, [*keys, *kind.columns])))
        is_named = same_noun(noun_of(table.type_name), noun_of(kind.name))
        return shared, is_named, not (given or kind.columns)

    best, second, *_ = sorted(types, key=likeness, reverse=True)
    if likeness(best) == likeness(second):
        is_edge = isinstance(best, EdgeType)
        advice = "name the file after one"
        if table.unit != "row":
            advice = f"give it as {'edge_type' if is_edge else 'type'}"
        raise GraphError(
            f"cannot tell which type {table.where(0) if len(table) else table.name} has; "
            f"the types are {quote_all(list(by_name))}, so {advice}",
            code="ambiguous_type",
        )
    return best


def _id_column(table: Table, edges: list[tuple[Table, EdgeType]], options: GraphOptions) -> str:
    """Choose the node column that holds most of the ids that the edges name."""
    likely = id_columns(table, options)
    is_sure = options.id_column or (len(likely) == 1 and known_column(likely, EXACT_ID_KEYS))
    if is_sure or not edges:
        return likely[0]
    probes = [_ids(each, end)[:PROBED_EDGES] for each, kind in edges for end in kind.ends]
    probe = pa.concat_arrays(probes)

    def held(name: str) -> int:
        if table.cells[name].type.num_fields:
            return 0
        return int(mask_of(pc.is_in(probe, _ids(table, name))).sum())

    if held(best := max(likely, key=held)):
        return best
    others = (name for name in table.names[:PROBED_COLUMNS] if held(name) == len(probe) > 0)
    return next((name for name in others if len(table.cells[name].unique()) == len(table)), best)


def _ids(table: Table, column: str) -> Cells:
    return unchunked(as_text(table.cells[column]))


def _look_typed(nodes: list[tuple[Table, NodeType]], edges: list[tuple[Table, EdgeType]]) -> bool:
    if len({kind.name for _, kind in nodes}) > 1:
        return True
    if len({space for table, _ in edges for space in table.id_spaces.values()}) > 1:
        return True
    return any(
        _name_different_kinds(kind.ends) or (not nodes and _is_bipartite(table, kind.ends))
        for table, kind in edges
    )


def _name_different_kinds(ends: tuple[str, str]) -> bool:
    """Whether the columns are named like `user` and `movie`, or like `userId` and a bare `Id`."""
    first, second = map(noun_of, ends)
    has_bare_id = "id" in map(name_key, ends)
    return are_different_kinds(first, second) or (has_bare_id and is_entity(first or second))


def _have_own_nouns(ends: tuple[str, str]) -> bool:
    first, second = map(noun_of, ends)
    return bool(first and second) and not same_noun(first, second) and not known_endpoints(ends)


def _is_bipartite(table: Table, ends: tuple[str, str]) -> bool:
    if not _have_own_nouns(ends):
        return False
    sources, targets = (_ids(table, end).unique() for end in ends)
    return min(len(sources), len(targets)) >= BIPARTITE_IDS and not _shared(sources, targets)


def _shared(ids: Cells, others: Cells) -> int:
    return int(mask_of(pc.is_in(ids, others)).sum())


def _are_numbers(ids: Cells) -> bool:
    return bool(pc.all(pc.utf8_is_digit(ids[:PROBED_EDGES])).as_py())


def _with_end_types(
    nodes: list[tuple[Table, NodeType]],
    edges: list[tuple[Table, EdgeType]],
    options: GraphOptions,
    warnings: Warnings,
) -> TypedTables | None:
    """Give each edge table the types of its ends. Return None if all nodes are of one type."""
    typed = []
    for table, kind in edges:
        ends = {f"{side}_types": _end_types(table, kind, side, nodes, options) for side in SIDES}
        typed.append((table, kind.model_copy(update=ends)))
    linked = [name for _, kind in typed for name in (*kind.source_types, *kind.target_types)]
    if len(set(linked)) < 2 and len({kind.name for _, kind in nodes}) < 2:
        return None
    types = {kind.name: kind for _, kind in nodes}
    if unlinked := [name for name in types if name not in linked]:
        warnings.add(
            "unlinked_nodes",
            f"no edge has a node of {quote_all(unlinked)}; if one should, "
            "give that name as source_type or target_type",
        )
    types |= {name: NodeType(name=name) for name in linked if name not in types}
    return TypedTables(nodes, typed, tuple(types[name] for name in sorted(types)))


def _check_end_options(edges: list[tuple[Table, EdgeType]], options: GraphOptions) -> None:
    names = [kind.name for _, kind in edges]
    for param in ("source_type", "target_type"):
        given = getattr(options, param)
        for name in given if isinstance(given, dict) else ():
            if match_type(names, name) is None:
                fault = f"{param} names the table {quote(name)}; the edges are {quote_all(names)}"
                raise GraphError(fault, param=param, code="missing_type")


def _end_types(
    table: Table,
    kind: EdgeType,
    side: str,
    nodes: list[tuple[Table, NodeType]],
    options: GraphOptions,
) -> tuple[str, ...]:
    """Decide by the option, a declared id space, the column's name, or its ids, in that order."""
    column, param = kind.ends[SIDES.index(side)], f"{side}_type"
    names = list(dict.fromkeys(each.name for _, each in nodes))
    given = getattr(options, param)
    if isinstance(given, dict):
        given = next((given[key] for key in given if match_type([kind.name], key)), None)
    if given:
        return (match_type(names, given) or given,)
    if space := table.id_spaces.get(column):
        declaring = [(own, each) for own, each in nodes if space in own.id_spaces.values()]
        if not declaring:
            return (match_type(names, space) or as_type_name(space),)
        return _types_holding(_ids(table, column).unique(), "", declaring) or (
            declaring[0][1].name,
        )
    noun = noun_of(column)
    named = {
        each.name
        for _, each in nodes
        if name_key(column) == name_key(each.id_column or "")
        or any(same_noun(noun, noun_of(name)) for name in (each.name, each.id_column or ""))
    }
    if len(named) == 1:
        return tuple(named)
    if holders := _types_holding(_ids(table, column).unique(), noun, nodes):
        return holders
    if is_entity(noun) or _is_bipartite(table, kind.ends):
        return (noun,)
    if _name_different_kinds(kind.ends):
        return ("item",)
    raise GraphError(
        f"cannot tell which type of node the column {quote(column)} of {table.name} names; "
        f"set {param}" + (f" to one of {quote_all(names)}, or to a new type" if names else ""),
        param=param,
        code="ambiguous_type",
    )


def _types_holding(ids: Cells, noun: str, nodes: list[tuple[Table, NodeType]]) -> tuple[str, ...]:
    """Return the types that have all of these ids, or else those that have some of them."""
    counts: dict[str, int] = {}
    for table, kind in nodes:
        # Any two tables that count from 1 share ids.
        if not (
            are_different_kinds(noun, noun_of(kind.name) or noun_of(kind.id_column or ""))
            and _are_numbers(ids)
        ):
            held = _shared(ids, _ids(table, kind.id_column or ""))
            counts[kind.name] = counts.get(kind.name, 0) + held
    whole = tuple(name for name, count in counts.items() if count >= len(ids))
    return whole or tuple(name for name, count in counts.items() if count)


def _check_fusion(table: Table, kind: EdgeType, warnings: Warnings, refuse: bool) -> None:
    """Report ends that are named as two kinds of thing, but were given one set of ids."""
    is_evident = _name_different_kinds(kind.ends) or len(set(table.id_spaces.values())) > 1
    if kind.source_types != kind.target_types or not (is_evident or _have_own_nouns(kind.ends)):
        return
    sources, targets = (_ids(table, end).unique() for end in kind.ends)
    if not _are_numbers(sources) or not (shared := _shared(sources, targets)):
        return
    finding = f"the columns {quote_all(kind.ends)} of {table.name} share {shared:,} ids"
    advice = "set source_type and target_type: alike if those are the same nodes, or else different"
    if is_evident and refuse:
        raise GraphError(f"{finding}; {advice}", param="source_type", code="ambiguous_type")
    warnings.add("shared_ids", f"{finding}, each of which is now one node; {advice}")
