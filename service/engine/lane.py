"""A lane decodes its own batch over its own cache. Each step is schedule, run, advance.

Under load every core has a lane, and no thread waits for another. A lane that is alone runs each
operator on all the cores instead.
"""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from attendant.export.runtime.cache import RowCopy
from attendant.export.runtime.prefixes import Prefixes
from attendant.export.runtime.runner import Runner
from attendant.export.runtime.step import Prediction
from attendant.models.errors import AttendantError
from attendant.service.engine.batch import Batch
from attendant.service.engine.decoding import Decoding
from attendant.service.engine.gate import Gate, TimeSlice
from attendant.service.engine.reading import Reader
from attendant.service.engine.request import Decoded, Request
from attendant.service.engine.scheduler import Scheduler
from attendant.service.engine.time_share import TimeShare
from attendant.service.errors import EngineError
from attendant.service.metrics import EngineMetrics

logger = logging.getLogger(__name__)

STALL_S = 0.01
"""Between a lane's tries, while all of its rows wait for cache that another lane holds."""
FEW_ROWS = 3
"""Up to here a step waits for memory, and a wrong draft costs next to nothing."""


@dataclass(frozen=True)
class Runners:
    """Two ways to run over one cache."""

    alone: Runner
    beside_others: Runner


class Lane:
    def __init__(
        self,
        number: int,
        runners: Runners,
        scheduler: Scheduler,
        gate: Gate,
        metrics: EngineMetrics,
        prefixes: Prefixes | None = None,
    ) -> None:
        self.runners = runners
        self.scheduler = scheduler
        self.cache = runners.alone.cache
        self.batch = Batch()
        self._reader = Reader(self.cache.target, prefixes)
        self._number = number
        self.cores = TimeSlice(gate)
        self._time_share = TimeShare()
        self._metrics = metrics
        self.busy_since: float | None = None
        """When its step began, or its wait for the cores, which a stuck graph model may hold."""
        self.has_failed = False
        """Whether the model has failed on a request. The engine's health check resets this."""

    def step(self, patience_s: float = 0) -> bool:
        """Decode a token for every row. With no rows, wait so long for some, or return false."""
        self._retire()
        self.busy_since = None
        if not self.batch.owners:
            self.cores.release()
        joining = self._schedule(0 if self.batch.owners else patience_s)
        if not self.batch.owners:
            return False
        self.busy_since = time.monotonic()
        is_alone = self.scheduler.lane_rows[self._number] == self.scheduler.reserved.rows
        runner = self.runners.alone if is_alone else self.runners.beside_others
        with self.cores.step(runner.threads), self._metrics.step_seconds.time():
            self.busy_since = time.monotonic()
            self._encode(runner, joining)
            self._retire()
            able = list(filter(self._has_room, self.batch.decodings))
            due = self._reader.choose(self._time_share.choose(able))
            with self._time_share.charge(due):
                self._advance(due, self._run(runner, due))
            self._retire()
        if not due:
            self.cores.release()
            time.sleep(min(patience_s, STALL_S))
        return True

    def _schedule(self, patience_s: float) -> list[Decoding]:
        joining = self.scheduler.admit(self._number, patience_s)
        for decoding in joining:
            self.batch.add(decoding)
            self._metrics.prompt_tokens.inc(len(decoding.prompt.source or decoding.prompt.start))
            if decoding.index == 0:
                self._metrics.queue_seconds.observe(time.monotonic() - decoding.request.submitted)
        return joining

    def _encode(self, runner: Runner, joining: Sequence[Decoding]) -> None:
        if not joining:
            return
        try:
            runner.encode({decoding.rows[0]: decoding.prompt.source for decoding in joining})
        except Exception:
            if len(joining) == 1:
                self._blame(joining[0].request)
            else:
                for decoding in joining:
                    self._encode(runner, [decoding])

    def _has_room(self, decoding: Decoding) -> bool:
        return decoding.length < decoding.room or self.scheduler.extend(decoding)

    def _run(self, runner: Runner, due: Sequence[Decoding]) -> dict[int, Prediction]:
        """Predictions by row. If the batch fails, each row runs alone to find whose fault it is."""
        boldness = (3 if len(due) <= FEW_ROWS else 1) if runner.takes_drafts else 0
        queries = self.batch.queries(due, boldness)
        if not queries:
            return {}
        self._metrics.batch_rows.observe(len(queries))
        try:
            return dict(zip((query.row for query in queries), runner.step(queries), strict=True))
        except Exception:
            predictions = {}
            for query in queries:
                try:
                    predictions[query.row] = runner.step([query])[0]
                except Exception:
                    self._blame(self.batch.owners[query.row].request)
            return predictions

    def _advance(self, due: Sequence[Decoding], predictions: dict[int, Prediction]) -> None:
        forks = []
        for decoding in due:
            if decoding.is_over:
                continue
            try:
                forks += self._advance_one(decoding, [predictions[row] for row in decoding.rows])
            except AttendantError as error:
                decoding.request.fail(error)
            except Exception:
                self._blame(decoding.request)
        self.cache.copy(forks)

    def _advance_one(self, decoding: Decoding, own: Sequence[Prediction]) -> list[RowCopy]:
        if not all(math.isfinite(prediction.log_probs[0]) for prediction in own):
            self.has_failed = True
            raise EngineError("the model's scores for this request are not finite")
        if decoding.unread:
            decoding.search.read(decoding.length, own[0])
            decoding.length += len(decoding.chunk())
            self._reader.keep(decoding)
            if decoding.unread:
                return []
        else:
            decoding.length += 1
        forks = self.batch.advance(decoding, own)
        self._time(decoding)
        if outcome := decoding.search.outcome(decoding.index, decoding.cached_tokens):
            best = outcome.hypotheses[0] if isinstance(outcome, Decoded) else outcome
            self._metrics.completion_tokens.inc(len(best.tokens))
            decoding.request.deliver(outcome)
            if own[0].after_drafts:
                decoding.length += len(best.tokens) - 1
                self.cache.target.lengths[decoding.rows] = decoding.length
        return forks

    def _time(self, decoding: Decoding) -> None:
        now = time.monotonic()
        if decoding.advanced is not None:
            self._metrics.between_tokens_seconds.observe(now - decoding.advanced)
        elif decoding.index == 0:
            self._metrics.first_token_seconds.observe(now - decoding.request.submitted)
        decoding.advanced = now

    def _retire(self) -> None:
        """Free the rows of what has ended, failed or been cancelled."""
        leaving = {d for d in self.batch.decodings if d.is_over}
        moves, emptied = self.batch.compact(leaving)
        self.cache.copy(moves)
        self.cache.clear(emptied)
        for decoding in leaving:
            self.scheduler.release(self._number, decoding)

    def _blame(self, request: Request) -> None:
        self.has_failed = True
        if not request.closed:
            logger.exception("the model failed", extra={"fields": {"request_id": request.id}})
            request.fail(EngineError("the model failed on this request; the server's log says why"))
