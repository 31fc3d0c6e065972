"""Read a graph's label column: a class, a number or several classes for each node."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import (
    TEXT,
    Cells,
    Doubles,
    Floats,
    Indices,
    Mask,
    mask_of,
    positions_of,
    unchunked,
)
from attendant.graphs.attributes import Nodes
from attendant.graphs.cells import MISSING_WORDS, as_text, missing_mask, parse_numbers, split_list
from attendant.graphs.columns import MOSTLY, are_whole, find_column, look_like_codes, name_key
from attendant.graphs.features.encode import LARGEST
from attendant.graphs.known_labels import label_sets, spelling_key
from attendant.graphs.options import GivenType
from attendant.models.training.gcn.options import FitOptions
from attendant.runtime.gcn.card import LabelType

USUAL_NAMES = ("label", "y", "class")
MAX_CLASSES = 1000
RARE = 0.05
FEW_FRACTIONS = 10
FEW_WHOLE_NUMBERS = 20
"""Up to this many distinct integers are taken for classes, as stars or grades are."""
QUANTILES = 5
_GIVEN_TYPES: dict[GivenType | None, LabelType] = {
    "category": "class",
    "number": "number",
    "list": "list",
    "vector": "list",
}
_NO_LABEL = {*MISSING_WORDS, "<na>", "unknown", "unlabeled", "unlabelled"}
_ABBREVIATION = re.compile(r"(?!(NO|YES|TRUE|FALSE|OK)$)[A-Z]{2,5}")


@dataclass(frozen=True)
class Labels:
    column: str
    type: LabelType
    classes: tuple[str, ...]
    values: Indices
    """Each node's class index, or -1 if it is unlabelled. Splits are stratified by it.

    For a number it is a quantile's index, and for several labels that of the rarest.
    """
    targets: Doubles | Mask | None = None
    """For a number [nodes, 1] values, and for several labels [nodes, classes] flags."""

    def take(self, rows: Indices) -> "Labels":
        targets = None if self.targets is None else self.targets[rows]
        return replace(self, values=self.values[rows], targets=targets)

    def per_graph(self, graph_of_node: Indices, names: Cells) -> "Labels":
        """Return one label for each graph. Raises if the labelled nodes of one differ."""
        known, distinct = self.values >= 0, self.values.copy()
        if self.targets is not None:
            distinct[known] = np.unique(self.targets[known], axis=0, return_inverse=True)[1]
        per_graph(distinct, graph_of_node, names, self.column)
        order = np.lexsort((~known, graph_of_node))
        return self.take(order[np.unique(graph_of_node[order], return_index=True)[1]])


def read_labels(nodes: Nodes, options: FitOptions, warnings: Warnings) -> Labels:
    column = _label_column(nodes, options)
    cells, given = unchunked(nodes.table[column]), nodes.types.get(column)
    kind = (
        options.label_type or _GIVEN_TYPES.get(given) or _evident_type(cells, nodes.decimal_comma)
    )
    if kind == "class":
        labels = _read_classes(nodes, column, options, warnings)
        _check_classes(labels, nodes, options, warnings)
        return labels
    if options.unlabeled_values:
        is_none = mask_of(pc.is_in(as_text(cells), pa.array(options.unlabeled_values, TEXT)))
        cells = cells.take(pa.array(np.arange(len(cells)), mask=is_none))
    if options.class_weight and kind == "number":
        raise GraphError(
            f"class_weight needs classes, and {quote(column)} holds a number", param="class_weight"
        )
    return _read_numbers(nodes, column, cells) if kind == "number" else _read_lists(column, cells)


def _read_classes(nodes: Nodes, column: str, options: FitOptions, warnings: Warnings) -> Labels:
    cells = as_text(unchunked(nodes.table[column]))
    classes = cells.drop_null().unique()[: 2 * MAX_CLASSES].to_pylist()
    none = options.unlabeled_values
    if none is None:
        none = _words_for_none(column, classes, cells.null_count > 0, warnings)
    classes = sorted(set(classes).difference(none))
    if nodes.types.get(column) != "category":
        cells, classes = _in_one_spelling(cells, classes, warnings)
    classes.sort(key=_class_order)
    values = positions_of(pc.index_in(cells, pa.array(classes, TEXT)))
    return Labels(column, "class", tuple(classes), values)


def _evident_type(cells: Cells, decimal_comma: bool) -> LabelType:
    if pa.types.is_nested(cells.type):
        return "list"
    counted = as_text(cells.drop_null()).value_counts()[: 2 * MAX_CLASSES]
    counted = counted.filter(~missing_mask(counted.field("values")))
    if len(counted) < 2:
        return "class"
    numbers, wrong = parse_numbers(counted.field("values"), decimal_comma)
    if wrong.mean() < 1 - MOSTLY and _is_quantity(numbers, np.asarray(counted.field("counts"))):
        return "number"
    is_list = wrong.any() and _has_several_labels(counted.field("values").to_pylist())
    return "list" if is_list else "class"


def _check_classes(labels: Labels, nodes: Nodes, options: FitOptions, warnings: Warnings) -> None:
    column, classes = labels.column, list(labels.classes)
    if len(classes) < 2:
        raise _invalid_labels(column, f"needs at least two classes, and has {quote_all(classes)}")
    if len(classes) > min(MAX_CLASSES, max(20, 0.8 * (labels.values >= 0).sum())):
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


def _read_numbers(nodes: Nodes, column: str, cells: Cells) -> Labels:
    numbers, wrong = parse_numbers(cells, nodes.decimal_comma)
    if (wrong := wrong | (np.abs(numbers) > LARGEST)).any():
        row = int(wrong.argmax())
        raise _invalid_labels(
            column,
            f"holds numbers, but {nodes.describe(row)} has {quote(cells[row].as_py())}; "
            "correct it, list it in unlabeled_values, or set label_type=class",
        )
    known = ~np.isnan(numbers)
    if len(np.unique(numbers[known])) < 2:
        raise _invalid_labels(column, "needs at least two different numbers")
    bounds = np.unique(
        np.quantile(numbers[known], np.arange(QUANTILES) / QUANTILES, method="lower")
    )
    bounds = bounds if len(bounds) > 1 else np.unique(numbers[known])[:2]
    values = np.where(known, np.searchsorted(bounds, numbers, "right") - 1, -1)
    return Labels(column, "number", (), values, numbers[:, None])


def _read_lists(column: str, cells: Cells) -> Labels:
    if pa.types.is_fixed_size_list(cells.type):
        classes = list(map(str, range(cells.type.list_size)))
    else:
        items = as_text(split_list(cells.filter(~missing_mask(cells))).flatten()).drop_null()
        counted = sorted(
            (-each["counts"], each["values"]) for each in items.value_counts().to_pylist()
        )
        spellings = {spelling_key(name): name for _, name in reversed(counted) if name}
        classes = sorted(spellings.values(), key=_class_order)
    if not 2 <= len(classes) <= MAX_CLASSES:
        fault = f"needs 2 to {MAX_CLASSES:,} classes in its lists, and has {len(classes):,}"
        raise _invalid_labels(column, fault)
    flags, known = label_sets(cells, classes)
    rarest_first = np.argsort(flags.sum(0), kind="stable")
    rarest = np.where(flags.any(1), rarest_first[flags[:, rarest_first].argmax(1)], len(classes))
    return Labels(column, "list", tuple(classes), np.where(known, rarest, -1), flags)


def _class_order(name: str) -> tuple[float, str]:
    return len(name) if name.isdecimal() else np.inf, name


def class_weights(labels: Labels, options: FitOptions, warnings: Warnings) -> Floats:
    classes = labels.classes
    if labels.targets is None:
        counts = np.bincount(labels.values[labels.values >= 0], minlength=len(classes))
    else:
        counts = labels.targets.sum(0)
    if options.class_weight == "balanced":
        return np.asarray(counts.sum() / (len(classes) * counts.clip(1)), np.float32)
    chosen = options.class_weight or {}
    if unknown := sorted(chosen.keys() - set(classes)):
        raise GraphError(
            f"class_weight names {quote_all(unknown)}; the classes are {quote_all(classes)}",
            param="class_weight",
        )
    if not chosen and labels.type == "class" and counts.min() < RARE * counts.max():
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
    usual = [
        name
        for name in nodes.names
        if name_key(name.removeprefix(f"{nodes.type_of_column(name)}.")) in USUAL_NAMES
    ]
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


def _has_several_labels(classes: Sequence[str]) -> bool:
    """Whether some cell has a later item that comes first in another cell."""
    lists = split_list(pa.array(classes, TEXT)).to_pylist()
    firsts = {items[0] for items in lists}
    return any(item in firsts and item != items[0] for items in lists for item in items[1:])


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
