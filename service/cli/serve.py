"""Export what is missing, and serve it."""

import argparse
import json
import sys
from pathlib import Path
from typing import get_args

from attendant.core.errors import StartupError
from attendant.runtime.backends.cache_sizes import cache_mb_for, cache_sizes
from attendant.runtime.backends.cuda import require_gpu
from attendant.runtime.backends.variants import why_portable
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.files import Device, Precision
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.bundles import Bundles
from attendant.service.client.transport import API_KEY
from attendant.service.config.keys import API_KEYS, Keys
from attendant.service.config.schema import Config
from attendant.service.config.sources import load_config
from attendant.service.serve.bundles import ensure_bundles
from attendant.service.serve.network import check_exposure, listening_address
from attendant.service.tasks.translation.prompts import prompts_for

RUNS_SLOWLY = "runs more slowly than it could"
ENCODER_EXAMPLES = {
    "embedding": """/v1/embeddings -d '{"input": "The house is wonderful."}'""",
    "classification": """/v1/classify -d '{"input": "The house is wonderful."}'""",
    "fill-mask": """/v1/fill-mask -d '{"input": "The house is [MASK]."}'""",
    "entities": """/v1/entities -d '{"input": "Anna lives in Oslo."}'""",
    "answer": """/v1/answer -d '{"question": "Where?", "context": "Anna lives in Oslo."}'""",
    "image-classification": "/v1/images/classify -F file=@photo.jpg",
    "video-classification": "/v1/videos/classify -F file=@clip.mp4",
    "detection": "/v1/images/detect -F file=@photo.jpg",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="a YAML file of settings")
    parser.add_argument(
        "--model",
        action="append",
        default=[],
        metavar="[NAME=]SOURCE",
        help="a Hugging Face id, a checkpoint folder or a bundle; repeat it to serve several",
    )
    parser.add_argument(
        "--languages",
        action="append",
        default=[],
        metavar="PAIRS",
        help="such as de-en,en-es: also serve these, with OPUS-MT where no other model has them",
    )
    parser.add_argument(
        "--precision",
        choices=get_args(Precision),
        help="default: int8 on a CPU, bf16 or fp16 on a GPU",
    )
    parser.add_argument(
        "--device", choices=get_args(Device), help="for text models without their own deployment"
    )
    parser.add_argument("--host", help="default: 127.0.0.1")
    parser.add_argument("--port", type=int, help="default: 8000")
    parser.add_argument(
        "--allow-unauthenticated",
        action="store_true",
        default=None,
        help=f"listen beyond loopback without {API_KEYS}, open to anyone who can reach the port",
    )
    parser.add_argument(
        "--address",
        metavar="HOST:PORT",
        help="of a Ray cluster's head; default: start a private Ray",
    )
    parser.add_argument(
        "--detach", action="store_true", help="with --address: exit, and leave the models running"
    )


def run(args: argparse.Namespace) -> None:
    from attendant.service.serve.bundles import share_bundles
    from attendant.service.serve.language_pairs import parse_pairs, with_pairs
    from attendant.service.serve.launch import join, launch
    from attendant.service.store.store import check_store

    config = load_config(
        args.config,
        models=args.model,
        precision=args.precision,
        device=args.device,
        host=args.host,
        port=args.port,
        allow_unauthenticated=args.allow_unauthenticated,
    )
    pairs, keys = parse_pairs(args.languages), Keys.from_environment()
    if args.address:
        check_exposure(config.host, config, keys)
    elif args.detach:
        raise StartupError("--detach leaves the models on a cluster; name one with --address")
    else:
        host = listening_address(config)
        if "cuda" in map(config.device_of, config.models):
            require_gpu()  # Before the minutes that an export may take.
    check_store(config)
    provide = share_bundles if args.address else ensure_bundles
    config, bundles = with_pairs(config, pairs, provide, args.precision)
    if not args.address:  # A cluster's nodes may differ from this machine.
        _warn_of_slow_models(bundles)
        _report_contexts(config, bundles)
    example = _example(config, bundles)
    if keys.tenants:
        example += f' -H "Authorization: Bearer ${API_KEY}"'

    def announce(url: str) -> None:
        print(
            f"Serving {', '.join(config.models)} at {url}. Open that in a browser, or try:\n\n"
            f"  curl {url}{example}\n",
            flush=True,
        )

    print("Starting Ray Serve", file=sys.stderr)
    if args.address:
        join(config, bundles, args.address, announce, detach=args.detach)
    else:
        launch(config, bundles, host, announce)


def _warn_of_slow_models(bundles: Bundles) -> None:
    for name, bundle in bundles.transformers.items():
        if reason := why_portable(bundle):
            print(f"{name} {RUNS_SLOWLY}: {reason}", file=sys.stderr)


def _report_contexts(config: Config, bundles: Bundles) -> None:
    for name, bundle in bundles.of_kind(Bundle).items():
        is_writer = bundle.manifest.kind == "decoder" and bundle.manifest.reads_text
        if not is_writer or bundle.device != "cpu":
            continue  # A replica on a GPU logs what its card has room for.
        model, own = config.models[name], bundle.manifest.shape.max_target_tokens
        sizes = cache_sizes(bundle, model.max_rows, model.cache_mb, model.context)
        line = f"{name} has a context of {sizes.context:,} tokens"
        line += f", in a cache of up to {sizes.total_bytes // 2**20:,} MB"
        if sizes.context < (wanted := min(model.context or own, own)):
            needed = cache_mb_for(bundle, wanted)
            line += f"; for {wanted:,}, it needs a cache_mb of {needed:,}"
        print(line, file=sys.stderr)


def _example(config: Config, bundles: Bundles) -> str:
    """The path and the arguments of a `curl` command that one of the served models answers."""
    for name, bundle in bundles.of_kind(Bundle).items():
        if bundle.manifest.speech:
            return "/v1/audio/transcriptions -F file=@talk.mp3"
        if bundle.manifest.palette:
            return "/v1/images/complete -F file=@photo.jpg -o finished.png"
        body: dict[str, object]
        if pair := next(iter(prompts_for(name, config.models[name], bundle.manifest)), None):
            route, body = "translate", {"text": "The house is wonderful.", "target": pair.target}
        elif bundle.manifest.chat:
            route, body = "chat/completions", {"messages": [{"role": "user", "content": "Hello!"}]}
        else:
            route, body = "completions", {"prompt": "Once upon a time"}
        return f"/v1/{route} -d '{json.dumps(body)}'"
    for encoder in bundles.of_kind(EncoderBundle).values():
        return ENCODER_EXAMPLES[encoder.manifest.task]
    return "/v1/models"
