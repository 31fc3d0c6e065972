"""Train a model, and write a checkpoint that export and serve take."""

import argparse

from attendant.service.cli import train_graph, train_translation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(title="kinds", metavar="KIND", required=True)
    for name, module in {"translation": train_translation, "graph": train_graph}.items():
        kind = kinds.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(kind)
        kind.set_defaults(train=module.run)


def run(args: argparse.Namespace) -> None:
    args.train(args)
