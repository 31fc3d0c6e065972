"""The graph that samples on the device, as `runtime/engine/logits.py` does on the host.

`runtime/backends/paged/sampling.py` makes its inputs. Each row has settings of its own.
"""

import numpy as np
from numpy.typing import NDArray

from attendant.export.lowering.graph import GraphBuilder, ints

GROUP = 256
"""A token is drawn in two stages, first a group of so many, so that every running sum is short."""


def write_sampler(graph: GraphBuilder, vocabulary: int) -> None:
    """Output `chosen`: each row's token, its log-probability, and 1 if the choice is void."""
    op = graph.op
    every = graph.input("logits", np.float32, ["scored", vocabulary])
    logits = op("Gather", every, graph.input("rows", np.int64, ["rows"]))
    log_probs = op("LogSoftmax", logits)
    top = graph.multi_op("TopK", 2, log_probs, graph.input("alternatives", np.int64, [1]))
    settings = graph.input("settings", np.float32, ["rows", 5])
    *filters, uniform = graph.multi_op("Split", 5, settings, axis=1, num_outputs=5)
    weights, is_void = _filtered(graph, _penalised(graph, logits, vocabulary), *filters)
    token = _draw(graph, weights, uniform, vocabulary)
    chosen = graph.cast(token, np.float32), op("GatherElements", log_probs, token, axis=1), is_void
    graph.output("chosen", np.float32, op("Concat", *chosen, axis=1))
    graph.output("top_log_probs", np.float32, top[0])
    graph.output("top_tokens", np.int64, top[1])
    graph.output("own_logits", np.float32, logits)


def _penalised(graph: GraphBuilder, logits: str, vocabulary: int) -> str:
    """Apply the edits, which name their places in the flat logits, and then the grammars' masks."""
    op, places = graph.op, graph.input("edited", np.int64, ["edits"])
    edits = graph.input("edits", np.float32, [3, "edits"])
    bias, factor, penalty = (op("Gather", edits, np.array(part)) for part in range(3))
    flat = op("Reshape", logits, ints(-1))
    own = op("Add", op("Gather", flat, places), bias)
    own = op("Where", op("Greater", own, _float(0)), op("Div", own, factor), op("Mul", own, factor))
    flat = op("ScatterElements", flat, places, op("Sub", own, penalty))
    masks = graph.input("masks", np.bool_, ["masks", "tokens_or_one"])
    allowed = op("Gather", masks, graph.input("mask_rows", np.int64, ["rows"]))
    return op("Where", allowed, op("Reshape", flat, ints(-1, vocabulary)), _float(-np.inf))


def _filtered(
    graph: GraphBuilder, logits: str, temperature: str, top_k: str, top_p: str, min_p: str
) -> tuple[str, str]:
    """The weights after all filters, and 1 where the sorted shortlist was too short for top-p."""
    op, count = graph.op, graph.input("shortlist", np.int64, [1])
    best, _ = graph.multi_op("TopK", 2, logits, count)
    peak = op("Slice", best, ints(0), ints(1), ints(1))
    weights, best = (
        op("Exp", op("Div", op("Sub", each, peak), temperature)) for each in (logits, best)
    )

    def at_least(values: str, least: str) -> str:
        return op("Where", op("Less", values, least), _float(0), values)

    def ranked(place: str) -> str:
        return op("GatherElements", best, graph.cast(op("Max", place, _float(0)), np.int64), axis=1)

    last = op("Sub", op("Min", top_k, graph.cast(count, np.float32)), _float(1))
    kth = op("Where", op("Greater", top_k, _float(0)), ranked(last), _float(0))
    weights, best = at_least(weights, kth), at_least(best, kth)

    wanted = op("Mul", top_p, _total(graph, weights))
    is_inside = op("Less", op("CumSum", best, np.array(1), exclusive=1), wanted)
    inside = _total(graph, graph.cast(is_inside, np.float32))
    has_top_p = op("Less", top_p, _float(1))
    least = op("Where", has_top_p, ranked(op("Sub", inside, _float(1))), _float(0))
    is_short = op("And", has_top_p, op("Less", _total(graph, best), wanted))
    return at_least(weights, op("Max", least, min_p)), graph.cast(is_short, np.float32)


def _draw(graph: GraphBuilder, weights: str, uniform: str, vocabulary: int) -> str:
    """The token at which the running sum of the weights passes `uniform` times their total."""
    op = graph.op
    padded = op("Pad", weights, ints(0, 0, 0, -vocabulary % GROUP))
    sums = op("ReduceSum", op("Reshape", padded, ints(0, -1, GROUP)), ints(2), keepdims=0)
    target = op("Mul", uniform, _total(graph, sums))
    group = _first_past(graph, sums, target)
    before = op("GatherElements", op("CumSum", sums, np.array(1), exclusive=1), group, axis=1)
    first = op("Mul", group, ints(GROUP))
    own = op("GatherElements", padded, op("Add", first, np.arange(GROUP)), axis=1)
    return op("Add", first, _first_past(graph, own, op("Sub", target, before)))


def _first_past(graph: GraphBuilder, weights: str, target: str) -> str:
    """Where the running sum passes the target. Rounding never leads to a weight of 0."""
    op = graph.op
    is_past = graph.cast(op("Greater", op("CumSum", weights, np.array(1)), target), np.float32)
    merit = op("Where", op("Greater", weights, _float(0)), op("Add", is_past, _float(1)), _float(0))
    return op("ArgMax", merit, axis=1)


def _total(graph: GraphBuilder, values: str) -> str:
    return graph.op("ReduceSum", values, ints(1))


def _float(value: float) -> NDArray[np.float32]:
    return np.array(value, np.float32)
