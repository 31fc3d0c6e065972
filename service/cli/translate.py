"""Have a running server translate files and folders."""

import argparse
import json
import shutil
import sys
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from attendant.core.errors import AttendantError, InvalidRequestError, TooLargeError, quote_all
from attendant.core.languages import PIVOT, tag_of
from attendant.core.versions import TRANSLATION_LOCK, check_version
from attendant.service.cli.common import add_url_argument, progress_bar
from attendant.service.cli.destinations import destination, source_files
from attendant.service.cli.glossary import read_glossary
from attendant.service.client import Client
from attendant.service.client.results import TranslatedFile
from attendant.service.tasks.documents.formats import SUFFIXES

STANDARD_OUTPUT = Path("-")
LOCK_FILE = ".attendant-lock.json"
FIELDS = (
    *("target", "source", "format", "encoding", "model", "beam_size"),
    *("context", "formality", "glossary_id"),
)


class _Locks(BaseModel):
    """The content of `LOCK_FILE`: the lock of each translation in its folder, by name."""

    format_version: int = TRANSLATION_LOCK.current
    files: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class _Task:
    file: Path
    out: Path | None
    """None if the server is to name the translation."""
    is_found: bool = False
    """Whether it was found in a folder, and not named by the user."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="PATH",
        help=f"a folder, or a file: {' '.join(SUFFIXES)}",
    )
    add("--target", "--to", required=True, metavar="LANGUAGE", help="such as de")
    add("--source", "--from", metavar="LANGUAGE", help="default: detected")
    add("--glossary", type=Path, metavar="FILE", help="a JSON object, or a table of two columns")
    add("--glossary-id", metavar="ID", help="a glossary that the server has stored")
    add("--context", metavar="TEXT", help="informs a chat model's translation; not translated")
    add("--formality", help="more, less, prefer_more or prefer_less; needs a chat model")
    add("--out", "--output", type=Path, help="a file, a folder or -; default: beside each file")
    existing = parser.add_mutually_exclusive_group().add_argument
    existing("--force", action="store_true", help="overwrite translations that are there")
    existing("--update", action="store_true", help="translate what is new or changed; keep edits")
    add("--format", help="default: by the file's name")
    add("--encoding", help="of the files, such as cp1251; default: detected")
    add("--model", help="default: the first that serves the pair")
    add("--beam-size", type=int, metavar="N", help="default: 4, or 1 for a chat model")
    add_url_argument(parser)


def run(args: argparse.Namespace) -> None:
    fields = {name: vars(args)[name] for name in FIELDS}
    if args.glossary:
        fields["glossary"] = read_glossary(args.glossary, args.source, args.target)
    tasks = _tasks(args)
    needed, failed = [task.file for task in tasks], 0
    with Client(args.url) as client:
        for task in tasks:
            try:
                needed += _run_task(client, task, args, fields, needed)
            except (InvalidRequestError, TooLargeError, OSError) as error:
                named = str(error) if task.file.name in str(error) else f"{task.file}: {error}"
                if len(tasks) == 1:
                    raise InvalidRequestError(named) from None
                print(f"attendant: {named}", file=sys.stderr)
                failed += 1
    if failed:
        raise AttendantError(f"{failed} of {len(tasks)} files were not translated")


def _tasks(args: argparse.Namespace) -> list[_Task]:
    """Without `--from`, a name is taken to be in English where the server cannot be asked."""
    paths: list[Path] = args.files
    out: Path | None = args.out
    if missing := next((path for path in paths if not path.exists()), None):
        raise InvalidRequestError(f"{missing} is not a file or a folder")
    has_folder = any(path.is_dir() for path in paths)
    if out == STANDARD_OUTPUT and (has_folder or args.update):
        raise InvalidRequestError("--out - goes with neither a folder nor --update")
    if out and out != STANDARD_OUTPUT and not (has_folder or out.is_dir()):
        if len(paths) > 1 or not out.parent.is_dir():
            raise InvalidRequestError(
                f"--out should be a folder that exists, or one file in one: {out}"
            )
        return [_Task(paths[0], out)]
    try:
        source = PIVOT if (args.source or "auto") == "auto" else tag_of(args.source)
        target = tag_of(args.target)
    except ValueError as error:
        raise InvalidRequestError(f"--from and --to each {error}") from None
    tasks = []
    for path in paths:
        if not path.is_dir():
            place = None
            if args.update or (path.suffix in (".xml", ".strings") and not out):
                place = destination(
                    Path(out, path.name) if out else path, source, target, args.format, 0
                )
            tasks.append(_Task(path, place))
            continue
        files, others = source_files(path, source if args.source else None, target, out)
        if others:
            print(f"taken for translations, and not read: {quote_all(others)}", file=sys.stderr)
        for file in files:
            inner = file.relative_to(path)
            place = destination(
                inner if out else file, source, target, args.format, len(inner.parts)
            )
            tasks.append(_Task(file, Path(out or "", place), is_found=True))
    return tasks


def _run_task(
    client: Client,
    task: _Task,
    args: argparse.Namespace,
    fields: dict[str, Any],
    needed: list[Path],
) -> list[Path]:
    """Translate one file, and return the file that was written, if any."""
    file, out = task.file, task.out
    if args.out == STANDARD_OUTPUT:
        sys.stdout.buffer.write(_translate(client, task, fields).content)
        return []
    if args.update and not args.out and file.suffix == ".xcstrings":
        _write(file, _translate(client, task, fields).content)  # It holds all of its languages.
        return []
    update: dict[str, Any] = {"lock": {}}
    if out is not None:
        _check_free(out, needed, args.force or args.update)
        if args.update and out.exists():
            update = {"previous": out, "lock": _read_locks(out.parent).files.get(out.name, {})}
            hashes = [sha256(each.read_bytes()).hexdigest() for each in (file, out)]
            if hashes == [update["lock"].get("source"), update["lock"].get("translation")]:
                return [out]
    translated = _translate(client, task, fields | update)
    if task.is_found and _has_no_words(translated):
        return []
    if out is None:
        out = (args.out or file.parent) / Path(translated.filename).name
        _check_free(out, needed, args.force)
    locks = _read_locks(out.parent)
    locks.files[out.name] = translated.lock or {}
    _write(out, translated.content)
    if out.is_file():
        (out.parent / LOCK_FILE).write_text(
            json.dumps(locks.model_dump(), indent=1, sort_keys=True)
        )
    return [out]


def _check_free(out: Path, needed: list[Path], may_replace: bool) -> None:
    if out.exists() and any(map(out.samefile, needed)):
        raise InvalidRequestError(f"a translation would overwrite {out}; give another --out")
    if out.exists() and not may_replace:
        raise InvalidRequestError(f"{out} exists; give --force to overwrite it, or --update")


def _read_locks(folder: Path) -> _Locks:
    if not (file := folder / LOCK_FILE).exists():
        return _Locks()
    try:
        check_version(TRANSLATION_LOCK, data := file.read_bytes(), str(file), InvalidRequestError)
        return _Locks.model_validate_json(data)
    except ValidationError:
        raise InvalidRequestError(f"{file} is damaged; restore it, or delete it") from None


def _write(out: Path, data: bytes) -> None:
    """Replace a file in one step, since it may hold a person's work."""
    if out.exists() and not out.is_file():  # Such as /dev/stdout.
        out.write_bytes(data)
    elif not out.exists() or out.read_bytes() != data:
        out.parent.mkdir(parents=True, exist_ok=True)
        (draft := out.resolve().with_name(f".{out.name}.draft")).write_bytes(data)
        if out.exists():
            shutil.copymode(out, draft)
        draft.replace(out.resolve())
    print(out)


def _has_no_words(translated: TranslatedFile) -> bool:
    return any(warning.code == "nothing_to_translate" for warning in translated.warnings)


def _translate(client: Client, task: _Task, fields: dict[str, Any]) -> TranslatedFile:
    with progress_bar(task.file.name) as show:
        translated = client.translate_file(task.file, on_progress=show, **fields)
    for warning in () if task.is_found and _has_no_words(translated) else translated.warnings:
        print(f"warning: {task.file}: {warning.message}", file=sys.stderr)
    return translated
