"""Lowers the routing of a mixture of experts, as `models/transformer/experts.py` defines it."""

import numpy as np

from attendant.export.lowering.graph import GraphBuilder, ints
from attendant.export.lowering.matrices import Floats
from attendant.models.transformer.config import Experts


def write_dispatch(graph: GraphBuilder, x: str, router: Floats, experts: Experts) -> list[str]:
    """Returns the tokens' copies sorted by expert, and the three fields of their `Routing`."""
    op = graph.op
    # The last bits of a product vary with the batch, and doubles round them away.
    scores = op(
        "MatMul", graph.cast(x, np.float64), graph.cast(graph.constant(router.T), np.float64)
    )
    shares = op("Softmax", graph.cast(scores, np.float32))
    weights, chosen = graph.multi_op("TopK", 2, shares, ints(experts.per_token))
    if experts.normalize:
        total = op("ReduceSum", graph.cast(weights, np.float64), ints(-1))
        weights = op("Div", weights, graph.cast(total, np.float32))
    flat = op("Reshape", chosen, ints(-1))
    order = _argsort(graph, flat)
    copies = op("Gather", x, op("Div", order, ints(experts.per_token)))
    is_chosen = op("Equal", flat, np.arange(experts.count)[:, None])
    counts = op("ReduceSum", graph.cast(is_chosen, np.int64), ints(1), keepdims=0)
    return [copies, counts, op("Reshape", _argsort(graph, order), op("Shape", chosen)), weights]


def write_combine(graph: GraphBuilder, results: str, places: str, weights: str) -> str:
    op = graph.op
    weighted = op("Mul", op("Gather", results, places), op("Unsqueeze", weights, ints(-1)))
    total = op("ReduceSum", graph.cast(weighted, np.float64), ints(1), keepdims=0)
    return graph.cast(total, np.float32)


def _argsort(graph: GraphBuilder, values: str) -> str:
    return graph.multi_op("TopK", 2, values, graph.op("Shape", values), largest=0)[1]
