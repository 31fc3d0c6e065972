"""Feature selection: choose the columns to learn from, and report what became of each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Indices
from attendant.graphs.cells import parse_numbers, tokenize
from attendant.graphs.columns import Column, find_columns
from attendant.graphs.dates import day_order
from attendant.graphs.features.infer import (
    MAX_TERMS,
    SAMPLE_NODES,
    infer_schema,
    terms_predict_labels,
)
from attendant.graphs.features.schema import DateFeature, Feature, FeatureSchema, NumericFeature
from attendant.graphs.graph import Graph, Nodes
from attendant.models.training.gcn.leaks import LeakDetector
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.splits import is_split
from attendant.runtime.gcn.card import ColumnUse, Use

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
NO_GAIN = _Exclusion("the labels around a node did as well without any column", None)


@dataclass(frozen=True)
class FeatureSelection:
    schema: FeatureSchema
    columns: list[Column]
    roles: Mapping[str | None, Use]
    left_out: Mapping[str, _Exclusion]

    def uses(self, schema: FeatureSchema) -> list[ColumnUse]:
        """Report each column's use in the final model, whose feature schema this is."""
        descriptions: dict[str, list[str]] = {}
        for part in schema.parts:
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


def select_columns(
    graph: Graph,
    options: FitOptions,
    roles: Mapping[str | None, Use],
    warnings: Warnings,
    labels: Indices | None = None,
    test: Indices | None = None,
    first_nodes: Indices | None = None,
) -> FeatureSelection:
    """Choose the feature columns, without looking at the labels in `test`.

    `labels` are per node, or per graph if `first_nodes` gives one node of each graph.
    """
    nodes, roles = graph.nodes, {graph.graph_column: "graph", **roles}
    asked = set(find_columns(nodes.names, options.features or (), "features"))
    columns = [_as_asked(nodes, c) if c.name in asked else c for c in nodes.columns]
    offered = [column for column in columns if column.name not in roles]
    leaks = None
    if labels is not None:
        known, labels = labels >= 0, labels.copy()
        labels[test] = -1
        names = [column.name for column in offered if not is_split(nodes, column)]
        leaks = LeakDetector(
            graph if first_nodes is None else graph.take(first_nodes), names, known, labels
        )
    if first_nodes is not None:
        labels = None

    left_out: dict[str, _Exclusion] = {}
    for column in offered:
        if column.name in asked:
            continue
        reason = _exclusion_of(nodes, column, labels) if options.features is None else NOT_ASKED
        if reason is None and leaks and leaks.is_leak(column.name):
            reason = LEAKING
        if reason:
            left_out[column.name] = reason
    chosen = [column for column in offered if column.name not in left_out]
    schema = infer_schema(nodes, chosen, labels, warnings)
    used = set(schema.columns)
    for column in chosen:
        if column.name not in used:
            left_out[column.name] = IGNORED if column.type == "ignore" else CONSTANT
    _warn_of_unused(left_out, warnings)
    if leaks:
        _warn_of_doubts(leaks, schema.columns, asked, warnings)
    return FeatureSelection(schema, columns, roles, left_out)


def check_dates(nodes: Nodes, options: FitOptions) -> None:
    """Refuse ambiguous dates in a column that the user asked for, which cannot just be dropped."""
    asked = find_columns(nodes.names, options.features or (), "features")
    if options.features is None:
        asked = [name for name, kind in nodes.types.items() if kind == "date"]
    for column in nodes.columns if asked else ():
        if column.name in asked and (reason := _unclear_dates(nodes, column)):
            raise GraphError(
                f"the column {quote(column.name)} cannot be read: {reason.text}", code=reason.code
            )


def _as_asked(nodes: Nodes, column: Column) -> Column:
    """Treat a column that looks like row numbers as numeric, since the user asked for it."""
    counts = column.type == "name" and not parse_numbers(nodes.table[column.name])[1].any()
    return replace(column, type="number") if counts else column


def _exclusion_of(nodes: Nodes, column: Column, labels: Indices | None) -> _Exclusion | None:
    if column.type in ("ignore", "empty"):
        return IGNORED if column.type == "ignore" else EMPTY
    if column.type == "name" and not _name_predicts_labels(nodes, column.name, labels):
        return NAMING
    if column.name not in nodes.types and is_split(nodes, column):
        return SPLIT
    return _unclear_dates(nodes, column)


def _name_predicts_labels(nodes: Nodes, column: str, labels: Indices | None) -> bool:
    if labels is None:
        return False
    rows = np.flatnonzero(labels >= 0)
    rows = rows[:: len(rows) // SAMPLE_NODES + 1]
    return terms_predict_labels(*tokenize(nodes.table[column].take(rows), "name"), labels[rows])


def _unclear_dates(nodes: Nodes, column: Column) -> _Exclusion | None:
    cells = nodes.table[column.name]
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
