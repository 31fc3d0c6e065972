"""Sentences that arrive at random, at 70% of the peer's capacity."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import cycle

from attendant.runtime.bundle.files import Device
from loadtests.closed_loop import drive
from loadtests.report import Figures, Rounds
from loadtests.server import Server
from loadtests.traffic import Ask, latency_ms, open_loop
from loadtests.translation.contenders import attendant, best_peer
from loadtests.translation.corpus import Pairs, bodies_for

LOAD = 0.7
CLIENTS = 32
"""To warm up, and for the range of the peer's batches."""
RUN_S, TRIAL_S = 20, 8


def latencies(
    server: AbstractContextManager[Server], corpus: Pairs, rate: float, seconds: float
) -> Figures:
    bodies = bodies_for(corpus, beam_size=1)
    with server as running:
        drive(f"{running.url}/v1/translate", bodies[-CLIENTS:], CLIENTS)  # Warm up.
        asks = (Ask("sentence", "/v1/translate", body) for body in cycle(bodies))
        outcomes = open_loop(running.url, asks, rate, seconds)
    if failed := sum(not each.is_whole for each in outcomes):
        raise RuntimeError(f"{failed} of {len(outcomes)} requests failed")
    return {"arrivals/s": rate, **{f"p{p} ms": latency_ms(outcomes, p) for p in (50, 95, 99)}}


def compare(corpus: Pairs, rounds: int, capacity: Callable[[], float], device: Device) -> Rounds:
    """`capacity` is measured anew for each round, since the machine's speed may drift.

    The settings that give the peer its capacity need not give it its shortest tail.
    """
    first = LOAD * capacity()
    peer = best_peer(
        CLIENTS, lambda peer: 1000 / latencies(peer.start(device), corpus, first, TRIAL_S)["p95 ms"]
    )
    ours, theirs = [], []
    for rate in (LOAD * capacity() for _ in range(rounds)):
        ours.append(latencies(attendant(device), corpus, rate, RUN_S))
        theirs.append(latencies(peer.start(device), corpus, rate, RUN_S))
    return Rounds(ours, {"CTranslate2": theirs}, f"The peer: {peer}.")
