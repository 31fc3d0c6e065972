"""Feature selection: choose the columns to learn from, and report what became of each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Indices, Mask
from attendant.graphs.attributes import Attributes, EdgeTable
from attendant.graphs.cells import parse_numbers, tokenize
from attendant.graphs.columns import Column, find_columns, name_key
from attendant.graphs.dates import day_order
from attendant.graphs.features.edges import infer_edge_features
from attendant.graphs.features.infer import (
    MAX_TERMS,
    SAMPLE_NODES,
    infer_schema,
    terms_predict_labels,
)
from attendant.graphs.features.schema import (
    DateFeature,
    EdgeFeature,
    Feature,
    FeatureSchema,
    NumericFeature,
)
from attendant.graphs.graph import Graph
from attendant.graphs.schema import TYPE_COLUMN
from attendant.models.training.gcn.leaks import LeakDetector, edge_column_leaks
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.splits import is_split
from attendant.runtime.gcn.card import ColumnUse, Use

Inputs = Literal["columns", "edges", "all"]
"""What a model reads: a node's own columns; its edges' too; or those of other node types too."""

ROLES: dict[Use, str] = {
    "label": "it holds the labels",
    "split": "it says which labels train, choose and score",
    "graph": "it says which graph a node belongs to",
}
TERMS = {"category": "categories", "code": "categories", "list": "items"}


@dataclass(frozen=True)
class _Exclusion:
    """Why a column is left out, and the warning's code, or None if no warning is due."""

    text: str
    code: str | None = "unused_columns"


NOT_ASKED = _Exclusion("it is not in features", None)
IGNORED = _Exclusion("column_types says to ignore it", None)
EMPTY = _Exclusion("it is empty")
CONSTANT = _Exclusion("it never varies, or none of its values occurs twice")
NAMING = _Exclusion(
    "it only names or numbers a node; give it a type in column_types if it does more"
)
SPLIT = _Exclusion("it is a split, which is ignored; set split_column to follow it", "unused_split")
LEAKING = _Exclusion(
    "it gives the known labels away: it is filled in for labelled nodes, and not for the others",
    "leaking_column",
)
LIKE_LABEL = _Exclusion(
    "it has the label's name; list it in features if it is known before the label", "leaking_column"
)
NO_GAIN = _Exclusion("the model did as well without it", None)
NOT_FOR_LINKS = _Exclusion("a link that is yet to be made has no columns", None)


@dataclass(frozen=True)
class FeatureSelection:
    schema: FeatureSchema
    columns: list[Column]
    roles: Mapping[str | None, Use]
    left_out: Mapping[str, _Exclusion]
    part_counts: Mapping[Inputs, int]
    has_columns: bool
    """Whether some feature comes from a column of nodes, other than that of their types."""

    def schema_of(self, inputs: Inputs) -> FeatureSchema:
        """Each is a prefix of `schema`, so one input matrix serves all."""
        parts = self.schema.parts[: self.part_counts[inputs]]
        strays = tuple(
            name for name in self.schema.with_strays if any(name in p.columns for p in parts)
        )
        return FeatureSchema(parts=parts, with_strays=strays)

    def uses(self, schema: FeatureSchema) -> list[ColumnUse]:
        """Report each column's use in the final model, whose feature schema this is."""
        descriptions: dict[str, list[str]] = {}
        for part in (*schema.parts, *schema.edge_parts()):
            for name in part.columns:
                descriptions.setdefault(name, []).append(_describe_feature(part))
        uses = []
        for column in self.columns:
            name, kind = column.name, column.type
            use = self.roles.get(name, "feature" if name in descriptions else "unused")
            if name in schema.embedded:
                kind, reason = "text", "read by the text model"
            elif use == "feature":
                reason = "read " + ", and ".join(descriptions[name])
            else:
                reason = ROLES.get(use) or self.left_out.get(name, NO_GAIN).text
            if use == "feature" and kind == "name":
                kind = "text"
            uses.append(ColumnUse(name=name, type=kind, use=use, reason=reason))
        return uses


@dataclass(frozen=True)
class Supervision:
    """What feature selection may know of the labels."""

    known: Mask
    labels: Indices
    """The class of each item, or -1 if it has none or is in the test set."""
    column: str
    node_type: str | None = None
    first_nodes: Indices | None = None
    """If the items are whole graphs, one node of each."""


