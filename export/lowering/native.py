"""The int8 graphs again, with the operators of `export/kernels` in place of the portable ones.

All tokens lie end to end, and each names its row of the cache. So nothing is padded, one run takes
prompts and single tokens together, and the beams of a sentence read one copy of its source.
"""

from collections.abc import Collection, Mapping
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from attendant.export.lowering.attention import bias_by_offset
from attendant.export.lowering.decoder import trace_generator
from attendant.export.lowering.encoder import finish_encoder, trace_encoder
from attendant.export.lowering.graph import Graph, Operand
from attendant.export.lowering.products import Floats, Mixing, quantised
from attendant.export.lowering.tracing import Symbol, Tracer, floats, name_of
from attendant.models.transformer.config import Rotary, TransformerConfig
from attendant.models.transformer.model import Stack, Transformer
from attendant.models.transformer.rotary import rotary_tables
from attendant.runtime.backends.kernels import DOMAIN, LANES, PANEL, QUAD, QUAD_BYTES
from attendant.runtime.backends.kv_tensors import NATIVE_CACHE


class NativeProducts:
    """Appends each matrix to a file, as the kernel reads it. The whole file is one input."""

    def __init__(self, graph: Graph, file: BinaryIO) -> None:
        self._graph, self._file = graph, file
        self._panels = graph.input("panels", np.int8, ["quads", QUAD_BYTES])

    def linear(self, x: str, weight: Floats, bias: Floats | None, *, signed: bool) -> str:
        rounded, steps = quantised(weight)
        padded = np.pad(rounded, [(0, -len(rounded) % PANEL), (0, -rounded.shape[1] % LANES)])
        first = _whole(self._file.tell() // QUAD_BYTES)
        self._file.write(
            padded.reshape(len(padded) // PANEL, PANEL, -1, QUAD).swapaxes(1, 2).tobytes()
        )
        weights = self._panels, first, padded.sum(1, np.int32), steps
        return self._graph.op("Linear", x, *weights, _whole(128 * signed), bias, domain=DOMAIN)


class NativeTracer(Tracer):
    def __init__(
        self,
        graph: Graph,
        panels: BinaryIO,
        mixings: Mapping[Tensor, Mixing] | None = None,
        refined: Collection[Tensor] = (),
    ) -> None:
        super().__init__(graph, "int8", mixings, refined=refined)
        self._products = NativeProducts(graph, panels)
        self.cache_type = NATIVE_CACHE

    def rms_norm(self, x: Symbol, _shape: object, weight: Tensor, eps: float) -> Symbol:
        return self.emit("Norm", x.name, floats(weight), _real(eps), _whole(False), domain=DOMAIN)

    def layer_norm(
        self, x: Symbol, _shape: object, weight: Tensor, bias: Tensor | None, eps: float
    ) -> Symbol:
        settings = _real(eps), _whole(True), None if bias is None else floats(bias)
        return self.emit("Norm", x.name, floats(weight), *settings, domain=DOMAIN)


class _Unpadded:
    """The graph's input `positions` has each token's position."""

    def __init__(self, tracer: Tracer, config: TransformerConfig, stack: Stack) -> None:
        self._tracer, self._config = tracer, config
        self._bias: tuple[Operand, ...] = ()
        self._rotary = None
        if (by_offset := bias_by_offset(config, stack)) is not None:
            self._bias = "positions", tracer.graph.constant(by_offset.T)
        if isinstance(config.positions, Rotary):
            positions = torch.arange(config.max_positions)
            tables = rotary_tables(config.positions, config.head_size, positions)
            self._rotary = tracer.graph.constant(floats(torch.stack(tables, dim=1)))

    def _keys(self, places: str, visible: str, heads: int) -> tuple[Operand, ...]:
        """For each token: where its keys are, and how many it sees. Then their `heads`."""
        inputs = (_by_token(self._tracer.graph, name) for name in (places, visible))
        return (
            *inputs,
            _whole(heads),
            _whole(self._config.head_size),
            _real(self._config.attention_scale),
        )

    def _attend_self(self, kind: str, query_key_value: Tensor, *keys: Operand) -> Tensor:
        op, x = self._tracer.graph.op, name_of(query_key_value)
        if self._rotary:
            turned = _whole(self._config.heads + self._config.key_heads)
            x = op("Rotate", x, "positions", self._rotary, turned, domain=DOMAIN)
        return self._tracer.tensor(op(kind, x, *keys, *self._bias, domain=DOMAIN))


class WithinTexts(_Unpadded):
    def __init__(self, tracer: Tracer, model: Transformer) -> None:
        super().__init__(tracer, model.config, model.encoder)
        self._own = self._keys("text_starts", "text_lengths", model.config.key_heads)

    def over_self(self, layer: int, query_key_value: Tensor) -> Tensor:
        return self._attend_self("PackedAttention", query_key_value, *self._own)

    def over_source(self, layer: int, query: Tensor) -> Tensor:
        raise TypeError("an encoder has no cross-attention")


class OverRows(_Unpadded):
    """Each side of the cache is one input. The target's is written in place."""

    def __init__(self, tracer: Tracer, model: Transformer) -> None:
        super().__init__(tracer, model.config, model.decoder)
        self._target = self._side("target", model.config.key_heads)
        if model.config.encoder_layers:
            self._source = self._side("source", model.config.heads)
            self._kept = tracer.graph.input("kept_weights", np.int32, [])

    def over_self(self, layer: int, query_key_value: Tensor) -> Tensor:
        return self._attend_self("CachedAttention", query_key_value, *self._target, _whole(layer))

    def over_source(self, layer: int, query: Tensor) -> Tensor:
        graph, operands = self._tracer.graph, (*self._source, _whole(layer), self._kept)
        mixed, weights = graph.multi_op(
            "SourceAttention", 2, name_of(query), *operands, domain=DOMAIN
        )
        graph.output(f"attention_{layer}", np.float32, weights)
        return self._tracer.tensor(mixed)

    def _side(self, side: str, heads: int) -> tuple[Operand, ...]:
        shape: list[int | str] = ["parts", "rows", 1, f"{side}s", heads * self._config.head_size]
        cache = self._tracer.graph.input(side, NATIVE_CACHE, shape)
        return *self._keys(f"{side}_rows", f"{side}_lengths", heads), cache


def write_native_encoder(tracer: NativeTracer, model: Transformer) -> None:
    memory = trace_encoder(tracer, model, WithinTexts(tracer, model))
    finish_encoder(tracer, model, memory, model.config.attention_width)


def write_native_decoder(tracer: NativeTracer, model: Transformer) -> None:
    graph = tracer.graph
    tokens, positions = (tracer.tensor(_by_token(graph, name)) for name in ("tokens", "positions"))
    hidden = model.decode(tokens, positions, OverRows(tracer, model))
    scored, logits, generator, bias = trace_generator(tracer, model, hidden)
    wanted = graph.input("candidate_counts", np.int32, ["scored"])
    best = graph.multi_op("Select", 2, logits, scored, generator, wanted, bias, domain=DOMAIN)
    graph.output("candidates", np.int32, best[0])
    graph.output("log_probs", np.float32, best[1])
    graph.output("logits", np.float32, logits)


def _by_token(graph: Graph, name: str) -> str:
    return graph.input(name, np.int32, ["tokens"])


def _whole(value: int) -> Operand:
    return np.array(value, np.int32)


def _real(value: float) -> Operand:
    return np.array(value, np.float32)
