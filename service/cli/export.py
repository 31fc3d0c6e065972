"""Turn a checkpoint into a verified ONNX bundle."""

import argparse
from pathlib import Path
from typing import get_args

from attendant.core.errors import ExportError
from attendant.export.gcn.process import export_gcn_in_subprocess, is_graph_source
from attendant.export.process import export_in_subprocess
from attendant.runtime.backends.cuda import precision_on
from attendant.runtime.bundle.files import Device, Precision, is_bundle
from attendant.runtime.bundles import open_any_bundle
from attendant.service.serve.bundles import expand, home_folder

WEIGHT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a Hugging Face id, a checkpoint folder, or a GCN's weights",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: in ATTENDANT_HOME, where serve looks"
    )
    parser.add_argument(
        "--precision", choices=get_args(Precision), help="default: int8, or bf16 or fp16 for cuda"
    )
    parser.add_argument(
        "--device",
        choices=get_args(Device),
        default="cpu",
        help="default: cpu. This machine need not have it",
    )
    parser.add_argument("--revision", help="a branch, tag or commit on the hub")
    parser.add_argument(
        "--graph-config", type=Path, metavar="YAML", help="describes weights from PyTorch Geometric"
    )
    parser.add_argument(
        "--check",
        type=Path,
        metavar="NPZ",
        help="x, edge_index and the logits that a GCN has to give; --graph-config needs it",
    )


def run(args: argparse.Namespace) -> None:
    source = expand(args.source)
    if is_bundle(Path(source)):
        open_any_bundle(Path(source))
        raise ExportError(f"{source} is a bundle already; serve it with --model {source}")
    if args.graph_config or is_graph_source(source):
        if args.precision not in (None, "fp32"):
            raise ExportError("graph models stay fp32; leave --precision out")
        if args.graph_config and not args.check:
            raise ExportError(
                "weights do not show what forward does, so give --check sample.npz: numpy.savez "
                "of x, edge_index, any edge_weight, and the logits of your model after eval()"
            )
        out = args.out.expanduser() if args.out else home_folder(source, None, "fp32")
        export_gcn_in_subprocess(source, out, args.graph_config, args.check)
    elif args.check or (source.endswith(WEIGHT_SUFFIXES) and Path(source).is_file()):
        raise ExportError("describe the weights of a PyTorch Geometric model with --graph-config")
    else:
        precision = precision_on(args.device, args.precision)
        usual = home_folder(source, args.revision, precision, args.device)
        out = args.out.expanduser() if args.out else usual
        export_in_subprocess(source, out, precision, args.revision, args.device)
    print(out)
