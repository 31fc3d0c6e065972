"""t5-small at beam 4, with five times as many requests as it can answer."""

import argparse
import itertools
import random
import time
from collections import Counter
from collections.abc import Sequence

from loadtests.report import Figures, spread
from loadtests.server import Server
from loadtests.traffic import Ask, closed_loop, latency_ms, meanwhile, open_loop, throughput
from loadtests.translation.contenders import attendant, configured
from loadtests.translation.corpus import add_corpus_options, read_corpus

FACTOR = 5
PEAK_CLIENTS = (32, 128)
SETTLE_S = 7
HEALTH_PAUSE_S = 0.2


def measure(server: Server, asks: Sequence[Ask], seconds: float) -> Figures:
    peak = 0.0
    for clients in PEAK_CLIENTS:
        start = time.monotonic()
        outcomes = closed_loop(server.url, itertools.cycle(asks), clients, seconds)
        peak = max(peak, throughput(outcomes, start + SETTLE_S, start + seconds))
    ready = itertools.repeat(Ask("health", "/health/ready"))
    with meanwhile(server.url, ready, 1, HEALTH_PAUSE_S) as health:
        start = time.monotonic()
        outcomes = open_loop(server.url, itertools.cycle(asks), FACTOR * peak, seconds)
    if others := Counter(e.status for e in [*outcomes, *health] if e.status not in (200, 429)):
        raise RuntimeError(f"some requests failed, by status: {dict(others)}")
    refused = [each for each in outcomes if each.status == 429]
    return {
        "Peak, requests/s": peak,
        "Share of it in overload": throughput(outcomes, start + SETTLE_S, start + seconds) / peak,
        **{f"Refusals, p{p} ms": latency_ms(refused, p) for p in (50, 99)},
        "Slowest health check, ms": latency_ms(health, 100),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_options(parser)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=22, help="of each run; default: 22")
    parser.add_argument("--replicas", type=int, help="in its own deployment; default: in none")
    args = parser.parse_args()
    asks = [
        Ask("sentence", "/v1/translate", {"text": text, "target": "de", "split_sentences": False})
        for text, _ in read_corpus(args)
    ]
    random.Random(0).shuffle(asks)  # The runs get through different parts of the list.
    deployed = configured(threads=1, deployment={"min_replicas": args.replicas})
    with deployed if args.replicas else attendant() as server:
        runs = [measure(server, asks, args.seconds) for _ in range(args.rounds)]
    for name in runs[0]:
        print(f"{name}: {spread([run[name] for run in runs])}")


if __name__ == "__main__":
    main()
