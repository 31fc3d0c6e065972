"""Have a running server label a graph's nodes, and write them as CSV."""

import argparse
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from attendant.core.errors import InvalidRequestError
from attendant.graphs.options import ReadOptions
from attendant.models.training.gcn.options import FitOptions
from attendant.service.cli.common import add_url_argument, progress_bar
from attendant.service.cli.graph_options import add_graph_arguments, options_of, paths_of, report
from attendant.service.client import Client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_graph_arguments(parser, "a graph's file, or a table of nodes")
    parser.add_argument(
        "--out", "--output", type=Path, metavar="FILE", help="default: standard output"
    )
    add_url_argument(parser)


def run(args: argparse.Namespace) -> None:
    nodes, edges = paths_of(args)
    if args.out and args.out.exists() and any(map(args.out.samefile, nodes + edges)):
        raise InvalidRequestError(f"--out would overwrite {args.out}; name another file")
    if args.out and (args.out.is_dir() or not args.out.parent.is_dir()):
        raise InvalidRequestError(
            f"--out should name a file in a folder that exists, not {args.out}"
        )
    fields: Any = {}
    for schema in (FitOptions, ReadOptions):
        fields |= options_of(args, schema).model_dump(exclude_unset=True)
    # A fit that fails must leave an earlier output as it was.
    with Client(args.url) as client, TemporaryFile() as csv:
        with progress_bar("Fitting") as show:
            graph = (nodes, edges) if nodes else edges[0]
            fitted = client.label(graph, csv=csv, on_progress=show, **fields)
        report(fitted.validation, fitted.columns, fitted.warnings)
        csv.seek(0)
        with args.out.open("wb") if args.out else nullcontext(sys.stdout.buffer) as out:
            shutil.copyfileobj(csv, out)
