"""Attendant beside CTranslate2 when sentences arrive at random, at 70% of the peer's capacity."""

import argparse
from contextlib import AbstractContextManager

from loadtests.closed_loop import drive
from loadtests.report import Figures, table
from loadtests.server import Server
from loadtests.traffic import Ask, latency_ms, open_loop
from loadtests.translation.compare import WORKLOADS, Pairs, add_corpus_options, measure, read_corpus
from loadtests.translation.contenders import attendant, best_peer

LOAD = 0.7
WORK = WORKLOADS["greedy"]
TRIAL_SENTENCES = 250
TRIAL_S = 6


def latencies(
    server: AbstractContextManager[Server], corpus: Pairs, rate: float, seconds: float
) -> Figures:
    options = {"target": "de", "beam_size": WORK.beam_size, "split_sentences": False}
    bodies = [{"text": source, **options} for source, _ in corpus]
    with server as running:
        drive(f"{running.url}/v1/translate", bodies[-WORK.clients :], WORK.clients)  # Warm up.
        asks = (Ask("sentence", "/v1/translate", body) for body in bodies)
        outcomes = open_loop(running.url, asks, rate, seconds)
    if failed := sum(not each.is_whole for each in outcomes):
        raise RuntimeError(f"{failed} of {len(outcomes)} requests failed")
    return {"arrivals/s": rate, **{f"p{p} ms": latency_ms(outcomes, p) for p in (50, 95, 99)}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_options(parser)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20, help="of each run; default: 20")
    args = parser.parse_args()
    corpus = read_corpus(args)
    trial = corpus[:TRIAL_SENTENCES]
    fastest = best_peer(WORK.clients, lambda peer: measure(peer.start(), WORK, trial)["requests/s"])

    def rate() -> float:
        """Measured anew for each round, since the machine's speed may drift."""
        return LOAD * measure(fastest.start(), WORK, corpus[: 2 * TRIAL_SENTENCES])["requests/s"]

    # What gives the peer its capacity need not give it its shortest tail.
    first = rate()
    quickest = best_peer(
        WORK.clients, lambda peer: 1000 / latencies(peer.start(), corpus, first, TRIAL_S)["p95 ms"]
    )
    ours, theirs = [], []
    for each in (rate() for _ in range(args.rounds)):
        ours.append(latencies(attendant(), corpus, each, args.seconds))
        theirs.append(latencies(quickest.start(), corpus, each, args.seconds))
    print(f"The peer's capacity: {fastest}. Its latency: {quickest}.\n")
    print(table(ours, {"CTranslate2": theirs}))


if __name__ == "__main__":
    main()
