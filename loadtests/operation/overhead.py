"""The CPU that a request costs outside the model: in HAProxy, Ray, HTTP, the task and the log."""

import argparse
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from attendant.core.system import usable_cores
from attendant.runtime.engine.pool import MAX_DEFAULT_THREADS
from attendant.service.serve.network import free_ports
from loadtests.closed_loop import drive
from loadtests.report import spread
from loadtests.server import ATTENDANT, Server, running
from loadtests.translation.corpus import add_corpus_options, read_corpus

CLIENTS = 32
IDLE_S = 3


def cpu_by_thread(server: Server) -> Counter[int]:
    """In milliseconds. Linux only: its `schedstat` is exact, where the usual counts are sampled."""
    used = Counter[int]()
    for process in server.processes():
        for thread in process.threads():
            counts = Path(f"/proc/{process.pid}/task/{thread.id}/schedstat").read_text()
            used[thread.id] = int(counts.split()[0]) // 10**6
    return used


def overhead_ms(server: Server, path: str, bodies: Sequence[Mapping[str, object]]) -> float:
    """Without the busiest threads, which are the workers, and what the idle server takes."""
    start = cpu_by_thread(server)
    time.sleep(IDLE_S)
    before = cpu_by_thread(server)
    run = drive(server.url + path, bodies, CLIENTS)
    used = sorted((cpu_by_thread(server) - before).values())
    workers, idle = min(usable_cores(), MAX_DEFAULT_THREADS), (before - start).total() / IDLE_S
    return (sum(used[:-workers]) - idle * run.seconds) / len(bodies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_options(parser)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    texts = [source for source, _ in read_corpus(args)]
    greedy = [{"text": text, "target": "de", "beam_size": 1} for text in texts[:400]]
    works: dict[str, tuple[str, Sequence[Mapping[str, object]]]] = {
        "An embedding": ("/v1/embeddings", [{"input": text} for text in texts[:1500]]),
        "A translation": ("/v1/translate", [body | {"source": "en"} for body in greedy]),
        "The same, with its language detected": ("/v1/translate", greedy),
    }
    with running([ATTENDANT, "serve"], free_ports(1)[0]) as server:
        for name, (path, bodies) in works.items():
            drive(server.url + path, bodies[: 2 * CLIENTS], CLIENTS)  # Warm up.
            found = [overhead_ms(server, path, bodies) for _ in range(args.rounds)]
            print(f"{name}: {spread(found)} ms")


if __name__ == "__main__":
    main()
