"""The known labels of a graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.models.errors import GraphError, quote, quote_all
from attendant.models.gcn.training.options import FitOptions
from attendant.models.graphs.arrays import TEXT, Cells, Floats, Indices, positions_of, whole
from attendant.models.graphs.columns import find_column, key_of
from attendant.models.graphs.nodes import Nodes
from attendant.models.graphs.numbers import GAP_WORDS
from attendant.models.graphs.terms import as_text
from attendant.models.notices import Notices

USUAL_NAMES = ("label", "y", "class")
MOST_CLASSES = 1000
RARE = 0.05
_NO_LABEL = {*GAP_WORDS.to_pylist(), "unknown", "unlabeled", "unlabelled"}


@dataclass(frozen=True)
class Labels:
    column: str
    classes: tuple[str, ...]
    values: Indices
    """For each node, the number of its class, or -1."""


def read_labels(nodes: Nodes, options: FitOptions, notices: Notices) -> Labels:
    column = _label_column(nodes, options)
    cells = whole(nodes.table[column])
    if pa.types.is_nested(cells.type):
        raise _unfit(column, "holds lists, and a node can have only one label")
    cells = as_text(cells)
    none = set(options.unlabeled_values)
    classes = [
        value
        for value in cells.drop_null().unique()[: 2 * MOST_CLASSES].to_pylist()
        if value not in none
    ]
    if len(classes) < 2:
        raise _unfit(column, f"needs at least two classes, and has {quote_all(classes)}")
    classes.sort(key=lambda name: (len(name) if name.isdecimal() else np.inf, name))
    values = positions_of(pc.index_in(cells, pa.array(classes, TEXT)))
    known = int((values >= 0).sum())
    if len(classes) > MOST_CLASSES or len(classes) > max(20, 0.8 * known):
        raise _unfit(
            column,
            f"has too many different values to be classes (such as {quote_all(classes[:3])}); "
            f"the other columns are {quote_all([name for name in nodes.names if name != column])}",
        )
    _warn_of_odd_classes(classes, notices)
    return Labels(column, tuple(classes), values)


def class_weights(
    labels: Indices, classes: Sequence[str], options: FitOptions, notices: Notices
) -> Floats:
    counts = np.bincount(labels[labels >= 0], minlength=len(classes))
    if options.class_weight == "balanced":
        return np.asarray(counts.sum() / (len(classes) * counts.clip(1)), np.float32)
    chosen = options.class_weight or {}
    if unknown := sorted(chosen.keys() - set(classes)):
        raise GraphError(
            f"class_weight names {quote_all(unknown)}; the classes are {quote_all(classes)}",
            param="class_weight",
        )
    if not chosen and counts.min() < RARE * counts.max():
        notices.add(
            "rare_class",
            f"the class {quote(classes[int(counts.argmin())])} is rare, and seldom predicted; "
            "rank by its probability, or set class_weight=balanced",
        )
    return np.array([chosen.get(name, 1) for name in classes], np.float32)


def per_graph(values: Indices, owners: Indices, names: Cells, column: str) -> Indices:
    """From a value for each node to one for each graph. It is enough that one node has it."""
    of_graphs = np.full(len(names), -1)
    np.maximum.at(of_graphs, owners, values)
    if (differ := (values >= 0) & (values != of_graphs[owners])).any():
        raise GraphError(
            f"the nodes of the graph {quote(names[owners[differ.argmax()]])} differ in the column "
            f"{quote(column)}, which should hold one value for each graph"
        )
    return of_graphs


def _label_column(nodes: Nodes, options: FitOptions) -> str:
    if options.label is not None:
        return find_column(nodes.names, options.label, "label")
    usual = [name for name in nodes.names if key_of(name) in USUAL_NAMES]
    if len(usual) != 1:
        raise GraphError(
            f"set label to the column of known labels; the columns are {quote_all(nodes.names)}",
            param="label",
            code="missing_column",
        )
    return usual[0]


def _warn_of_odd_classes(classes: list[str], notices: Notices) -> None:
    if odd := [
        name for name in classes if name.lower() in _NO_LABEL or (name == "-1" and len(classes) > 2)
    ]:
        notices.add(
            "suspect_class",
            f"{quote_all(odd)} counts as a class; if it is none, list it in unlabeled_values",
        )
    folded = [name.casefold().strip() for name in classes]
    if alike := [name for name, key in zip(classes, folded, strict=True) if folded.count(key) > 1]:
        notices.add("similar_classes", f"{quote_all(alike)} count as different classes")


def _unfit(column: str, fault: str) -> GraphError:
    return GraphError(
        f"the label column {quote(column)} {fault}", param="label", code="invalid_labels"
    )
