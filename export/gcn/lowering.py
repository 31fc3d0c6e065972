"""Write a GCN as ONNX.

A layer is three graphs. `send` makes each node's message, `sum` or `max` gathers the messages for
nodes of one degree, and `receive` makes the new states. Nothing is scattered: ONNX Runtime's
`ScatterND` loses additions when threads meet at one index, and `ScatterElements` is slow.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from attendant.export.lowering.graph import GraphBuilder, WeightFile, ints
from attendant.export.lowering.tracing import floats
from attendant.models.gcn.model import GCN, GCNLayer
from attendant.runtime.bundle.files import WEIGHTS
from attendant.runtime.gcn.bundle import HEAD, MAX, RECEIVE, SEND, SUM
from attendant.runtime.gcn.config import GcnConfig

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
        for index, layer in enumerate(model.layers):
            assert isinstance(layer, GCNLayer)
            with saved(SEND.format(index)) as send, saved(RECEIVE.format(index)) as receive:
                _write_layer(send, receive, layer, model.config, index)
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


def _write_layer(
    send: GraphBuilder, receive: GraphBuilder, layer: GCNLayer, config: GcnConfig, index: int
) -> None:
    """Write a layer's `send` and `receive` graphs. W goes first if that narrows the messages."""
    weight, bias = floats(layer.weight), floats(layer.bias)
    inputs, outputs = weight.shape
    early = config.aggregation != "max" and outputs <= inputs
    states = send.input("states", np.float32, ["rows", inputs])
    send.output(
        "messages",
        np.float32,
        send.op("MatMul", states, weight) if early else send.op("Identity", states),
    )
    result = receive.input("received", np.float32, ["rows", outputs if early else inputs])
    result = receive.op("Add", result, bias) if early else receive.op("Gemm", result, weight, bias)
    if layer.self_weight is not None:
        send.output("own", np.float32, send.op("MatMul", states, floats(layer.self_weight)))
        result = receive.op("Add", result, receive.input("own", np.float32, ["rows", outputs]))
    if config.unit_length:
        result = _l2_normalize(receive, result)
    if config.activates(index):
        result = receive.op(OPERATORS[config.activation], result)
    receive.output("states", np.float32, result)


def _write_head(graph: GraphBuilder, model: GCN) -> None:
    config, op = model.config, graph.op
    width = config.widths[-1]
    if config.task == "link":
        sources, targets = (
            graph.input(name, np.float32, [name, width]) for name in ("sources", "targets")
        )
        if config.directed:
            sources = op("Slice", sources, ints(0), ints(width // 2), ints(1))
            targets = op("Slice", targets, ints(width // 2), ints(width), ints(1))
        cosines = op(
            "ReduceSum",
            op("Mul", _l2_normalize(graph, sources), _l2_normalize(graph, targets)),
            ints(1),
        )
        logits = op("Add", op("Mul", cosines, floats(model.link_scale)), floats(model.link_bias))
    else:
        logits = op("Identity", graph.input("states", np.float32, ["rows", width]))
        if config.task == "graph":
            logits = op(
                "Concat", logits, op("Log", graph.input("sizes", np.float32, ["rows", 1])), axis=1
            )
        for index, linear in enumerate(model.head):
            logits = op(OPERATORS[config.activation], logits) if index else logits
            weight, bias = (floats(linear.get_parameter(name)) for name in ("weight", "bias"))
            logits = op("Gemm", logits, weight, bias, transB=1)
    graph.output("logits", np.float32, logits)


def _l2_normalize(graph: GraphBuilder, rows: str) -> str:
    lengths = graph.op("Max", graph.op("ReduceL2", rows, ints(1)), np.array(1e-12, np.float32))
    return graph.op("Div", rows, lengths)
