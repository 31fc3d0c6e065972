"""The engine: a thread for each lane, and a door for the event loop."""

import logging
import math
import threading
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager

from attendant.service.admission import ConcurrencyLimit
from attendant.service.engine.inbox import Inbox
from attendant.service.engine.lane import Lane
from attendant.service.engine.request import (
    Decoded,
    Hypothesis,
    Outcome,
    Prompt,
    Request,
    Sampling,
    SearchOptions,
    Written,
)
from attendant.service.errors import EngineError, InvalidRequestError

logger = logging.getLogger(__name__)

IDLE_S = 5.0
"""After this long without work, a lane's cache memory goes back to the system."""


class Engine:
    def __init__(self, lanes: Sequence[Lane], max_requests: int, stuck_s: float = math.inf) -> None:
        self._lanes = lanes
        self._stuck_s = stuck_s
        self._scheduler = lanes[0].scheduler
        self.context = lanes[0].cache.tokens
        """The most tokens that the decoder holds for one text."""
        end = self._scheduler.end_tokens[:1]
        self._canary = Prompt(end if lanes[0].cache.source.layers else (), end, max_tokens=1)
        self.rows = self._scheduler.budget.rows
        self.queue = ConcurrencyLimit(max_requests, "the model's queue")
        """Take a slot before tokenising, so that a refusal is cheap."""
        self._threads = [
            threading.Thread(target=self._serve, args=[lane], name="lane", daemon=True)
            for lane in lanes
        ]
        for thread in self._threads:
            thread.start()

    @property
    def running(self) -> bool:
        return self._scheduler.running

    @property
    def load(self) -> int:
        """The rows that its requests would fill, running or waiting."""
        return self._scheduler.demand()

    def stop_if_broken(self) -> None:
        """A thread cannot be ended, but its requests can be failed, and its replica replaced.

        A failure may be the fault of one input, so after one a canary request is run.
        """
        overdue = time.monotonic() - self._stuck_s
        if self.running and any((lane.busy_since or math.inf) < overdue for lane in self._lanes):
            logger.error("the engine is stuck in a step, and was stopped")
            self._scheduler.stop()
        if self.running and any(lane.has_failed for lane in self._lanes):
            for lane in self._lanes:
                lane.has_failed = False
            self._scheduler.add(
                Request([self._canary], SearchOptions(), math.inf, self._stop_if_failed)
            )

    async def decode(
        self, prompts: Sequence[Prompt], options: SearchOptions, deadline: float = math.inf
    ) -> AsyncGenerator[Sequence[Hypothesis]]:
        """Yield each prompt's hypotheses, in order. Closing the generator cancels the rest."""
        if not prompts:
            return
        early: dict[int, Sequence[Hypothesis]] = {}
        with self.submit(prompts, options, deadline) as inbox:
            for index in range(len(prompts)):
                while index not in early:
                    outcome = await inbox.take()
                    assert isinstance(outcome, Decoded)
                    early[outcome.index] = outcome.hypotheses
                yield early.pop(index)

    async def score(
        self, prompt: Prompt, tokens: Sequence[int], deadline: float = math.inf
    ) -> list[float]:
        """Forced decoding: the log-probability of each of `tokens`, as the prompt's output."""
        forced = Prompt(prompt.source, (*prompt.start, *tokens), max_tokens=0)
        options = SearchOptions(sampling=Sampling(temperature=0, log_probs=0, score_prompt=True))
        with self.submit([forced], options, deadline) as inbox:
            outcome = await inbox.take()
        assert isinstance(outcome, Written)
        return [token.log_prob or 0.0 for token in outcome.prompt[-len(tokens) :]]

    @contextmanager
    def submit(
        self, prompts: Sequence[Prompt], options: SearchOptions, deadline: float = math.inf
    ) -> Iterator[Inbox]:
        """Decode the prompts for the length of the block, and get the outcomes as they come."""
        self._check(prompts, options)
        inbox = Inbox()
        request = Request(prompts, options, deadline, inbox.deliver, dropped=inbox.dropped)
        self._scheduler.add(request)
        try:
            yield inbox
        finally:
            request.closed = True

    def close(self) -> None:
        self._scheduler.stop()
        for thread in self._threads:
            thread.join()

    def _stop_if_failed(self, canary: Outcome) -> None:
        if isinstance(canary, EngineError):
            logger.error("the model fails on every input, and its engine was stopped")
            self._scheduler.stop()

    def _check(self, prompts: Sequence[Prompt], options: SearchOptions) -> None:
        """Refuse what could never be admitted, and so would block the queue."""
        budget, beam_size = self._scheduler.budget, options.beam_size
        if beam_size > budget.rows:
            raise InvalidRequestError(
                f"beam_size {beam_size} is more than the model's {budget.rows} rows; "
                "lower it, or raise the model's max_rows",
                param="beam_size",
            )
        shapes = {(len(p.source), p.most_cached): p for p in prompts}
        needed = max(self._scheduler.cache_bytes(prompt, beam_size) for prompt in shapes.values())
        if needed > budget.cache_bytes:
            beams = f" at beam_size {beam_size}" if beam_size > 1 else ""
            raise InvalidRequestError(
                f"a text with its longest result needs {math.ceil(needed / 2**20)} MB of cache"
                f"{beams}, and the model can spare {budget.cache_bytes // 2**20} MB; ask for "
                f"fewer {'beams or ' if beams else ''}tokens, or raise the model's cache_mb",
                param="beam_size" if beams else None,
                code="cache_budget_exceeded",
            )

    def _serve(self, lane: Lane) -> None:
        try:
            while self.running:
                if not lane.step(IDLE_S):
                    lane.cache.trim()
        except Exception:
            logger.exception("the engine stopped")
        finally:
            lane.cores.release()
            self._scheduler.stop()
