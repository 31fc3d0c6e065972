"""Read a graph's label column into classes, and refuse one that cannot hold classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, Cells, Doubles, Floats, Indices, positions_of, unchunked
from attendant.graphs.cells import MISSING_WORDS, as_text, parse_numbers, split_list
from attendant.graphs.columns import are_whole, find_column, look_like_codes, name_key
from attendant.graphs.graph import Nodes
from attendant.graphs.known_labels import spelling_key
from attendant.models.training.gcn.options import FitOptions

USUAL_NAMES = ("label", "y", "class")
MAX_CLASSES = 1000
RARE = 0.05
FEW_FRACTIONS = 10
FEW_WHOLE_NUMBERS = 20
"""Up to this many distinct integers are taken for classes, as stars or grades are."""
_NO_LABEL = {*MISSING_WORDS, "<na>", "unknown", "unlabeled", "unlabelled"}
_ABBREVIATION = re.compile(r"(?!(NO|YES|TRUE|FALSE|OK)$)[A-Z]{2,5}")


@dataclass(frozen=True)
class Labels:
    column: str
    classes: tuple[str, ...]
    values: Indices
    """Each node's class index, or -1 if it is unlabelled."""


def read_labels(nodes: Nodes, options: FitOptions, warnings: Warnings) -> Labels:
    column = _label_column(nodes, options)
    cells = unchunked(nodes.table[column])
    given = nodes.types.get(column)
    if given != "category" and (pa.types.is_nested(cells.type) or given in ("list", "vector")):
        raise _not_single_label(column, "several labels for a node")
    cells = as_text(cells)
    classes = cells.drop_null().unique()[: 2 * MAX_CLASSES].to_pylist()
    none = options.unlabeled_values
    if none is None:
        none = _words_for_none(column, classes, cells.null_count > 0, warnings)
    classes = sorted(set(classes).difference(none))
    if given != "category":
        cells, classes = _in_one_spelling(cells, classes, warnings)
    if len(classes) < 2:
        raise _invalid_labels(column, f"needs at least two classes, and has {quote_all(classes)}")
    classes.sort(key=lambda name: (len(name) if name.isdecimal() else np.inf, name))
    values = positions_of(pc.index_in(cells, pa.array(classes, TEXT)))
    known = int((values >= 0).sum())
    if given != "category":
        numbers, wrong = parse_numbers(pa.array(classes, TEXT), nodes.decimal_comma)
        counts = np.bincount(values[values >= 0])
        if given == "number" or (not wrong.any() and _is_quantity(numbers, counts)):
            raise _not_single_label(column, f"a quantity (such as {quote_all(classes[:3])})")
        if wrong.any() and (example := _several_labels(classes)):
            raise _not_single_label(column, f"several labels for a node (such as {quote(example)})")
    if len(classes) > MAX_CLASSES or len(classes) > max(20, 0.8 * known):
        raise _invalid_labels(
            column,
            f"has too many different values to be classes (such as {quote_all(classes[:3])}); "
            f"the other columns are {quote_all([name for name in nodes.names if name != column])}",
        )
    if options.unlabeled_values != [] and (odd := _unlabeled_words(classes)):
        warnings.add(
            "suspect_class",
            f"{quote_all(odd)} counts as a class; if it is none, list it in unlabeled_values",
        )
    return Labels(column, tuple(classes), values)


