"""Who is decoded next, and in which lane: a fair queue, within the cache's budget."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from attendant.service.engine.batch import Decoding
from attendant.service.engine.request import Prompt, Request
from attendant.service.engine.search import BeamSearch
from attendant.service.errors import DeadlineError, EngineStoppedError

ENCODER_TOKENS = 512
"""Source tokens admitted in one step: the running rows stand still while they are encoded."""
MIN_LANE_ROWS = 4
"""With fewer rows for each lane, reading the weights is the cost, and one lane does it once."""


@dataclass
class Share:
    """What is reserved, by one request or by all."""

    rows: int = 0
    cache_bytes: int = 0

    def add(self, rows: int, cache_bytes: int) -> None:
        self.rows += rows
        self.cache_bytes += cache_bytes

    def fits(self, rows: int, cache_bytes: int, limit: "Share") -> bool:
        return (
            self.rows + rows <= limit.rows and self.cache_bytes + cache_bytes <= limit.cache_bytes
        )


@dataclass
class Progress(Share):
    admitted: int = 0


class Scheduler:
    """The request with the fewest rows goes next; among equals, the one served longest ago.

    No request takes more than half of the rows or of the budget, unless one prompt alone needs
    more. So a short request finds room at once beside a long one. Any thread may call any method.
    """

    def __init__(
        self, budget: Share, lanes: int, row_bytes: Callable[[int, int], int], end_token: int
    ) -> None:
        self.budget = budget
        self.reserved = Share()
        self.lane_rows = [0] * lanes
        self.running = True
        self._half = Share(budget.rows // 2, budget.cache_bytes // 2)
        self._row_bytes = row_bytes
        self._end_token = end_token
        self._requests: dict[Request, Progress] = {}
        self._changed = threading.Condition()

    def waiting(self) -> int:
        """How many prompts have no row yet."""
        with self._changed:
            return sum(map(self._unadmitted, self._requests))

    def cache_bytes(self, prompt: Prompt, beam_size: int) -> int:
        """What a prompt's beams take at their longest. The last token is never read."""
        target_tokens = len(prompt.start) + prompt.max_tokens - 1
        return beam_size * self._row_bytes(len(prompt.source), target_tokens)

    def add(self, request: Request) -> None:
        with self._changed:
            if not self.running:
                raise EngineStoppedError
            self._requests[request] = Progress()
            self._changed.notify_all()

    def admit(self, lane: int, patience_s: float = 0) -> list[Decoding]:
        """Reserve room for the prompts that join a lane's next step, waiting a while for any."""
        give_up = time.monotonic() + patience_s
        with self._changed:
            while not (joining := self._admit(lane)):
                if not self.running or time.monotonic() >= give_up:
                    return []
                self._changed.wait(give_up - time.monotonic())
            self._changed.notify_all()
            return joining

    def release(self, lane: int, decoding: Decoding) -> None:
        rows = decoding.request.options.beam_size
        with self._changed:
            self.lane_rows[lane] -= rows
            for share in (self.reserved, self._requests[decoding.request]):
                share.add(-rows, -decoding.cache_bytes)
            self._changed.notify_all()

    def stop(self) -> None:
        with self._changed:
            self.running = False
            for request in self._requests:
                request.fail(EngineStoppedError())
            self._changed.notify_all()

    def _admit(self, lane: int) -> list[Decoding]:
        self._sweep()
        ready = [request for request in self._requests if self._unadmitted(request)]
        quota = self._quota(lane) if ready else 0
        joining: list[Decoding] = []
        tokens = 0
        while ready and tokens < ENCODER_TOKENS and self.lane_rows[lane] < quota:
            request = min(ready, key=lambda request: self._requests[request].rows)
            ready.remove(request)
            held = self._requests[request]
            prompt, rows = request.prompts[held.admitted], request.options.beam_size
            cache_bytes = self.cache_bytes(prompt, rows)
            if held.rows and not held.fits(rows, cache_bytes, self._half):
                continue
            if not self.reserved.fits(rows, cache_bytes, self.budget):
                break  # Letting smaller prompts pass could keep this one waiting for ever.
            search = BeamSearch(prompt, request.options, self._end_token)
            joining.append(Decoding(request, held.admitted, search, cache_bytes))
            tokens += len(prompt.source)
            held.admitted += 1
            held.add(rows, cache_bytes)
            self.reserved.add(rows, cache_bytes)
            self.lane_rows[lane] += rows
            self._requests[request] = self._requests.pop(request)
            if self._unadmitted(request):
                ready.append(request)
        return joining

    def _quota(self, lane: int) -> float:
        """A lane admits while it has fewer rows than this: an even part, or all of a light load."""
        demand = 0
        for request, held in self._requests.items():
            beam_size = request.options.beam_size
            wanted = held.rows + beam_size * self._unadmitted(request)
            demand += min(wanted, max(self._half.rows, beam_size))
        demand, lanes = min(demand, self.budget.rows), len(self.lane_rows)
        if demand >= MIN_LANE_ROWS * lanes:
            return demand / lanes
        return demand if self.lane_rows[lane] == max(self.lane_rows) else 0

    def _sweep(self) -> None:
        """Fail what is past its deadline, and forget what is over."""
        now = time.monotonic()
        for request, held in list(self._requests.items()):
            if now > request.deadline:
                request.fail(DeadlineError())
            if not held.rows and not self._unadmitted(request):
                del self._requests[request]

    def _unadmitted(self, request: Request) -> int:
        return 0 if request.closed else len(request.prompts) - self._requests[request].admitted
