"""Write all graphs of a bundle."""

from pathlib import Path

from attendant.export.bundle import CACHE_COPY, DECODER, ENCODER, WEIGHTS, Precision
from attendant.export.lowering.cache_copy import write_cache_copy
from attendant.export.lowering.decoder import write_decoder
from attendant.export.lowering.encoder import write_encoder
from attendant.export.lowering.graph import Graph, WeightFile
from attendant.export.lowering.tracing import Tracer
from attendant.models.transformer.model import Transformer


def write_graphs(model: Transformer, precision: Precision, folder: Path) -> None:
    with (folder / WEIGHTS).open("wb") as stream:
        weights = WeightFile(stream)
        for name, write in ((ENCODER, write_encoder), (DECODER, write_decoder)):
            graph = Graph(weights)
            write(Tracer(graph, precision), model)
            graph.save(folder / name)
        graph = Graph(weights)
        write_cache_copy(graph, model.config.head_size)
        graph.save(folder / CACHE_COPY)
