"""Choose the columns to learn from, and hold all nodes' inputs for training."""

from collections.abc import Collection
from typing import TypeAlias

import numpy as np
import pyarrow.compute as pc
import torch
from scipy.sparse import csr_array, hstack, vstack

from attendant.models.errors import quote, quote_all
from attendant.models.gcn.model import States
from attendant.models.gcn.sparse import SparseMatrix
from attendant.models.gcn.training.options import FitOptions
from attendant.models.gcn.training.splits import is_split
from attendant.models.graphs.arrays import Floats, Mask, mask_of
from attendant.models.graphs.columns import Column, find_columns
from attendant.models.graphs.features.encoder import Encoder
from attendant.models.graphs.features.learn import learn_parts
from attendant.models.graphs.features.recipe import Degree, Numbers, Recipe, Terms
from attendant.models.graphs.graph import Graph
from attendant.models.graphs.overlay import Overlay
from attendant.models.notices import Notices

SPARSE_BELOW = 0.1
FEWEST_FILLED = 5

Parts = tuple[Numbers | Terms | Degree, ...]
Matrix: TypeAlias = Floats | csr_array


def column_parts(
    graph: Graph,
    options: FitOptions,
    reserved: Collection[str | None],
    known: Mask | None,
    notices: Notices,
) -> Parts:
    """`reserved` are the columns that the task itself uses; `known`, the labelled nodes."""
    nodes = graph.nodes
    offered = {column.name: column for column in nodes.columns if column.name not in reserved}
    if options.features is None:
        usable = (column for column in offered.values() if column.type not in ("name", "empty"))
        chosen = [column for column in usable if not _follows_labels(graph, column, known)]
        for column in [column for column in chosen if is_split(nodes, column)]:
            chosen.remove(offered.pop(column.name))
            notices.add(
                "unused_split",
                f"the split in the column {quote(column.name)} was ignored; set split_column",
            )
    else:
        offered = {
            name: offered[name] for name in find_columns(nodes.names, options.features, "features")
        }
        chosen = list(offered.values())
    parts = tuple(learn_parts(nodes, chosen))
    if unused := sorted(offered.keys() - set(Recipe(parts=parts).columns)):
        notices.add(
            "unused_columns",
            f"the columns {quote_all(unused)} are not features: they only name a node, never "
            "vary or repeat, or tell which nodes have a label",
        )
    return parts


def _follows_labels(graph: Graph, column: Column, known: Mask | None) -> bool:
    """One filler for all nodes without a label, such as a gap or -1, and other values elsewhere."""
    if known is None or known.all():
        return False
    cells = graph.nodes.table[column.name]
    if cells.null_count and not mask_of(cells.is_valid())[~known].any():
        return True
    if (~known).sum() < FEWEST_FILLED or cells.type.num_fields:
        return False
    fillers = cells.filter(~known).unique()
    return len(fillers) == 1 and bool(mask_of(pc.is_in(cells, fillers))[known].mean() < 0.05)


def input_matrix(graph: Graph, parts: Parts) -> Matrix:
    if not parts:
        return np.zeros((len(graph.nodes), 0), np.float32)
    encoder = Encoder(Recipe(parts=parts))
    inputs = encoder.bind(Overlay(graph), Notices())
    sample = np.unique(np.linspace(0, len(graph.nodes) - 1, 256).astype(int))
    if (inputs.of(sample) != 0).mean() < SPARSE_BELOW:
        return vstack([csr_array(block) for block in inputs.blocks()], "csr")
    matrix = np.empty((len(graph.nodes), len(encoder.names)), np.float32)
    for index, block in enumerate(inputs.blocks()):
        matrix[index * encoder.block_rows :][: len(block)] = block
    return matrix


def beside(matrix: Matrix, more: Floats) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return np.hstack([matrix, more])
    return hstack([matrix, csr_array(more)], "csr")


def as_states(matrix: Matrix) -> States:
    return torch.from_numpy(matrix) if isinstance(matrix, np.ndarray) else SparseMatrix.of(matrix)
