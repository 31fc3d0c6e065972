"""Decides which graphs a Transformer's bundle has, and writes them with their weights."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

from attendant.export.lowering.attention_weights import shows_attention, write_attention_weights
from attendant.export.lowering.common import head_layout, write_cache_copy
from attendant.export.lowering.graph import GraphBuilder, WeightFile
from attendant.export.lowering.matrices import Matrices, Quantization
from attendant.export.lowering.native import (
    NativeTracer,
    write_native_decoder,
    write_native_encoder,
)
from attendant.export.lowering.paged import (
    PagedTracer,
    activation_type,
    write_block_copy,
    write_paged_decoder,
)
from attendant.export.lowering.portable import (
    gets_packed_encoder,
    write_decoder,
    write_encoder,
    write_packed_encoder,
)
from attendant.export.lowering.sampler import write_sampler
from attendant.export.lowering.tracing import Tracer, name_of
from attendant.models.transformer.model import Transformer
from attendant.runtime.backends.kv_tensors import NATIVE_CACHE, cache_type
from attendant.runtime.backends.prepacking import PLACES, MatrixPlace
from attendant.runtime.backends.variants import gets_native
from attendant.runtime.bundle.encoder import HEAD, PACKED_ENCODER
from attendant.runtime.bundle.files import (
    ATTENTION,
    BLOCK_COPY,
    CACHE_COPY,
    CACHE_TRANSFER,
    DECODER,
    ENCODER,
    MATRICES,
    NATIVE,
    PAGED_DECODER,
    SAMPLER,
    WEIGHTS,
    Device,
    Precision,
)

Writers = dict[str, Callable[[GraphBuilder], None]]
"""By file name, the function that builds that graph."""


def write_graphs(
    model: Transformer, quantization: Quantization, folder: Path, device: Device = "cpu"
) -> None:
    """Write the portable graphs and, if quantized where our kernels run, their native variants."""
    with weight_file(folder) as weights:
        matrices, many_rows = Matrices(weights, quantization), not model.config.decoder
        writers = _portable_writers(
            model, quantization.precision, lambda graph: Tracer(graph, matrices, device, many_rows)
        )
        if quantization.half:
            writers = _paged_writers(model, matrices)
        if not shows_attention(model.config):
            del writers[ATTENTION]
        if gets_packed_encoder(model.config, device):
            writers[PACKED_ENCODER] = lambda graph: write_packed_encoder(
                Tracer(graph, matrices, device, many_rows), model
            )
        if model.config.head:
            exact = Matrices(weights, Quantization("fp32"))
            writers[HEAD] = lambda graph: _write_head(Tracer(graph, exact), model)
        places: list[MatrixPlace] = []
        if gets_native(quantization.precision) and not quantization.half:
            writers |= _native_writers(model, lambda graph: NativeTracer(graph, matrices, places))
        write_all(writers, folder, weights)
    if places:
        (folder / MATRICES).write_bytes(PLACES.dump_json(places))


@contextmanager
def weight_file(folder: Path) -> Iterator[WeightFile]:
    with (folder / WEIGHTS).open("wb") as stream:
        yield WeightFile(stream)


def write_all(writers: Writers, folder: Path, weights: WeightFile | None = None) -> None:
    """Write each graph to its file, and the weights of all of them to one."""
    with nullcontext(weights) if weights else weight_file(folder) as weights:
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
        CACHE_COPY: partial(copy, transfer=False),
        CACHE_TRANSFER: partial(copy, transfer=True),
    }
    if config.decoder:
        names = [DECODER, ATTENTION, CACHE_COPY, ENCODER if config.encoder else CACHE_TRANSFER]
    else:
        names = [ENCODER, ATTENTION]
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


def _paged_writers(model: Transformer, matrices: Matrices) -> Writers:
    def decoder(device: Device, graph: GraphBuilder) -> None:
        write_paged_decoder(PagedTracer(graph, matrices, device), model)

    writers: Writers = {
        SAMPLER: partial(write_sampler, vocabulary=model.config.output_vocabulary),
        ATTENTION: lambda graph: write_attention_weights(
            PagedTracer(graph, matrices, "cpu"), model
        ),
    }
    for device in get_args(Device):
        dtype = activation_type(matrices, device)
        writers[PAGED_DECODER[device]] = partial(decoder, device)
        writers[BLOCK_COPY[device]] = partial(write_block_copy, model=model, dtype=dtype)
    return writers


def _write_head(tracer: Tracer, model: Transformer) -> None:
    states = tracer.graph.input("states", np.float32, ["rows", model.config.head[0].inputs])
    tracer.graph.output("scores", np.float32, name_of(model.head(tracer.tensor(states))))
