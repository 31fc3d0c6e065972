"""The flags and the progress bar that several commands share."""

import argparse

from attendant.core.text import codec_named
from attendant.service.client.client import DEFAULT_URL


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
