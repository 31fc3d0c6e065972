"""The feature matrix of all nodes, held in memory for training: sparse if it is mostly zero."""

from typing import TypeAlias

import numpy as np
import torch
from scipy.sparse import csr_array, hstack, vstack

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Floats
from attendant.graphs.features.pipeline import FeaturePipeline
from attendant.graphs.features.schema import FeatureSchema
from attendant.graphs.graph import Graph
from attendant.graphs.overlay import Overlay
from attendant.models.gcn.model import States
from attendant.models.gcn.sparse import SparseMatrix

SPARSE_BELOW = 0.1

Matrix: TypeAlias = Floats | csr_array


def input_matrix(graph: Graph, schema: FeatureSchema) -> Matrix:
    if not schema.parts:
        return np.zeros((len(graph.nodes), 0), np.float32)
    pipeline = FeaturePipeline(schema)
    inputs = pipeline.bind(Overlay(graph), Warnings())
    sample = np.unique(np.linspace(0, len(graph.nodes) - 1, 256).astype(int))
    if (inputs.of(sample) != 0).mean() < SPARSE_BELOW:
        return vstack([csr_array(block) for block in inputs.blocks()], "csr")
    matrix = np.empty((len(graph.nodes), len(pipeline.names)), np.float32)
    for index, block in enumerate(inputs.blocks()):
        matrix[index * pipeline.block_rows :][: len(block)] = block
    return matrix


def append_columns(matrix: Matrix, more: Floats) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return np.hstack([matrix, more])
    return hstack([matrix, csr_array(more)], "csr")


def as_states(matrix: Matrix) -> States:
    return torch.from_numpy(matrix) if isinstance(matrix, np.ndarray) else SparseMatrix.of(matrix)
