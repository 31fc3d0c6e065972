"""The search for a peer's best settings."""

import sys
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

FINALISTS = 3

Settings = TypeVar("Settings", bound=Hashable)


def best_of(candidates: Iterable[Settings], throughput: Callable[[Settings], float]) -> Settings:
    """Try every setting once, and the best few again, since one short run is noisy."""

    def attempt(settings: Settings) -> float:
        rate = throughput(settings)
        print(f"  trying the peer with {settings}: {rate:.1f} a second", file=sys.stderr)
        return rate

    rates = {settings: attempt(settings) for settings in candidates}
    finalists = sorted(rates, key=rates.__getitem__)[-FINALISTS:]
    return max(finalists, key=lambda settings: rates[settings] + attempt(settings))
