"""Train a graph convolutional network."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, get_args

from attendant.core.errors import InvalidRequestError
from attendant.graphs.options import ReadOptions
from attendant.models.training.gcn.options import FitOptions
from attendant.runtime.gcn.config import GraphTask
from attendant.service.cli.common import progress_bar
from attendant.service.cli.graph_options import add_graph_arguments, options_of, paths_of, report

if TYPE_CHECKING:
    from attendant.graphs.features.pipeline import TextModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_graph_arguments(
        parser, "a graph's file, a table of nodes, or a Planetoid, LINQS or TU folder"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the checkpoint")
    parser.add_argument(
        "--task",
        choices=get_args(GraphTask),
        help="default: graph with a graph column, or else node",
    )


def run(args: argparse.Namespace) -> None:
    from attendant.export.gcn.process import is_graph_source
    from attendant.graphs.readers.local import read_files, read_paths
    from attendant.models.gcn.checkpoint import save_graph_checkpoint
    from attendant.models.training.gcn.fit import fit

    out, options = args.out.expanduser(), options_of(args, FitOptions)
    if out.exists() and not is_graph_source(str(out)) and (out.is_file() or any(out.iterdir())):
        raise InvalidRequestError(
            f"{out} holds something that is no graph checkpoint; give a new or an empty folder"
        )
    (nodes, edges), reading = paths_of(args), options_of(args, ReadOptions)
    loaded = (
        read_files({"nodes": nodes, "edges": edges}, reading)
        if nodes
        else read_paths(edges, reading)
    )
    graph = loaded.graph
    task: GraphTask = args.task or ("graph" if graph.graph_column else "node")
    defaults: dict[str, object] = {"label": options.label or loaded.label}
    if task in ("node", "graph"):
        defaults["split_column"] = options.split_column or loaded.split_column
    elif loaded.split_column and options.features is None:
        defaults["features"] = [
            name for name in graph.nodes.names if name not in (loaded.label, loaded.split_column)
        ]
    out.mkdir(parents=True, exist_ok=True)
    options = options.model_copy(update=defaults)
    with TemporaryDirectory() as scratch:
        embedder = _embedder(options.text_model, Path(scratch)) if options.text_model else None
        with progress_bar(
            f"Fitting {len(graph.nodes):,} nodes and {graph.edge_count:,} edges"
        ) as show:
            checkpoint = fit(graph, task, options, loaded.warnings, show, embedder)
        save_graph_checkpoint(checkpoint, out)
    report(checkpoint.card.validation, checkpoint.columns, loaded.warnings)
    print(out)


def _embedder(source: str, scratch: Path) -> "TextModel":
    """Load a text model from a checkpoint source, or by the name of a default model."""
    from attendant.core.system import usable_cores
    from attendant.runtime.bundle.encoder import EncoderBundle
    from attendant.service.config.schema import DEFAULT_SOURCES
    from attendant.service.config.sources import validate_config
    from attendant.service.serve.bundles import ensure_bundles
    from attendant.service.tasks.graphs.embedder import Embedder

    models = {"text": {"source": DEFAULT_SOURCES.get(source, source)}}
    bundle = ensure_bundles(validate_config({"models": models})).of_kind(EncoderBundle).get("text")
    if bundle is None or bundle.manifest.task != "embedding":
        raise InvalidRequestError(f"--text-model {source} does not embed texts")
    return Embedder.of(bundle.folder, scratch, usable_cores())
