"""Decides which graphs a Transformer's bundle has, and writes them with their weights."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from attendant.export.lowering.attention_weights import write_attention_weights
from attendant.export.lowering.common import head_layout, write_cache_copy
from attendant.export.lowering.graph import GraphBuilder, WeightFile
from attendant.export.lowering.linear import HadamardRotation
from attendant.export.lowering.native import (
    NativeTracer,
    write_native_decoder,
    write_native_encoder,
)
from attendant.export.lowering.portable import write_decoder, write_encoder
from attendant.export.lowering.tracing import Tracer, name_of
from attendant.models.transformer.model import Transformer
from attendant.runtime.backends.kv_tensors import NATIVE_CACHE, cache_type
from attendant.runtime.backends.variants import gets_native
from attendant.runtime.bundle.encoder import HEAD
from attendant.runtime.bundle.files import (
    ATTENTION,
    CACHE_COPY,
    CACHE_TRANSFER,
    DECODER,
    ENCODER,
    NATIVE,
    PREPACKED,
    WEIGHTS,
    Device,
    Precision,
)

Writers = dict[str, Callable[[GraphBuilder], None]]
"""By file name, the function that builds that graph."""


def write_graphs(
    model: Transformer,
    precision: Precision,
    folder: Path,
    rotations: Mapping[Tensor, HadamardRotation] | None = None,
    device: Device = "cpu",
    refined: Collection[Tensor] = (),
) -> None:
    """Write the portable graphs and, in int8 where our kernels run, their native variants.

    `rotations` and `refined` name linear layers by their weights; see `quantization.py`.
    """
    many_rows = not model.config.decoder
    writers = _portable_writers(
        model,
        precision,
        lambda graph: Tracer(graph, precision, rotations, device, many_rows, refined),
    )
    if not gets_native(precision):
        write_all(writers, folder)
        return
    with (folder / PREPACKED).open("wb") as stream:
        writers |= _native_writers(
            model, lambda graph: NativeTracer(graph, stream, rotations, refined)
        )
        write_all(writers, folder)


def write_all(writers: Writers, folder: Path) -> None:
    """Write each graph to its file, and the weights of all of them to one."""
    with (folder / WEIGHTS).open("wb") as stream:
        weights = WeightFile(stream)
        for name, write in writers.items():
            graph = GraphBuilder(weights)
            write(graph)
            graph.save(folder / name)


def _portable_writers(
    model: Transformer, precision: Precision, tracer: Callable[[GraphBuilder], Tracer]
) -> Writers:
    config, size = model.config, head_layout(model.config).head_size
    copy = partial(write_cache_copy, slot_size=size, dtype=cache_type(precision))
    writers: Writers = {
        DECODER: lambda graph: write_decoder(tracer(graph), model),
        ATTENTION: lambda graph: write_attention_weights(tracer(graph), model),
        ENCODER: lambda graph: write_encoder(tracer(graph), model),
        HEAD: partial(_write_head, model),
        CACHE_COPY: partial(copy, transfer=False),
        CACHE_TRANSFER: partial(copy, transfer=True),
    }
    if config.decoder:
        names = [DECODER, ATTENTION, CACHE_COPY, ENCODER if config.encoder else CACHE_TRANSFER]
    else:
        names = [ENCODER, *[HEAD] * bool(config.head), *[ATTENTION] * (not config.input_features)]
    return {name: writers[name] for name in names}


def _native_writers(model: Transformer, tracer: Callable[[GraphBuilder], NativeTracer]) -> Writers:
    size = head_layout(model.config).kv_width
    copy = partial(write_cache_copy, slot_size=size, dtype=NATIVE_CACHE)
    writers: Writers = {}
    if model.config.encoder:
        writers[NATIVE[ENCODER]] = lambda graph: write_native_encoder(tracer(graph), model)
    else:
        writers[NATIVE[CACHE_TRANSFER]] = partial(copy, transfer=True)
    if model.config.decoder:
        writers[NATIVE[CACHE_COPY]] = partial(copy, transfer=False)
        writers[NATIVE[DECODER]] = lambda graph: write_native_decoder(tracer(graph), model)
    return writers


def _write_head(model: Transformer, graph: GraphBuilder) -> None:
    states = graph.input("states", np.float32, ["rows", model.config.head[0].inputs])
    graph.output("scores", np.float32, name_of(model.head(Tracer(graph, "fp32").tensor(states))))
