"""The graph that outputs attention weights for display, so that serving pays nothing for them.

It reads one text, has no KV cache and no fused operator, and shares the other graphs' weights.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from attendant.export.lowering.common import (
    bias_by_offset,
    gather_bias,
    head_layout,
    rotary_constants,
    trace_encoder,
    window_bias,
    write_rotation,
)
from attendant.export.lowering.graph import ints
from attendant.export.lowering.tracing import Tracer, name_of
from attendant.models.transformer.attention import Attention, soft_cap
from attendant.models.transformer.config import AttentionSpec, TransformerConfig, per_layer
from attendant.models.transformer.model import Transformer
from attendant.runtime.bundle.files import AttentionShape, Side


def shows_attention(config: TransformerConfig) -> bool:
    """Whether the model reads text, whose tokens the weights are shown between."""
    return not (config.input_features or config.generator_outputs)


def attention_shape(config: TransformerConfig) -> AttentionShape | None:
    if not shows_attention(config):
        return None
    layers: dict[Side, int] = {"encoder": len(config.encoder), "decoder": len(config.decoder)}
    layers["cross"] = len(config.decoder) if config.encoder else 0
    layers = {side: count for side, count in layers.items() if count}
    return AttentionShape(layers=layers, heads=head_layout(config).heads)


def write_attention_weights(tracer: Tracer, model: Transformer) -> None:
    graph, config = tracer.graph, model.config
    graph.input("heads", np.int32, ["heads"])
    key_values: Sequence[Tensor] = ()
    if config.encoder:
        memory = trace_encoder(
            tracer, model, _EagerAttention(tracer, model, "encoder", "positions")
        )
        key_values = model.cross_key_values(memory) if config.decoder else ()
    if config.decoder:
        tokens, positions = (
            graph.input(name, np.int32, ["targets"]) for name in ("targets", "target_positions")
        )
        attention = _EagerAttention(tracer, model, "decoder", positions, key_values)
        model.decode(tracer.tensor(tokens), tracer.tensor(positions), attention)


class _EagerAttention(Attention):
    """Unfused attention. It outputs the weights of the chosen heads as [heads, queries, keys]."""

    def __init__(
        self,
        tracer: Tracer,
        model: Transformer,
        stack: str,
        positions: str,
        source_key_values: Sequence[Tensor] = (),
    ) -> None:
        self._tracer, self._model, self._stack = tracer, model, stack
        self._positions, self._source_key_values = positions, source_key_values
        self._specs: Sequence[AttentionSpec] = getattr(model.config, stack)
        self._as_row = tracer.graph.op("Unsqueeze", positions, ints(0))
        self._biases = per_layer(self._specs, self._bias)
        self._rotary = per_layer(self._specs, self._rotary_table)

    def self_attention(self, layer: int, query_key_value: Tensor) -> Tensor:
        spec, x = self._specs[layer], name_of(query_key_value)
        if table := self._rotary[layer]:
            x = write_rotation(self._tracer.graph, spec, table, x, self._positions)
        query, *key_value = self._by_head(spec, self._tracer.tensor(x), spec.query_key_value_widths)
        parts = query, *self._repeat_kv(spec, key_value)
        return self._attend(f"{self._stack}_{layer}", spec, parts, self._biases[layer])

    def cross_attention(self, layer: int, query: Tensor) -> Tensor:
        spec = self._specs[layer].cross
        queries = self._by_head(spec, query, [spec.query_width])
        key_value = self._by_head(spec, self._source_key_values[layer], [spec.kv_width] * 2)
        if spec.kv_heads < spec.heads:
            key_value = self._repeat_kv(spec, key_value)
        return self._attend(f"cross_{layer}", spec, queries + key_value, None)

    def _rotary_table(self, spec: AttentionSpec) -> list[str]:
        return rotary_constants(self._tracer.graph, spec, self._model.config.max_positions)

    def _bias(self, spec: AttentionSpec) -> str | None:
        graph, op, positions = self._tracer.graph, self._tracer.graph.op, self._positions
        bias = None
        if (by_offset := bias_by_offset(self._model, self._stack, spec)) is not None:
            bias = op("Squeeze", gather_bias(graph, by_offset, self._as_row, positions), ints(0))
        if spec.window:
            bias = window_bias(graph, spec, positions, bias)
        if not spec.causal:
            return bias
        is_ahead = op("Greater", positions, op("Unsqueeze", positions, ints(1)))
        return op("Where", is_ahead, np.array(-np.inf, np.float32), bias or np.array(0, np.float32))

    def _attend(
        self, name: str, spec: AttentionSpec, parts: Sequence[str], bias: str | None
    ) -> Tensor:
        graph, op, (query, key, value) = self._tracer.graph, self._tracer.graph.op, parts
        scores = op("MatMul", query, op("Transpose", key, perm=[0, 2, 1]))
        scores = name_of(soft_cap(self._tracer.tensor(scores) * spec.scale, spec.softcap))
        weights = op("Softmax", op("Add", scores, bias) if bias else scores)
        output = op("Transpose", op("MatMul", weights, value), perm=[1, 0, 2])
        graph.output(name, np.float32, op("Gather", weights, "heads"))
        return self._tracer.tensor(op("Flatten", output))

    def _by_head(self, spec: AttentionSpec, x: Tensor, widths: Sequence[int]) -> list[str]:
        """Split x into parts of these widths, each as [heads, tokens, head_size]."""
        graph, size = self._tracer.graph, spec.head_size
        heads = graph.op(
            "Transpose", graph.op("Reshape", name_of(x), ints(0, -1, size)), perm=[1, 0, 2]
        )
        return graph.multi_op("Split", len(widths), heads, ints(*widths) // size)

    def _repeat_kv(self, spec: AttentionSpec, key_value: Sequence[str]) -> list[str]:
        groups = np.arange(spec.heads) // (spec.heads // spec.kv_heads)
        return [self._tracer.graph.op("Gather", part, groups) for part in key_value]
