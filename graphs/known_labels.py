"""Match the labels in a graph's column to a model's classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from attendant.core.errors import GraphError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, Cells, Indices, Mask, mask_of, positions_of, unchunked
from attendant.graphs.attributes import Nodes, concat_nodes
from attendant.graphs.cells import as_text, missing_mask, parse_numbers, split_list
from attendant.graphs.columns import find_column, match_columns
from attendant.graphs.overlay import Overlay

MAX_SPELLINGS = 2000


@dataclass(frozen=True)
class KnownLabels:
    is_known: Mask
    values: NDArray[Any]
    """Class indices, numbers [nodes, 1], or for several labels flags [nodes, classes]."""


def spelling_key(label: str) -> str:
    """Normalise a label: `Yes` becomes `yes`, and `1.0` becomes `1`. One letter keeps its case."""
    label = re.sub(r"^(-?\d+)\.0$", r"\1", label.strip())
    return label.casefold() if len(label) > 1 else label


def label_rows(graph: Overlay, targets: Indices | None, label: str) -> Nodes:
    """Return the targets (by default all nodes) with their label column alone."""
    column, parts = find_column(graph.base.nodes.names, label, "label"), []
    for _, nodes in graph.node_parts():
        own = filter(None, match_columns(nodes.names, [column]))
        parts.append(replace(nodes, table=nodes.table.select(list(own)), type_names=()))
    joined = concat_nodes(parts)
    return joined if targets is None else joined.take(targets)


def label_sets(cells: Cells, classes: Sequence[str]) -> tuple[Mask, Mask]:
    """Read cells such as `a|b`, or multi-hot vectors, as [cells, classes] flags.

    Also return a mask of the cells that are labelled.
    """
    lists = split_list(unchunked(cells))
    if pa.types.is_fixed_size_list(lists.type) and lists.type.list_size == len(classes):
        flags, known = np.zeros((len(lists), len(classes)), bool), mask_of(lists.is_valid())
        values = lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, len(classes))
        if not np.isin(values[~np.isnan(values)], (-1, 0, 1)).all():
            raise GraphError(
                "a label that is a vector should hold 0 or 1 for each class",
                param="label",
                code="invalid_labels",
            )
        flags[known] = values == 1
        known[known] = (values >= 0).all(1)
        return flags, known
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0))
    items = as_text(lists.flatten()).fill_null("").dictionary_encode()
    numbers = {spelling_key(name): number for number, name in enumerate(classes)}
    places = [numbers.get(spelling_key(name), -1) for name in items.dictionary.to_pylist()]
    flags = np.zeros((len(lists), len(classes) + 1), bool)
    flags[rows, np.array(places, int)[np.asarray(items.indices)]] = True
    return flags[:, :-1], ~missing_mask(cells)


def known_classes(nodes: Nodes, classes: Sequence[str], warnings: Warnings) -> Indices:
    """Return the class index of each of `label_rows`, or -1 if it has no label."""
    (column,) = nodes.names
    cells = as_text(unchunked(nodes.table[column]))
    known = positions_of(pc.index_in(cells, pa.array(classes, TEXT)))
    if len(others := cells.filter(known < 0).drop_null().unique()[:MAX_SPELLINGS]):
        numbers = {spelling_key(name): number for number, name in enumerate(classes)}
        alike = [numbers.get(spelling_key(name), -1) for name in others.to_pylist()]
        known = np.maximum(known, np.array([*alike, -1])[positions_of(pc.index_in(cells, others))])
    if len(foreign := np.flatnonzero((known < 0) & mask_of(cells.is_valid()))):
        warnings.add(
            "unknown_labels",
            f"the column {quote(column)} has labels that the model lacks, such as "
            f"{quote(cells[foreign[0]].as_py())}; they count as none",
        )
    return known


def known_labels(
    nodes: Nodes, classes: Sequence[str], several: bool, warnings: Warnings
) -> KnownLabels:
    """Read `label_rows` as a model's outputs: a number if it has no classes."""
    cells = nodes.table.column(0)
    if several:
        flags, is_known = label_sets(cells, classes)
        return KnownLabels(is_known, flags)
    if classes:
        values = known_classes(nodes, classes, warnings)
        return KnownLabels(values >= 0, values)
    numbers, wrong = parse_numbers(cells, nodes.decimal_comma)
    if wrong.any():
        example = quote(cells[int(wrong.argmax())].as_py())
        warnings.add(
            "unknown_labels", f"labels such as {example} are no numbers; they count as none"
        )
    return KnownLabels(np.isfinite(numbers), numbers[:, None])
