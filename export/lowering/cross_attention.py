"""Cross-attention weights from plain operators, since CUDA's fused attention cannot output them."""

from collections.abc import Sequence

import numpy as np

from attendant.core.errors import ExportError
from attendant.export.lowering.graph import ints
from attendant.export.lowering.tracing import Tracer, name_of
from attendant.models.transformer.attention import soft_cap
from attendant.models.transformer.config import TransformerConfig


def write_cross_attention_weights(
    tracer: Tracer, config: TransformerConfig, queries: Sequence[str]
) -> None:
    """Output `attention` from the source cache and each layer's query of [rows, queries, width].

    It covers the first `kept_weights` source tokens, and reshapes to [rows, layers, heads, queries,
    kept_weights]. A step that wants no weights keeps 0, so nearly all tensors here are empty. All
    layers go through each node together, which leaves such a step few nodes to pass.
    """
    spec, *others = {each.cross for each in config.decoder}
    if others:
        raise ExportError("the model's layers differ in their cross-attention; serve it on a CPU")
    graph, op = tracer.graph, tracer.graph.op
    kept = graph.input("kept_weights", np.int64, [1])
    layers = range(len(queries))

    keys = [op("Slice", f"source_keys_{layer}", ints(0), kept, ints(2)) for layer in layers]
    key = op("Transpose", graph.cast(op("Concat", *keys, axis=1), np.float32), perm=[0, 1, 3, 2])
    by_head = op("Reshape", op("Concat", *queries, axis=2), ints(0, 0, -1, spec.head_size))
    by_kv_head = ints(0, len(layers) * spec.kv_heads, -1, spec.head_size)
    query = op("Reshape", op("Transpose", by_head, perm=[0, 2, 1, 3]), by_kv_head)
    scores = soft_cap(tracer.tensor(op("MatMul", query, key)) * spec.scale, spec.softcap)

    positions = op("Slice", np.arange(config.source_positions, dtype=np.int32), ints(0), kept)
    is_source = op("Less", positions, op("Reshape", "source_lengths", ints(-1, 1, 1, 1)))
    masked = op("Where", is_source, name_of(scores), np.array(-np.inf, np.float32))
    graph.output("attention", np.float32, op("Softmax", masked))
