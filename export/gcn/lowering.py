"""Write a GCN as ONNX.

A layer is three graphs. `send` makes each node's message, `sum`, `max` or `attend` gathers the
messages for nodes of one degree, and `receive` makes the new states. Nothing is scattered: ONNX
Runtime's `ScatterND` loses additions when threads meet at one index, and `ScatterElements` is slow.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from torch import nn

from attendant.export.lowering.graph import GraphBuilder, WeightFile, ints
from attendant.export.lowering.matrices import floats
from attendant.models.gcn.model import GCN, GCNLayer
from attendant.runtime.bundle.files import WEIGHTS
from attendant.runtime.gcn.bundle import ATTEND, HEAD, MAX, RECEIVE, SEND, SUM

OPERATORS = {
    "relu": "Relu",
    "leaky_relu": "LeakyRelu",
    "elu": "Elu",
    "gelu": "Gelu",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "none": "Identity",
}


def write_gcn(model: GCN, folder: Path) -> None:
    with (folder / WEIGHTS).open("wb") as stream:
        weights = WeightFile(stream)

        @contextmanager
        def saved(name: str) -> Iterator[GraphBuilder]:
            yield (graph := GraphBuilder(weights))
            graph.save(folder / name)

        for name in (SUM, MAX):
            with saved(name) as graph:
                _write_aggregation(graph, maximum=name == MAX)
        if model.config.attention:
            with saved(ATTEND) as graph:
                _write_attention(graph, model.config.negative_slope)
        for index in range(model.config.depth):
            with saved(SEND.format(index)) as send, saved(RECEIVE.format(index)) as receive:
                _write_layer(send, receive, model, index)
        with saved(HEAD) as graph:
            _write_head(graph, model)


def _write_aggregation(graph: GraphBuilder, maximum: bool) -> None:
    messages = graph.input("messages", np.float32, ["nodes", "width"])
    senders = graph.input("senders", np.int32, ["rows", "degree"])
    weights = graph.input("weights", np.float32, ["rows", "degree"])
    gathered = graph.op("Gather", messages, senders)
    if maximum:
        weighted = graph.op("Mul", gathered, graph.op("Unsqueeze", weights, ints(2)))
        result = graph.op("ReduceMax", weighted, ints(1))
    else:
        result = graph.op("MatMul", graph.op("Unsqueeze", weights, ints(1)), gathered)
    graph.output("received", np.float32, result)


def _write_attention(graph: GraphBuilder, negative_slope: float) -> None:
    op = graph.op
    messages = graph.input("messages", np.float32, ["nodes", "heads", "width"])
    scores = graph.input("scores", np.float32, ["nodes", 2, "heads"])
    own = graph.input("own", np.float32, ["rows", 1, "heads"])
    senders = graph.input("senders", np.int32, ["rows", "degree"])
    weights = graph.input("weights", np.float32, ["rows", "degree"])
    sent = op("Gather", op("Gather", scores, senders), np.array(0), axis=2)
    logits = op("LeakyRelu", op("Add", sent, own), alpha=negative_slope)
    shares = op("Softmax", op("Add", logits, op("Unsqueeze", op("Log", weights), ints(2))), axis=1)
    weighted = op("Mul", op("Gather", messages, senders), op("Unsqueeze", shares, ints(3)))
    graph.output("received", np.float32, op("Flatten", op("ReduceSum", weighted, ints(1)), axis=1))


def _write_layer(send: GraphBuilder, receive: GraphBuilder, model: GCN, index: int) -> None:
    """Write a layer's `send` and `receive` graphs. W goes first if that narrows the messages."""
    config, layer = model.config, model.layers[index]
    assert isinstance(layer, GCNLayer)
    weight, bias = floats(layer.weight), floats(layer.bias)
    inputs, width = weight.shape
    early = bool(config.attention) or (config.aggregation != "max" and width <= inputs)
    states = send.input("states", np.float32, ["rows", config.widths[index]])
    if index == 0 and model.leading is not None:
        states = _linear(send, states, model.leading)
        states = (
            send.op(OPERATORS[config.activation], states) if config.leading_activation else states
        )
    messages = send.op("MatMul", states, weight) if early else send.op("Identity", states)
    send.output("messages", np.float32, messages)
    result = receive.input("received", np.float32, ["rows", width if early else inputs])
    if width > len(bias):
        by_head = receive.op("Reshape", result, ints(0, -1, len(bias)))
        result = receive.op("ReduceMean", by_head, ints(1), keepdims=0)
    result = receive.op("Add", result, bias) if early else receive.op("Gemm", result, weight, bias)
    if layer.self_weight is not None:
        send.output("own", np.float32, send.op("MatMul", states, floats(layer.self_weight)))
        result = receive.op("Add", result, receive.input("own", np.float32, ["rows", len(bias)]))
    if config.attention:
        # A node's scores are linear in its message, and so in its state.
        by_head_weight = weight.reshape(inputs, config.attention[index].count, -1)
        vectors = (layer.source_attention, layer.target_attention)
        scoring = np.hstack([(by_head_weight * floats(each)).sum(2) for each in vectors])
        send.output("scores", np.float32, send.op("MatMul", states, scoring))
    if config.unit_length:
        result = _l2_normalize(receive, result)
    if layer.norm is not None:
        scale, shift = floats(layer.norm.weight), floats(layer.norm.bias)
        result = receive.op(
            "LayerNormalization", result, scale, shift, epsilon=config.layer_norm_eps
        )
    if config.activates(index):
        result = receive.op(OPERATORS[config.activation], result)
    receive.output("states", np.float32, result)


def _write_head(graph: GraphBuilder, model: GCN) -> None:
    config, op = model.config, graph.op
    width = config.widths[-1]
    if config.task in ("link", "embedding"):
        sources, targets = (
            graph.input(name, np.float32, [name, width]) for name in ("sources", "targets")
        )
        if config.splits_states:
            sources = op("Slice", sources, ints(0), ints(width // 2), ints(1))
            targets = op("Slice", targets, ints(width // 2), ints(width), ints(1))
        if config.link_score == "cosine":
            sources, targets = _l2_normalize(graph, sources), _l2_normalize(graph, targets)
        products = op("ReduceSum", op("Mul", sources, targets), ints(1))
        logits = op("Add", op("Mul", products, floats(model.link_scale)), floats(model.link_bias))
    else:
        logits = op("Identity", graph.input("states", np.float32, ["rows", width]))
        if config.task == "graph":
            logits = op(
                "Concat", logits, op("Log", graph.input("sizes", np.float32, ["rows", 1])), axis=1
            )
        for index, linear in enumerate(model.head):
            logits = op(OPERATORS[config.activation], logits) if index else logits
            logits = _linear(graph, logits, linear)
    graph.output("logits", np.float32, logits)


def _linear(graph: GraphBuilder, rows: str, linear: nn.Module) -> str:
    weight, bias = (floats(linear.get_parameter(name)) for name in ("weight", "bias"))
    return graph.op("Gemm", rows, weight, bias, transB=1)


def _l2_normalize(graph: GraphBuilder, rows: str) -> str:
    lengths = graph.op("Max", graph.op("ReduceL2", rows, ints(1)), np.array(1e-12, np.float32))
    return graph.op("Div", rows, lengths)
