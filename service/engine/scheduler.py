"""Who is decoded next, and in which lane: a fair queue, within the cache's budget."""

import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

from attendant.service.engine.claims import Claim, Claims
from attendant.service.engine.decoding import Decoding, Search
from attendant.service.engine.request import Prompt, Request, SearchOptions
from attendant.service.engine.sampler import Sampler
from attendant.service.engine.search import BeamSearch
from attendant.service.errors import DeadlineError, EngineStoppedError

ENCODER_TOKENS = 512
"""Source tokens admitted in one step: the running rows stand still while they are encoded."""
MIN_LANE_ROWS = 4
"""With fewer rows for each lane, reading the weights is the cost, and one lane does it once."""
GROWTH_TOKENS = 256
"""A sampled reply reserves cache for so many tokens at a time. A beam search takes all at once."""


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
    most_bytes: int = 0
    """For its growing replies: half of the budget, or what the longest of them may need."""


class Scheduler:
    """The request with the fewest rows goes next; among equals, the one served longest ago.

    No request takes more than half of the rows or of the budget, unless one prompt alone needs
    more. So a short request finds room at once beside a long one. Any thread may call any method.
    """

    def __init__(
        self,
        budget: Share,
        lanes: int,
        row_bytes: Callable[[int, int], int],
        end_token: int,
        other_ends: Collection[int] = (),
    ) -> None:
        self.budget = budget
        self.reserved = Share()
        self.lane_rows = [0] * lanes
        self.running = True
        self._half = Share(budget.rows // 2, budget.cache_bytes // 2)
        self._row_bytes = row_bytes
        self._ends = (end_token, *other_ends)
        self._claims = Claims()
        self._stalled: set[Decoding] = set()
        """Those that wait for cache which other requests hold."""
        self._requests: dict[Request, Progress] = {}
        self._changed = threading.Condition()

    def waiting(self) -> int:
        """How many prompts have no row yet."""
        with self._changed:
            return sum(map(self._unadmitted, self._requests))

    def demand(self) -> int:
        """The rows that are held or waited for. A request counts as no more than it may hold."""
        with self._changed:
            demand = 0
            for request, held in self._requests.items():
                beam_size = request.options.beam_size
                wanted = held.rows + beam_size * self._unadmitted(request)
                demand += min(wanted, max(self._half.rows, beam_size))
            return demand

    def cache_bytes(self, prompt: Prompt, beam_size: int) -> int:
        """What a prompt's beams take at their longest."""
        return beam_size * self._row_bytes(len(prompt.source), prompt.most_cached)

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

    def extend(self, decoding: Decoding) -> bool:
        """Give more room to a reply that has filled its own, or have it wait."""
        room, claim = self._next_claim(decoding.prompt, decoding.room)
        more = claim.held - decoding.cache_bytes
        with self._changed:
            held = self._requests[decoding.request]
            self._stalled.discard(decoding)
            if not self._claims.of(decoding.request).leave_room(claim, held.most_bytes, decoding):
                return False
            fits = self.reserved.fits(0, more, self.budget)
            if not (fits and self._claims.leave_room(claim, self.budget.cache_bytes, decoding)):
                self._stalled.add(decoding)
                return False
            self._claims[decoding] = claim
            for share in (self.reserved, held):
                share.add(0, more)
            decoding.room, decoding.cache_bytes = room, claim.held
            self._changed.notify_all()
            return True

    def release(self, lane: int, decoding: Decoding) -> None:
        rows = decoding.request.options.beam_size
        with self._changed:
            self.lane_rows[lane] -= rows
            self._claims.pop(decoding, None)
            self._stalled.discard(decoding)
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
        may_grow = not self._stalled
        joining: list[Decoding] = []
        tokens = 0
        while ready and tokens < ENCODER_TOKENS and self.lane_rows[lane] < quota:
            request = min(ready, key=lambda request: self._requests[request].rows)
            ready.remove(request)
            held = self._requests[request]
            prompt, rows = request.prompts[held.admitted], request.options.beam_size
            room, claim = self._first_claim(prompt, request.options)
            cache_bytes = claim.held
            if held.rows and not held.fits(rows, cache_bytes, self._half):
                continue
            if not self.reserved.fits(rows, cache_bytes, self.budget):
                break  # Letting smaller prompts pass could keep this one waiting for ever.
            if grows := claim.held < claim.most:
                held.most_bytes = max(held.most_bytes, self._half.cache_bytes, claim.most)
                if not self._claims.of(request).leave_room(claim, held.most_bytes):
                    continue
                if not (may_grow and self._claims.leave_room(claim, self.budget.cache_bytes)):
                    may_grow = False  # Only what reserves all at once, and so is soon gone, passes.
                    continue
            search = self._search(prompt, request.options)
            joining.append(Decoding(request, held.admitted, search, cache_bytes, room=room))
            if grows:
                self._claims[joining[-1]] = claim
            tokens += len(prompt.source)
            held.admitted += 1
            held.add(rows, cache_bytes)
            self.reserved.add(rows, cache_bytes)
            self.lane_rows[lane] += rows
            self._requests[request] = self._requests.pop(request)
            if self._unadmitted(request):
                ready.append(request)
        return joining

    def _search(self, prompt: Prompt, options: SearchOptions) -> Search:
        if options.sampling:
            return Sampler(prompt, options.sampling, self._ends)
        return BeamSearch(prompt, options, self._ends[0], self._ends[1:])

    def _first_claim(self, prompt: Prompt, options: SearchOptions) -> tuple[int, Claim]:
        if options.sampling:
            return self._next_claim(prompt, len(prompt.start))
        most = self.cache_bytes(prompt, options.beam_size)
        return prompt.most_cached, Claim(most, most)

    def _next_claim(self, prompt: Prompt, tokens: int) -> tuple[int, Claim]:
        room = min(tokens + GROWTH_TOKENS, prompt.most_cached)
        claim = Claim(self._row_bytes(len(prompt.source), room), self.cache_bytes(prompt, 1))
        # Its last page may hold the rest too.
        return room if claim.held < claim.most else prompt.most_cached, claim

    def _quota(self, lane: int) -> float:
        """A lane admits while it has fewer rows than this: an even part, or all of a light load."""
        demand, lanes = min(self.demand(), self.budget.rows), len(self.lane_rows)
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
