"""t5-small at beam 4, with five times as many requests as it can answer."""

import argparse
import itertools
import time
from collections import Counter

from loadtests.traffic import Ask, closed_loop, latency_ms, meanwhile, open_loop, throughput
from loadtests.translation.contenders import attendant, configured
from loadtests.translation.corpus import add_corpus_options, read_corpus

FACTOR = 5
PEAK_CLIENTS = (32, 128)
SETTLE_S = 10
HEALTH_PAUSE_S = 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_options(parser)
    parser.add_argument("--seconds", type=float, default=40, help="of each run; default: 40")
    parser.add_argument("--replicas", type=int, help="in its own deployment; default: in none")
    args = parser.parse_args()
    asks = [
        Ask("sentence", "/v1/translate", {"text": text, "target": "de", "split_sentences": False})
        for text, _ in read_corpus(args)
    ]
    deployed = configured(threads=1, deployment={"min_replicas": args.replicas})
    with deployed if args.replicas else attendant() as server:
        peak = 0.0
        for clients in PEAK_CLIENTS:
            start = time.monotonic()
            outcomes = closed_loop(server.url, itertools.cycle(asks), clients, args.seconds)
            peak = max(peak, throughput(outcomes, start + SETTLE_S, start + args.seconds))
        ready = itertools.repeat(Ask("health", "/health/ready"))
        with meanwhile(server.url, ready, 1, HEALTH_PAUSE_S) as health:
            start = time.monotonic()
            outcomes = open_loop(server.url, itertools.cycle(asks), FACTOR * peak, args.seconds)

    useful = throughput(outcomes, start + SETTLE_S, start + args.seconds)
    refused = [each for each in outcomes if each.status == 429]
    print(f"Peak {peak:.1f} a second; at {FACTOR} times that, {useful:.1f} ({useful / peak:.0%})")
    print(f"Statuses: {dict(Counter(each.status for each in outcomes))}")
    print(f"429 after: p50 {latency_ms(refused, 50):.0f} ms, p99 {latency_ms(refused, 99):.0f} ms")
    statuses = {each.status for each in health}
    print(f"Health answered {statuses}, at the slowest in {latency_ms(health, 100):.0f} ms")


if __name__ == "__main__":
    main()
