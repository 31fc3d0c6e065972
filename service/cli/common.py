"""The flags and the progress bar that several commands share."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from attendant.core.text import codec_named
from attendant.service.client.base import DEFAULT_URL


def add_url_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", default=DEFAULT_URL, help="default: %(default)s")


def add_encoding_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--encoding", type=_encoding, help="of the files; default: Unicode, or else Windows-1252"
    )


def _encoding(name: str) -> str:
    try:
        return codec_named(name)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], object]]:
    """Show a bar on the terminal. Yields a function to call with the progress, from 0 to 1."""
    with tqdm(
        desc=title, total=1, disable=None, leave=False, bar_format="{l_bar}{bar}| {elapsed}"
    ) as bar:
        yield lambda share: bar.update(share - bar.n)