def select_columns(
    graph: Graph,
    options: FitOptions,
    roles: Mapping[str | None, Use],
    warnings: Warnings,
    supervision: Supervision | None = None,
) -> FeatureSelection:
    """Choose the feature columns. Without `supervision`, they are for learning links."""
    nodes, roles = graph.nodes, {graph.graph_column: "graph", **roles}
    selector = _Selector(graph, options, roles, warnings, supervision)
    node_type = supervision.node_type if supervision else None
    columns = selector.offered(nodes)
    own = [c for c in columns if node_type in (None, nodes.type_of_column(c.name))]
    schema = selector.own_features(own)
    edges = selector.edge_features()
    local = [feature for feature in edges if _reaches(graph, feature, node_type)]
    others = selector.features(nodes, [c for c in columns if c not in own])
    distant = [*others.parts, *(feature for feature in edges if feature not in local)]
    counts: dict[Inputs, int] = {
        "columns": len(schema.parts),
        "edges": len(schema.parts) + len(local),
    }
    parts, strays = (*schema.parts, *local, *distant), schema.with_strays + others.with_strays
    _warn_of_unused(selector.left_out, warnings)
    return FeatureSelection(
        FeatureSchema(parts=parts, with_strays=strays),
        [c for rows in (nodes, *graph.edge_tables) for c in selector.columns(rows)],
        roles,
        selector.left_out,
        counts | {"all": len(parts)},
        bool({*schema.columns, *others.columns} - {TYPE_COLUMN if nodes.type_names else ""}),
    )


class _Selector:
    def __init__(
        self,
        graph: Graph,
        options: FitOptions,
        roles: Mapping[str | None, Use],
        warnings: Warnings,
        supervision: Supervision | None,
    ) -> None:
        self._graph, self._roles, self._warnings = graph, roles, warnings
        # For molecules, `features` adds columns of the table to those of the atoms.
        self._supervision, self._takes_all = (
            supervision,
            options.features is None or graph.molecules,
        )
        self._asked = set(find_columns(graph.column_names, options.features or (), "features"))
        self.left_out: dict[str, _Exclusion] = {}

    def columns(self, rows: Attributes) -> list[Column]:
        return [_as_asked(rows, c) if c.name in self._asked else c for c in rows.columns]

    def offered(self, rows: Attributes) -> list[Column]:
        return [column for column in self.columns(rows) if column.name not in self._roles]

    def features(
        self,
        rows: Attributes,
        columns: Sequence[Column],
        labels: Indices | None = None,
        leak: Callable[[str], _Exclusion | None] = lambda name: None,
    ) -> FeatureSchema:
        """Infer the features of those columns that are usable, and note why the others are not."""
        for column in (column for column in columns if column.name not in self._asked):
            reason = _exclusion_of(rows, column, labels) if self._takes_all else NOT_ASKED
            if reason := reason or leak(column.name):
                self.left_out[column.name] = reason
        chosen = [column for column in columns if column.name not in self.left_out]
        schema = infer_schema(rows, chosen, labels, self._warnings)
        used = set(schema.columns)
        for column in (column for column in chosen if column.name not in used):
            self.left_out[column.name] = IGNORED if column.type == "ignore" else CONSTANT
        return schema

    def own_features(self, columns: Sequence[Column]) -> FeatureSchema:
        """The features of the labelled type of node, whose columns are tested for leaks."""
        graph, given = self._graph, self._supervision
        if given is None:
            return self.features(graph.nodes, columns)
        known, labels, items = given.known, given.labels, given.first_nodes
        if items is None and given.node_type is not None:
            items = np.flatnonzero(graph.nodes.of_type(given.node_type))
            known, labels = known[items], labels[items]
        graph = graph if items is None else replace(graph, edge_tables=()).take(items)
        names = [column.name for column in columns if not is_split(graph.nodes, column)]
        leaks = LeakDetector(graph, names, known, labels)
        by_graph = given.first_nodes is not None
        schema = self.features(
            self._graph.nodes if by_graph else graph.nodes,
            columns,
            None if by_graph else labels,
            lambda name: LEAKING if leaks.is_leak(name) else None,
        )
        _warn_of_doubts(leaks, schema.columns, self._asked, self._warnings)
        return schema

    def edge_features(self) -> list[EdgeFeature]:
        features = []
        for table in self._graph.edge_tables:
            columns = self.offered(table)
            if self._supervision is None:
                self.left_out |= {column.name: NOT_FOR_LINKS for column in columns}
                continue
            recipe = self.features(table, columns, leak=partial(self._edge_leak, table))
            is_typed = len(self._graph.edge_tables) > 1 or self._graph.schema.node_types
            if recipe.parts or is_typed:  # Without columns, the feature is the count of this type.
                features += infer_edge_features(self._graph, table, recipe)
        return features

    def _edge_leak(self, table: EdgeTable, name: str) -> _Exclusion | None:
        given = self._supervision
        assert given is not None
        label = given.column.removeprefix(f"{given.node_type}.")
        if name_key(name.removeprefix(f"{table.name}.")) == name_key(label):
            return LIKE_LABEL
        if given.first_nodes is not None:
            return None
        unknown = ~given.known & self._graph.nodes.of_type(given.node_type)
        return (
            LEAKING if edge_column_leaks(table, name, given.known, unknown, given.labels) else None
        )


