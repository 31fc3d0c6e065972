"""Attendant beside four peers: MiniLM, one sentence a request.

Only one server is up at a time, and they alternate.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from attendant.service.serve.network import free_ports
from loadtests.closed_loop import drive
from loadtests.ctranslate2_peer import Batching, batchings
from loadtests.encoders.peer import ENGINES, SOURCE, sentence_transformers
from loadtests.report import Figures, Rounds
from loadtests.server import ATTENDANT, Server, running
from loadtests.translation.corpus import add_corpus_options, read_corpus
from loadtests.tuning import best_of

CLIENTS = 32
TRIAL_SENTENCES = 320


@dataclass(frozen=True)
class Peer:
    engine: str
    batching: Batching

    def __str__(self) -> str:
        return f"{self.engine}, {self.batching}"

    def start(self) -> AbstractContextManager[Server]:
        command = [sys.executable, "-m", "loadtests.encoders.peer", self.engine]
        return running([*command, *self.batching.flags()], free_ports(1)[0])


def measure(
    server: AbstractContextManager[Server], texts: Sequence[str], exact: NDArray[np.float32]
) -> Figures:
    bodies = [{"input": text} for text in texts]
    with server as started:
        url = f"{started.url}/v1/embeddings"
        drive(url, bodies[-4 * CLIENTS :], CLIENTS)  # Warm up.
        run, memory = drive(url, bodies, CLIENTS), started.memory_mb()
    answers = list(map(json.loads, run.answers))
    vectors = np.array([answer["data"][0]["embedding"] for answer in answers])
    tokens = [answer["usage"]["prompt_tokens"] for answer in answers if "usage" in answer]
    cosines = (vectors * exact[: len(texts)]).sum(1) / np.linalg.norm(vectors, axis=1)
    return {
        "requests/s": run.throughput,
        **{f"p{percentile} ms": run.latency_ms(percentile) for percentile in (50, 95)},
        "memory MB": memory,
        "least cosine, %": 100 * float(cosines.min()),
        **({"tokens in": float(np.mean(tokens))} if tokens else {}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_options(parser)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sentences", type=int, default=1500)
    parser.add_argument("--peer", action="append", choices=ENGINES, help="default: all")
    args = parser.parse_args()
    texts = [source for source, _ in read_corpus(args)][: args.sentences]
    in_fp32 = sentence_transformers("fp32", threads=2)
    exact = np.concatenate([in_fp32(texts[at : at + 8]) for at in range(0, len(texts), 8)])

    def trial(peer: Peer) -> float:
        return measure(peer.start(), texts[:TRIAL_SENTENCES], exact)["requests/s"]

    # The precision is chosen first, with a middling batch. Then the rest is searched.
    settings, peers = list(batchings(CLIENTS, (2, 4, 8, 16))), {}
    for name in args.peer or ENGINES:
        fastest = max(ENGINES[name], key=lambda engine: trial(Peer(engine, settings[1])))
        peers[name] = best_of([Peer(fastest, each) for each in settings], trial)
    ours: list[Figures] = []
    theirs: dict[str, list[Figures]] = {name: [] for name in peers}
    for _ in range(args.rounds):
        server = running([ATTENDANT, "serve", "--model", SOURCE], free_ports(1)[0])
        ours.append(measure(server, texts, exact))
        for name, peer in peers.items():
            theirs[name].append(measure(peer.start(), texts, exact))
    chosen = " ".join(f"{name}: {peer}." for name, peer in peers.items())
    Rounds(ours, theirs, chosen).report("embeddings")


if __name__ == "__main__":
    main()