def class_weights(
    labels: Indices, classes: Sequence[str], options: FitOptions, warnings: Warnings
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
        warnings.add(
            "rare_class",
            f"the class {quote(classes[int(counts.argmin())])} is rare, and seldom predicted; "
            "rank by its probability, or set class_weight=balanced",
        )
    return np.array([chosen.get(name, 1) for name in classes], np.float32)


def per_graph(values: Indices, graph_of_node: Indices, names: Cells, column: str) -> Indices:
    """Reduce a value for each node to one for each graph. Nodes with -1 are ignored."""
    of_graphs = np.full(len(names), -1)
    np.maximum.at(of_graphs, graph_of_node, values)
    if (differ := (values >= 0) & (values != of_graphs[graph_of_node])).any():
        name = names[graph_of_node[differ.argmax()]]
        raise GraphError(
            f"the nodes of the graph {quote(name)} differ in the column "
            f"{quote(column)}, which should hold one value for each graph"
        )
    return of_graphs


def _label_column(nodes: Nodes, options: FitOptions) -> str:
    if options.label is not None:
        return find_column(nodes.names, options.label, "label")
    usual = [name for name in nodes.names if name_key(name) in USUAL_NAMES]
    if len(usual) != 1:
        raise GraphError(
            f"set label to the column of known labels; the columns are {quote_all(nodes.names)}",
            param="label",
            code="missing_column",
        )
    return usual[0]


def _words_for_none(
    column: str, values: list[str], has_gaps: bool, warnings: Warnings
) -> list[str]:
    """Return the labels, such as `NA`, that mean unlabelled. Raise if one could be a class."""
    words = _unlabeled_words(values)
    others = set(values).difference(words)
    either = [word for word in words if word.lower() in ("none", "-", "–", "-1")]
    doubtful = [] if has_gaps else [word for word in either if "+" not in others]
    if "NA" in words and any(map(_ABBREVIATION.fullmatch, others)):
        doubtful.append("NA")
    doubtful += [word for word in words if has_gaps and word.lower() == "unknown"]
    if doubtful:
        raise GraphError(
            f"{quote(doubtful[0])} in the label column {quote(column)} may be a class, or stand "
            "for no label; list it in unlabeled_values, or set unlabeled_values=[] for a class",
            param="unlabeled_values",
            code="ambiguous_labels",
        )
    if none := sorted(set(words).difference(either)):
        warnings.add(
            "assumed_unlabeled",
            f"{quote_all(none)} counts as no label; set unlabeled_values=[] if it is a class",
        )
    return none


def _unlabeled_words(values: list[str]) -> list[str]:
    return [v for v in values if v.strip().lower() in _NO_LABEL or (v == "-1" and len(values) > 2)]


def _is_quantity(numbers: Doubles, counts: Indices) -> bool:
    """Whether numeric labels measure something: too many, or with smoothly varying frequencies."""
    order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
    numbers, counts = numbers[order], counts[order]
    if not are_whole(numbers):
        return len(numbers) > FEW_FRACTIONS
    if len(numbers) <= FEW_WHOLE_NUMBERS or (look_like_codes(numbers) and np.median(counts) > 2):
        return False
    if numbers[0] not in (0, 1) or len(numbers) < 0.8 * numbers[-1]:
        return True
    return bool((np.diff(counts) ** 2).mean() < 0.5 * counts.var())


def _several_labels(classes: list[str]) -> str | None:
    """Find a multi-label cell: one with a later item that comes first in another cell."""
    lists = split_list(pa.array(classes, TEXT)).to_pylist()
    firsts = {items[0] for items in lists}
    mixed = (name for name, items in zip(classes, lists, strict=True) if _moved(items, firsts))
    return next(mixed, None)


def _moved(items: list[str], firsts: set[str]) -> bool:
    return any(item in firsts and item != items[0] for item in items[1:])


def _not_single_label(column: str, kind: str) -> GraphError:
    return _invalid_labels(
        column,
        f"holds {kind}, and only one class for a node can be learnt; if each value is a class, "
        "give the column the type category in column_types",
    )


def _in_one_spelling(
    cells: Cells, classes: list[str], warnings: Warnings
) -> tuple[Cells, list[str]]:
    """Merge classes such as `Yes` and `yes` under their commonest spelling."""
    if len(set(map(spelling_key, classes))) == len(classes):
        return cells, classes
    places = pc.index_in(cells, pa.array(classes, TEXT))
    counts = np.bincount(np.asarray(places.drop_null()))
    usual: dict[str, str] = {}
    for place in np.argsort(-counts, kind="stable"):
        usual.setdefault(spelling_key(classes[place]), classes[place])
    spelled = [usual[spelling_key(name)] for name in classes]
    other = next(name for name in classes if name not in spelled)
    warnings.add(
        "similar_classes",
        f"labels such as {quote(other)} and {quote(usual[spelling_key(other)])} count as one "
        "class; if they are not, give their column the type category in column_types",
    )
    return pa.array(spelled, TEXT).take(places), list(usual.values())


def _invalid_labels(column: str, fault: str) -> GraphError:
    return GraphError(
        f"the label column {quote(column)} {fault}", param="label", code="invalid_labels"
    )
