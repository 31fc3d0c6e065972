"""The entry point of the `attendant` command."""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from attendant.core.errors import AttendantError

COMMANDS = {
    "serve": "serve",
    "export": "export",
    "train": "train",
    "translate": "translate",
    "label": "label",
    "example": "example",
    "eval": "evaluate",
    "cluster": "cluster",
}
"""The module of each subcommand, which defines `add_arguments` and `run`."""
NOT_ON_WINDOWS = ("serve", "cluster")
INTERRUPTED = 130


def make_parser(only: str | None = None) -> argparse.ArgumentParser:
    """With `only`, the other subcommands are left out, and so are their imports."""
    parser = argparse.ArgumentParser(
        prog="attendant",
        description="Export Transformers and graph networks to ONNX, and serve them over HTTP.",
    )
    parser.add_argument("--version", action="version", version=f"attendant {version('attendant')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, source in COMMANDS.items():
        if only in COMMANDS and name != only:
            continue
        module = import_module(f"attendant.service.cli.{source}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    if sys.platform == "win32" and words and words[0] in NOT_ON_WINDOWS:
        print(
            "attendant: the server needs Linux or macOS; on Windows, run it in WSL", file=sys.stderr
        )
        return 1
    args = make_parser(next(iter(words), None)).parse_args(arguments)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        args.run(args)
    except (AttendantError, OSError) as error:
        print(f"attendant: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
