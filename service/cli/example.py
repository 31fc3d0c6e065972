"""Write the example graph: made-up papers that cite each other, some labelled NLP or CV."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, nargs="?", default=Path(), metavar="DIR", help="default: here"
    )


def run(args: argparse.Namespace) -> None:
    from attendant.graphs.example import write_example

    print(*write_example(args.folder), sep="\n")
