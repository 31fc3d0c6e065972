"""Have a running server label a graph's nodes, and write them as CSV."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from attendant.models.gcn.card import Validation
from attendant.models.gcn.training.options import FitOptions
from attendant.models.graphs.options import ReadOptions
from attendant.models.notices import Notice
from attendant.service.cli.calls import add_url_argument, checked, connected
from attendant.service.cli.graph_options import add_graph_arguments, options_of, paths_of, report
from attendant.service.cli.progress import progress_bar
from attendant.service.errors import InvalidRequestError

POLL_S = 0.25


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_graph_arguments(parser, "a graph's file, or a table of nodes")
    parser.add_argument(
        "--out", "--output", type=Path, metavar="FILE", help="default: standard output"
    )
    add_url_argument(parser)


def run(args: argparse.Namespace) -> None:
    paths = paths_of(args)
    if args.out and args.out.exists() and any(map(args.out.samefile, paths)):
        raise InvalidRequestError(f"--out would overwrite {args.out}; name another file")
    if args.out and (args.out.is_dir() or not args.out.parent.is_dir()):
        raise InvalidRequestError(
            f"--out should name a file in a folder that exists, not {args.out}"
        )
    fields = {"async": "true", "output": "csv"}
    for schema in (FitOptions, ReadOptions):
        given = options_of(args, schema).model_dump(exclude_unset=True)
        fields |= {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in given.items()
        }
    with connected(args.url) as client, _job(client, paths, fields) as job:
        _await(client, job)
        _download(client, job, args.out)


@contextmanager
def _job(client: httpx.Client, paths: list[Path], fields: dict[str, str]) -> Iterator[str]:
    """Yields the job's path. Leaving the block cancels the job, or deletes its output."""
    roles = ("file",) if len(paths) == 1 else ("nodes", "edges")
    with ExitStack() as stack:
        files = {
            role: stack.enter_context(path.open("rb"))
            for role, path in zip(roles, paths, strict=True)
        }
        accepted = checked(client.post("/v1/graphs/label", data=fields, files=files))
    job = f"/v1/jobs/{accepted.json()['id']}"
    try:
        yield job
    finally:
        with suppress(httpx.TransportError):
            client.delete(job)


def _await(client: httpx.Client, job: str) -> None:
    with progress_bar("Fitting") as show:
        while (state := checked(client.get(job)).json())["status"] in ("queued", "running"):
            show(state["progress"])
            time.sleep(POLL_S)
    if (result := state["result"]) is None:
        raise InvalidRequestError(
            state["error"]["message"] if state["error"] else "the job was cancelled"
        )
    validation = result["validation"] and Validation.model_validate(result["validation"])
    report(validation, [Notice(**warning) for warning in result["warnings"]])


def _download(client: httpx.Client, job: str, out: Path | None) -> None:
    with client.stream("GET", f"{job}/output") as response:
        pieces = checked(response).iter_bytes()
        if out is None:
            sys.stdout.buffer.writelines(pieces)
            return
        with out.open("wb") as stream:
            stream.writelines(pieces)
