"""A graph of its own for attention weights, so that the graphs that serve pay nothing for them.

It reads one text, with no cache and no fused operator, and shares their weights.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from attendant.export.lowering.attention import relative_bias
from attendant.export.lowering.encoder import trace_encoder
from attendant.export.lowering.graph import ints
from attendant.export.lowering.tracing import Tracer, floats, name_of
from attendant.models.transformer.config import Rotary, TransformerConfig
from attendant.models.transformer.model import Transformer
from attendant.models.transformer.rotary import rotary_tables
from attendant.runtime.bundle.files import AttentionShape, Side


class OpenAttention:
    """Outputs each layer's weights for the `heads` that are asked for, [heads, queries, keys]."""

    def __init__(
        self,
        tracer: Tracer,
        model: Transformer,
        side: str,
        positions: str,
        remembered: Sequence[Tensor] = (),
    ) -> None:
        graph, op = tracer.graph, tracer.graph.op
        self._tracer, self._config, self._side = tracer, model.config, side
        self._positions, self._remembered = positions, remembered
        queries = op("Unsqueeze", positions, ints(0))
        self._bias = relative_bias(graph, model.config, getattr(model, side), queries, positions)
        if self._bias:
            self._bias = op("Squeeze", self._bias, ints(0))
        if side == "decoder":
            is_ahead = op("Greater", positions, op("Unsqueeze", positions, ints(1)))
            shown = self._bias or np.array(0, np.float32)
            self._bias = op("Where", is_ahead, np.array(-np.inf, np.float32), shown)

    def over_self(self, layer: int, query_key_value: Tensor) -> Tensor:
        config, op = self._config, self._tracer.graph.op
        query, key, value = self._by_head(query_key_value, config.query_key_value_widths)
        if isinstance(config.positions, Rotary):
            query, key = (self._rotated(part, config.positions) for part in (query, key))
        groups = np.arange(config.heads) // (config.heads // config.key_heads)
        key, value = (op("Gather", part, groups) for part in (key, value))
        return self._attend(f"{self._side}_{layer}", query, key, value, self._bias)

    def over_source(self, layer: int, query: Tensor) -> Tensor:
        width = self._config.attention_width
        (queries,) = self._by_head(query, [width])
        key, value = self._by_head(self._remembered[layer], [width, width])
        return self._attend(f"cross_{layer}", queries, key, value, None)

    def _attend(self, name: str, query: str, key: str, value: str, bias: str | None) -> Tensor:
        graph, op = self._tracer.graph, self._tracer.graph.op
        scores = op("MatMul", query, op("Transpose", key, perm=[0, 2, 1]))
        scores = op("Mul", scores, np.array(self._config.attention_scale, np.float32))
        weights = op("Softmax", op("Add", scores, bias) if bias else scores)
        mixed = op("Transpose", op("MatMul", weights, value), perm=[1, 0, 2])
        graph.output(name, np.float32, op("Gather", weights, "heads"))
        return self._tracer.tensor(op("Flatten", mixed))

    def _by_head(self, x: Tensor, widths: Sequence[int]) -> list[str]:
        """Its parts, each as [heads, tokens, head_size]."""
        graph, size = self._tracer.graph, self._config.head_size
        heads = graph.op(
            "Transpose", graph.op("Reshape", name_of(x), ints(0, -1, size)), perm=[1, 0, 2]
        )
        return graph.multi_op("Split", len(widths), heads, ints(*widths) // size)

    def _rotated(self, x: str, rotary: Rotary) -> str:
        graph, config = self._tracer.graph, self._config
        tables = rotary_tables(rotary, config.head_size, torch.arange(config.max_positions))
        cos, sin = (graph.op("Gather", floats(table), self._positions) for table in tables)
        first, second = graph.multi_op("Split", 2, x, axis=-1, num_outputs=2)
        turned = (
            graph.op(kind, graph.op("Mul", own, cos), graph.op("Mul", other, sin))
            for kind, own, other in (("Sub", first, second), ("Add", second, first))
        )
        return graph.op("Concat", *turned, axis=-1)


def extent_of(config: TransformerConfig) -> AttentionShape:
    layers: dict[Side, int] = {"encoder": config.encoder_layers, "decoder": config.decoder_layers}
    layers["cross"] = config.decoder_layers if config.encoder_layers else 0
    return AttentionShape(
        layers={side: count for side, count in layers.items() if count}, heads=config.heads
    )


def write_attention(tracer: Tracer, model: Transformer) -> None:
    graph, config = tracer.graph, model.config
    graph.input("heads", np.int32, ["heads"])
    remembered: Sequence[Tensor] = ()
    if config.encoder_layers:
        memory = trace_encoder(tracer, model, OpenAttention(tracer, model, "encoder", "positions"))
        remembered = model.remember(memory) if config.decoder_layers else ()
    if config.decoder_layers:
        tokens, positions = (
            graph.input(name, np.int32, ["targets"]) for name in ("targets", "target_positions")
        )
        attention = OpenAttention(tracer, model, "decoder", positions, remembered)
        model.decode(tracer.tensor(tokens), tracer.tensor(positions), attention)
