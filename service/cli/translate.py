"""Have a running server translate files."""

import argparse
import sys
from pathlib import Path
from typing import Any

from attendant.core.errors import InvalidRequestError
from attendant.service.cli.common import add_url_argument, progress_bar
from attendant.service.cli.glossary import read_glossary
from attendant.service.client import Client

STANDARD_OUTPUT = Path("-")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="txt, md, mdx, html, srt, vtt, po, json, docx",
    )
    add("--target", "--to", required=True, metavar="LANGUAGE", help="such as de")
    add("--source", "--from", metavar="LANGUAGE", help="default: detected")
    add("--glossary", type=Path, metavar="FILE", help="a JSON object, or a table of two columns")
    add("--context", metavar="TEXT", help="informs a chat model's translation; not translated")
    add("--formality", help="more, less, prefer_more or prefer_less; needs a chat model")
    add("--out", "--output", type=Path, help="a file, a folder or -; default: beside each file")
    add("--force", action="store_true", help="overwrite translations that are there")
    add("--format", help="default: by the file's name")
    add("--encoding", help="of the files, such as cp1251; default: detected")
    add("--model", help="default: the first that serves the pair")
    add("--beam-size", type=int, metavar="N", help="default: 4, or 1 for a chat model")
    add_url_argument(parser)


def run(args: argparse.Namespace) -> None:
    names = ("target", "source", "format", "encoding", "model", "beam_size", "context", "formality")
    fields = {name: vars(args)[name] for name in names}
    if args.glossary:
        fields["glossary"] = read_glossary(args.glossary, args.source, args.target)
    _check_paths(args.files, args.out, args.force)
    written: list[Path] = []
    with Client(args.url) as client:
        for path in args.files:
            name, data = _translate(client, path, fields)
            if args.out == STANDARD_OUTPUT:
                sys.stdout.buffer.write(data)
                continue
            out = (
                args.out if args.out and not args.out.is_dir() else (args.out or path.parent) / name
            )
            _check_free(out, [*args.files, *written], args.force)
            out.write_bytes(data)
            written.append(out)
            print(out)


def _check_paths(files: list[Path], out: Path | None, may_replace: bool) -> None:
    if missing := next((path for path in files if not path.exists() or path.is_dir()), None):
        raise InvalidRequestError(f"{missing} is not a file")
    if out is None or out == STANDARD_OUTPUT or out.is_dir():
        return
    if len(files) > 1 or not out.parent.is_dir():
        raise InvalidRequestError(
            f"--out should be a folder that exists, or one file in one: {out}"
        )
    _check_free(out, files, may_replace)


def _check_free(out: Path, needed: list[Path], may_replace: bool) -> None:
    if out.exists() and any(map(out.samefile, needed)):
        raise InvalidRequestError(f"a translation would overwrite {out}; give another --out")
    if out.exists() and not may_replace:
        raise InvalidRequestError(f"{out} exists; give --force to overwrite it")


def _translate(client: Client, path: Path, fields: dict[str, Any]) -> tuple[str, bytes]:
    with progress_bar(path.name) as show:
        try:
            translated = client.translate_file(path, on_progress=show, **fields)
        except InvalidRequestError as error:
            named = str(error) if path.name in str(error) else f"{path}: {error}"
            raise InvalidRequestError(named) from None
    for warning in translated.warnings:
        print(f"warning: {path}: {warning.message}", file=sys.stderr)
    return Path(translated.filename).name, translated.content
