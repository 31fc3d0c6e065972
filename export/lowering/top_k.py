"""Selects the top-k next tokens inside a portable graph, so that only they leave the device."""

import numpy as np

from attendant.export.lowering.graph import ExternalArray, GraphBuilder, ints
from attendant.export.lowering.matrices import Floats
from attendant.export.lowering.tracing import Tracer, name_of
from attendant.models.transformer.attention import soft_cap

MIN_SHORTLIST = 8
BLOCK_SIZES = range(128, 15, -1)


def write_top_k(
    tracer: Tracer,
    hidden: str,
    logits: str,
    generator: ExternalArray,
    bias: Floats | None,
    softcap: float | None,
) -> None:
    """Output `candidates` and their `log_probs`, best first, as [scored, longest shortlist].

    The rough logits only draw up a shortlist, which is scored again with the exact weights.
    A row's shortlist has the length that the row asks for, whatever the other rows ask for.
    """
    graph, op, vocabulary = tracer.graph, tracer.graph.op, generator.shape[0]
    wanted = graph.input("candidate_counts", np.int64, ["scored"])
    counts = op("Min", op("Max", wanted, ints(MIN_SHORTLIST)), ints(vocabulary))
    longest = op("ReduceMax", counts)
    rough, tokens = _top(graph, logits, longest, vocabulary)

    rows = _doubles(graph, op("Gather", generator, tokens))
    exact = op("MatMul", rows, op("Unsqueeze", _doubles(graph, hidden), ints(-1)))
    exact = graph.cast(op("Squeeze", exact, ints(-1)), np.float32)
    if bias is not None:
        exact = op("Add", exact, op("Gather", bias, tokens))
    exact = name_of(soft_cap(tracer.tensor(exact), softcap))
    ranks = op("Range", np.array(0), op("Squeeze", longest), np.array(1))
    listed = op("Less", ranks, op("Unsqueeze", counts, ints(-1)))
    best, order = graph.multi_op(
        "TopK", 2, op("Where", listed, exact, np.array(-np.inf, np.float32)), longest
    )
    log_probs = op("Sub", best, _log_normaliser(graph, logits, tokens, rough, exact))
    graph.output("candidates", np.int64, op("GatherElements", tokens, order, axis=1))
    graph.output("log_probs", np.float32, log_probs)


def _top(graph: GraphBuilder, logits: str, count: str, vocabulary: int) -> tuple[str, str]:
    """`TopK`, in two stages where the vocabulary divides into blocks.

    The k best logits lie within the k blocks with the highest maxima, and finding those is
    vectorised where `TopK` is not.
    """
    op = graph.op
    block = next((size for size in BLOCK_SIZES if vocabulary % size == 0), None)
    if block is None:
        values, tokens = graph.multi_op("TopK", 2, logits, count)
        return values, tokens
    blocks = op("Reshape", logits, ints(0, -1, block))
    peaks = op("ReduceMax", blocks, ints(-1), keepdims=0)
    _, chosen = graph.multi_op("TopK", 2, peaks, op("Min", count, ints(vocabulary // block)))
    kept = op("GatherND", blocks, op("Unsqueeze", chosen, ints(-1)), batch_dims=1)
    values, places = graph.multi_op("TopK", 2, op("Flatten", kept), count)
    starts = op(
        "Mul", op("GatherElements", chosen, op("Div", places, ints(block)), axis=1), ints(block)
    )
    return values, op("Add", starts, op("Mod", places, ints(block)))


def _log_normaliser(graph: GraphBuilder, logits: str, tokens: str, rough: str, exact: str) -> str:
    """log(sum(exp(logits))), with the exact logits in place of the few best rough ones."""
    op = graph.op

    def head(values: str, count: int) -> str:
        return op("Slice", values, ints(0), ints(count), ints(1))

    # `Softmax` is far faster than `ReduceLogSumExp`, and one probability gives the sum away.
    shares = op("GatherElements", op("Softmax", logits), head(tokens, MIN_SHORTLIST), axis=1)
    shares, rough, exact = (_doubles(graph, values) for values in (shares, rough, exact))
    rough_total = op("Sub", head(rough, 1), op("Log", head(shares, 1)))
    exact_shares = op("Exp", op("Sub", head(exact, MIN_SHORTLIST), rough_total))
    gain = op("ReduceSum", op("Sub", exact_shares, shares), ints(1))
    total = op("Add", rough_total, op("Log", op("Add", gain, np.array(1.0))))
    return graph.cast(total, np.float32)


def _doubles(graph: GraphBuilder, values: str) -> str:
    """The last bits of `MatMul`, `Exp` and `Log` vary with the batch. Doubles round them away."""
    return graph.cast(values, np.float64)
