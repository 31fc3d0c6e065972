"""Shares a lane's time among tenants, so that one's large batch does not slow another's tokens.

This is fair queuing by a virtual clock, as in Sheng et al. (2024), with seconds for their tokens.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from attendant.service.engine.decoding import Decoding

CREDIT_S = 1.0
"""A tenant that was idle is so far behind the busiest: enough for a short request."""
TOLERANCE_S = 0.1
FEW_TOKENS = 8
"""So few add little to a step, which has to read the weights anyway."""


class TimeShare:
    def __init__(self) -> None:
        self._used: dict[str | None, float] = {}
        self._floor = 0.0

    def choose(self, decodings: Sequence[Decoding]) -> Sequence[Decoding]:
        """Leave out the tenants that have had more time than another, and would slow this step."""
        if len({decoding.request.tenant for decoding in decodings}) < 2:
            return decodings
        tokens = _tokens_by_tenant(decodings)
        fair = min(map(self._clock, tokens)) + TOLERANCE_S
        due = {each for each in tokens if self._clock(each) <= fair or tokens[each] <= FEW_TOKENS}
        return [decoding for decoding in decodings if decoding.request.tenant in due]

    @contextmanager
    def charge(self, decodings: Sequence[Decoding]) -> Iterator[None]:
        """Divide the block's time among the tenants, by their tokens."""
        tokens = _tokens_by_tenant([each for each in decodings if each.request.tenant is not None])
        began = time.monotonic()
        yield
        seconds = time.monotonic() - began
        for tenant, count in tokens.items():
            self._used[tenant] = self._clock(tenant) + seconds * count / tokens.total()
        self._floor = max(self._used.values(), default=0) - CREDIT_S

    def _clock(self, tenant: str | None) -> float:
        return max(self._used.get(tenant, self._floor), self._floor)


def _tokens_by_tenant(decodings: Sequence[Decoding]) -> Counter[str | None]:
    tokens: Counter[str | None] = Counter()
    for decoding in decodings:
        tokens[decoding.request.tenant] += len(decoding.chunk()) or len(decoding.rows)
    return tokens
