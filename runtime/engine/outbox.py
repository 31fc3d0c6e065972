"""Hands a worker's outputs to their requests: at once, or under load in bursts.

In a burst, the event loop's code is fetched once into caches that the model has emptied, a stream's
tokens share one event, and the clients' next sources share a run of the encoder.
"""

import time
from dataclasses import replace

from attendant.runtime.engine.request import BeamSearchOutput, SamplerOutput
from attendant.runtime.engine.sequence import SequenceGroup

BURST_S = 0.1
BURST_REQUESTS = 12
"""With so many requests in the engine, each takes far longer than the wait for a burst."""


class Outbox:
    def __init__(self) -> None:
        self._held: dict[SequenceGroup, BeamSearchOutput | SamplerOutput] = {}
        self._burst = 0.0

    def add(self, group: SequenceGroup, output: BeamSearchOutput | SamplerOutput) -> None:
        """A reply's first and last tokens never wait."""
        if isinstance(output, SamplerOutput):
            if isinstance(earlier := self._held.pop(group, None), SamplerOutput):
                output = replace(output, tokens=[*earlier.tokens, *output.tokens])
            if output.is_last or len(output.tokens) == len(group.sampled):
                group.request.deliver(output)
                return
        self._held[group] = output

    def deliver(self, requests: int) -> None:
        """Deliver what is due, with so many requests in the engine. All workers share the clock."""
        burst = time.monotonic() // BURST_S
        if burst != self._burst or requests < BURST_REQUESTS:
            for group, output in self._held.items():
                group.request.deliver(output)
            self._held, self._burst = {}, burst
