"""The flag for the encoding of the text files that a command reads."""

import argparse

from attendant.core.text import codec_named


def add_encoding_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--encoding", type=_encoding, help="of the files; default: Unicode, or else Windows-1252"
    )


def _encoding(name: str) -> str:
    try:
        return codec_named(name)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
