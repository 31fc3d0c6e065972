"""Write an example graph: made-up papers that cite each other, some labelled NLP or CV."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, nargs="?", default=Path(), metavar="DIR", help="default: here"
    )
    parser.add_argument(
        "--shop", action="store_true", help="write customers, products and orders instead"
    )


def run(args: argparse.Namespace) -> None:
    from attendant.graphs.example import write_example, write_shop

    print(*(write_shop if args.shop else write_example)(args.folder), sep="\n")
