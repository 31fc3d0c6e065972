"""Turn a checkpoint into a verified ONNX bundle."""

import argparse
from pathlib import Path
from typing import get_args

from attendant.export.bundle import Precision, is_bundle, open_bundle
from attendant.export.errors import ExportError
from attendant.export.process import export_in_subprocess
from attendant.service.bundles import expand, home_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a Hugging Face id or a checkpoint folder")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: in ATTENDANT_HOME, where serve looks"
    )
    parser.add_argument(
        "--precision", choices=get_args(Precision), default="int8", help="default: int8"
    )
    parser.add_argument("--device", choices=["cpu"], default="cpu", help="default: cpu")
    parser.add_argument("--revision", help="a branch, tag or commit on the hub")


def run(args: argparse.Namespace) -> None:
    source = expand(args.source)
    if is_bundle(Path(source)):
        open_bundle(Path(source))
        raise ExportError(f"{source} is a bundle already; serve it with --model {source}")
    out = args.out.expanduser() if args.out else home_folder(source, args.revision, args.precision)
    export_in_subprocess(source, out, args.precision, args.revision)
    print(out)
