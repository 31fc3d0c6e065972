"""Choose the columns to learn from, and hold all nodes' inputs for training."""

from collections.abc import Collection
from typing import TypeAlias

import numpy as np
import torch
from scipy.sparse import csr_array, hstack, vstack

from attendant.models.errors import GraphError, quote, quote_all
from attendant.models.gcn.model import States
from attendant.models.gcn.sparse import SparseMatrix
from attendant.models.gcn.training.options import FitOptions
from attendant.models.graphs.arrays import Floats, Mask, mask_of
from attendant.models.graphs.columns import Column, find_column
from attendant.models.graphs.features.encoder import Encoder
from attendant.models.graphs.features.learn import learn_parts
from attendant.models.graphs.features.recipe import Degree, Numbers, Recipe, Terms
from attendant.models.graphs.graph import Graph
from attendant.models.graphs.overlay import Overlay
from attendant.models.notices import Notices

SPARSE_BELOW = 0.1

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
        chosen = [
            column
            for column in offered.values()
            if column.type not in ("name", "empty") and not _follows_labels(graph, column, known)
        ]
    else:
        names = dict.fromkeys(
            find_column(nodes.names, name, "features") for name in options.features
        )
        if taken := [name for name in names if name in reserved]:
            raise GraphError(
                f"the column {quote(taken[0])} holds the labels, the split or the graph, "
                "and cannot be a feature too",
                param="features",
            )
        offered = {name: offered[name] for name in names}
        chosen = list(offered.values())
    parts = tuple(learn_parts(nodes, chosen))
    if unused := sorted(offered.keys() - set(Recipe(parts=parts).columns)):
        notices.add(
            "unused_columns",
            f"the columns {quote_all(unused)} are not features: they only name a node, never "
            "vary or repeat, or are filled only where the label is",
        )
    return parts


def _follows_labels(graph: Graph, column: Column, known: Mask | None) -> bool:
    """A column that is empty for every node without a label can only mislead."""
    if known is None or known.all() or not column.missing:
        return False
    return not mask_of(graph.nodes.table[column.name].is_valid())[~known].any()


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
