"""Write all graphs of a bundle."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from torch import Tensor

from attendant.export.lowering.cache_copy import write_cache_copy, write_cache_transfer
from attendant.export.lowering.decoder import write_decoder
from attendant.export.lowering.encoder import write_encoder
from attendant.export.lowering.graph import Graph, WeightFile
from attendant.export.lowering.native import (
    NativeTracer,
    write_native_decoder,
    write_native_encoder,
)
from attendant.export.lowering.open_attention import write_attention
from attendant.export.lowering.products import Mixing
from attendant.export.lowering.tracing import Tracer
from attendant.models.transformer.model import Transformer
from attendant.runtime.backends.kv_tensors import NATIVE_CACHE, cache_type
from attendant.runtime.backends.variants import gets_native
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


def write_graphs(
    model: Transformer,
    precision: Precision,
    folder: Path,
    mixings: Mapping[Tensor, Mixing] | None = None,
    device: Device = "cpu",
    refined: Collection[Tensor] = (),
) -> None:
    head_size, dtype = model.config.head_size, cache_type(precision)

    def tracer(graph: Graph) -> Tracer:
        return Tracer(graph, precision, mixings, device, refined=refined)

    writers: dict[str, Callable[[Graph], None]] = {
        DECODER: lambda graph: write_decoder(tracer(graph), model),
        ATTENTION: lambda graph: write_attention(tracer(graph), model),
        CACHE_COPY: lambda graph: write_cache_copy(graph, head_size, dtype),
    }
    if model.config.encoder_layers:
        writers[ENCODER] = lambda graph: write_encoder(tracer(graph), model)
    else:
        writers[CACHE_TRANSFER] = lambda graph: write_cache_transfer(graph, head_size, dtype)
    with native_writers(model, precision, folder, mixings, refined) as twins:
        write_all(writers | twins, folder)


@contextmanager
def native_writers(
    model: Transformer,
    precision: Precision,
    folder: Path,
    mixings: Mapping[Tensor, Mixing] | None,
    refined: Collection[Tensor] = (),
) -> Iterator[dict[str, Callable[[Graph], None]]]:
    """For the native graphs, if the bundle gets them. Their panels' file is open in the block."""
    if not gets_native(precision):
        yield {}
        return
    with (folder / PREPACKED).open("wb") as stream:
        tracer = partial(NativeTracer, panels=stream, mixings=mixings, refined=refined)
        writers: dict[str, Callable[[Graph], None]] = {}
        config = model.config
        slots = config.key_heads * config.head_size, NATIVE_CACHE
        if config.encoder_layers:
            writers[NATIVE[ENCODER]] = lambda graph: write_native_encoder(tracer(graph), model)
        else:
            writers[NATIVE[CACHE_TRANSFER]] = lambda graph: write_cache_transfer(graph, *slots)
        if config.decoder_layers:
            writers[NATIVE[CACHE_COPY]] = lambda graph: write_cache_copy(graph, *slots)
            writers[NATIVE[DECODER]] = lambda graph: write_native_decoder(tracer(graph), model)
        yield writers


def write_all(writers: Mapping[str, Callable[[Graph], None]], folder: Path) -> None:
    """Each graph to the file of its name, and their weights to one."""
    with (folder / WEIGHTS).open("wb") as stream:
        weights = WeightFile(stream)
        for name, write in writers.items():
            graph = Graph(weights)
            write(graph)
            graph.save(folder / name)
