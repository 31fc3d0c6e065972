"""Attendant beside CTranslate2: t5-small in int8, English to German, one sentence a request.

Only one server is up at a time, and the two alternate.
"""

import argparse
import json
import os
import random
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from attendant.export.bundle import Device
from attendant.models.errors import AttendantError
from attendant.service.evaluation.parallel_text import read_parallel_text
from attendant.service.evaluation.translation import score
from loadtests.closed_loop import drive
from loadtests.report import Figures, table
from loadtests.server import Server
from loadtests.translation.contenders import attendant, best_peer

Pairs = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Workload:
    clients: int
    beam_size: int
    sentences: int


WORKLOADS = {
    "greedy": Workload(clients=32, beam_size=1, sentences=800),
    "beam": Workload(clients=32, beam_size=4, sentences=400),
    "single": Workload(clients=1, beam_size=1, sentences=80),
    "single-beam": Workload(clients=1, beam_size=4, sentences=60),
}


def measure(server: AbstractContextManager[Server], work: Workload, pairs: Pairs) -> Figures:
    options = {"target": "de", "beam_size": work.beam_size, "split_sentences": False}
    bodies = [{"text": source, **options} for source, _ in pairs]
    with server as running:
        url = f"{running.url}/v1/translate"
        drive(url, bodies[-work.clients - 4 :], work.clients)  # Warm up.
        run = drive(url, bodies, work.clients)
        memory = running.memory_mb()
    texts = [json.loads(answer)["translations"][0]["text"] for answer in run.answers]
    return {
        "requests/s": run.throughput,
        **{f"p{percentile} ms": run.latency_ms(percentile) for percentile in (50, 95, 99)},
        "memory MB": memory,
        "BLEU": score(texts, [reference for _, reference in pairs], "de").bleu,
    }


def compare(work: Workload, corpus: Pairs, rounds: int, device: Device = "cpu") -> str:
    pairs = corpus[: work.sentences]
    trial = pairs[: work.sentences * 2 // 5]
    peer = best_peer(
        work.clients, lambda peer: measure(peer.start(device), work, trial)["requests/s"]
    )
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(measure(attendant(device), work, pairs))
        theirs.append(measure(peer.start(device), work, pairs))
    return (
        f"Clients: {work.clients}; beam: {work.beam_size}; sentences: {len(pairs)}; "
        f"rounds: {rounds}. The peer: {peer}.\n\n{table(ours, {'CTranslate2': theirs})}\n"
    )


def add_corpus_options(parser: argparse.ArgumentParser) -> None:
    data = Path(os.environ.get("ATTENDANT_DATA", "data")) / "wmt14"
    parser.add_argument("--sources", type=Path, default=data / "newstest2014.en-de.en")
    parser.add_argument("--references", type=Path, default=data / "newstest2014.en-de.de")


def read_corpus(args: argparse.Namespace) -> Pairs:
    try:
        corpus = list(zip(*read_parallel_text(args.sources, args.references), strict=True))
    except AttendantError as error:
        sys.exit(f"{error}; give --sources and --references")
    random.Random(0).shuffle(corpus)
    return corpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_options(parser)
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="default: all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=get_args(Device), default="cpu", help="cuda: in fp16")
    args = parser.parse_args()
    corpus = read_corpus(args)
    for name in args.workload or WORKLOADS:
        print(compare(WORKLOADS[name], corpus, args.rounds, args.device), flush=True)


if __name__ == "__main__":
    main()
