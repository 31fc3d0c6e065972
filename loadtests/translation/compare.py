"""Attendant beside CTranslate2: t5-small in int8, English to German, one sentence a request.

Only one server is up at a time, and the two alternate.
"""

import argparse
import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import get_args

from attendant.runtime.bundle.files import Device
from loadtests.closed_loop import drive
from loadtests.report import Figures, Rounds
from loadtests.server import Server
from loadtests.translation import arrivals, offline
from loadtests.translation.contenders import Peer, attendant, best_peer
from loadtests.translation.corpus import Pairs, add_corpus_options, bleu, bodies_for, read_corpus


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
    bodies = bodies_for(pairs, work.beam_size)
    with server as running:
        url = f"{running.url}/v1/translate"
        drive(url, bodies[-work.clients - 4 :], work.clients)  # Warm up.
        run = drive(url, bodies, work.clients)
        memory = running.memory_mb()
    answers = list(map(json.loads, run.answers))
    figures = {
        "requests/s": run.throughput,
        **{f"p{percentile} ms": run.latency_ms(percentile) for percentile in (50, 95, 99)},
        "memory MB": memory,
        "BLEU": bleu([answer["translations"][0]["text"] for answer in answers], pairs),
    }
    for name, key in {"tokens in": "prompt_tokens", "tokens out": "completion_tokens"}.items():
        if "usage" in answers[0]:
            figures[name] = fmean(answer["usage"][key] for answer in answers)
    return figures


@cache
def fastest_peer(work: Workload, corpus: Pairs, device: Device) -> Peer:
    trial = corpus[: work.sentences * 2 // 5]
    return best_peer(
        work.clients, lambda peer: measure(peer.start(device), work, trial)["requests/s"]
    )


def compare(work: Workload, corpus: Pairs, rounds: int, device: Device = "cpu") -> Rounds:
    pairs, peer = corpus[: work.sentences], fastest_peer(work, tuple(corpus), device)
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(measure(attendant(device), work, pairs))
        theirs.append(measure(peer.start(device), work, pairs))
    settings = f"Clients: {work.clients}; beam: {work.beam_size}; sentences: {len(pairs)}."
    return Rounds(ours, {"CTranslate2": theirs}, f"{settings} The peer: {peer}.")


def run(name: str, corpus: Pairs, rounds: int, device: Device) -> Rounds:
    def capacity() -> float:
        peer = fastest_peer(work := WORKLOADS["greedy"], tuple(corpus), device)
        return measure(peer.start(device), work, corpus[: work.sentences // 2])["requests/s"]

    if name == "arrivals":
        return arrivals.compare(corpus, rounds, capacity, device)
    if name == "document":
        return offline.compare(corpus, rounds, device)
    return compare(WORKLOADS[name], corpus, rounds, device)


def main() -> None:
    names = [*WORKLOADS, "arrivals", "document"]
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_options(parser)
    parser.add_argument("--workload", action="append", choices=names, help="default: all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=get_args(Device), default="cpu", help="cuda: in fp16")
    args = parser.parse_args()
    corpus = read_corpus(args)
    for name in args.workload or names:
        title = f"translation-{name}" + ("" if args.device == "cpu" else f"-{args.device}")
        run(name, corpus, args.rounds, args.device).report(title)


if __name__ == "__main__":
    main()