def _reaches(graph: Graph, feature: EdgeFeature, node_type: str | None) -> bool:
    """Whether nodes of this type are at the end where the feature's edges are aggregated."""
    kind = next(kind for kind in graph.schema.edge_types if kind.name == feature.edge_type)
    return node_type in (
        None,
        *(kind.target_types if feature.end == "target" else kind.source_types),
    )


def check_dates(graph: Graph, options: FitOptions) -> None:
    """Refuse ambiguous dates in a column that the user asked for, which cannot just be dropped."""
    named = find_columns(graph.column_names, options.features or (), "features")
    for rows in (graph.nodes, *graph.edge_tables):
        typed = [name for name, kind in rows.types.items() if kind == "date"]
        for name in typed if options.features is None else set(named).intersection(rows.names):
            if reason := _unclear_dates(rows, rows.column(name)):
                fault = f"the column {quote(name)} cannot be read: {reason.text}"
                raise GraphError(fault, code=reason.code)


def _as_asked(rows: Attributes, column: Column) -> Column:
    """Treat a column that looks like row numbers as numeric, since the user asked for it."""
    counts = column.type == "name" and not parse_numbers(rows.table[column.name])[1].any()
    return replace(column, type="number") if counts else column


def _exclusion_of(rows: Attributes, column: Column, labels: Indices | None) -> _Exclusion | None:
    if column.type in ("ignore", "empty"):
        return IGNORED if column.type == "ignore" else EMPTY
    if column.type == "name" and not _name_predicts_labels(rows, column.name, labels):
        return NAMING
    if column.name not in rows.types and is_split(rows, column):
        return SPLIT
    return _unclear_dates(rows, column)


def _name_predicts_labels(rows: Attributes, column: str, labels: Indices | None) -> bool:
    if labels is None:
        return False
    known = np.flatnonzero(labels >= 0)
    known = known[:: len(known) // SAMPLE_NODES + 1]
    return terms_predict_labels(*tokenize(rows.table[column].take(known), "name"), labels[known])


def _unclear_dates(rows: Attributes, column: Column) -> _Exclusion | None:
    cells = rows.table[column.name]
    if column.type != "date" or (row := day_order(cells)[1]) is None:
        return None
    return _Exclusion(
        f"its dates do not show whether the day or the month comes first, as in "
        f"{quote(cells[row].as_py())}; write them as 2021-03-31",
        "ambiguous_dates",
    )


def _warn_of_unused(left_out: Mapping[str, _Exclusion], warnings: Warnings) -> None:
    for reason in dict.fromkeys(left_out.values()):
        names = sorted(name for name in left_out if left_out[name] == reason)
        if reason.code:
            subject = "the column" if len(names) == 1 else "each of the columns"
            warnings.add(reason.code, f"{subject} {quote_all(names)} is not used, as {reason.text}")


def _warn_of_doubts(
    leaks: LeakDetector, used: list[str], asked: set[str], warnings: Warnings
) -> None:
    doubted = [n for n in used if (n in asked and leaks.is_leak(n)) or leaks.is_copy(n)]
    doubted += [name for name in used if name in leaks.suspects and name not in doubted]
    if doubted:
        warnings.add(
            "possible_leak",
            f"the known labels can be read off {quote_all(doubted)}; the scores hold only for "
            "nodes where that is filled in before their label is known",
        )
    if count := int(leaks.of_another_kind.sum()):
        warnings.add(
            "another_kind",
            f"{count:,} unlabelled nodes lack columns that the labelled ones have, and were taken "
            "for another kind of node; the scores do not hold for them",
        )


def _describe_feature(part: Feature) -> str:
    if isinstance(part, NumericFeature):
        if part.treatment == "counts":
            return "as a bag of words"
        return f"as {part.vector_width:,} numbers" if part.vector_width else "as a quantity"
    if isinstance(part, DateFeature):
        order = {None: "", True: " with the day first", False: " with the month first"}
        return f"as a date{order[part.day_first]}"
    assert part.kind == "terms"
    most = "the commonest " if len(part.vocabulary) == MAX_TERMS else ""
    return f"as {most}{len(part.vocabulary):,} {TERMS.get(part.cut, 'words')}"
