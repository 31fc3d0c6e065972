"""Who is decoded next, and in which lane: a fair queue, within the cache's budget."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from attendant.service.engine.decoding import Decoding, Search
from attendant.service.engine.request import Prompt, Request, SearchOptions
from attendant.service.engine.reservations import Capacity, Pool, Reservation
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
class _Progress:
    pools: list[Pool]
    """The request's own, its tenant's if it has one, and everyone's."""
    admitted: int = 0

    @property
    def rows(self) -> int:
        return self.pools[0].reserved.rows

    def rank(self) -> tuple[int, int]:
        return self.pools[1].reserved.rows, self.rows


class Scheduler:
    """The tenant with the fewest rows goes next, and of its requests the one with the fewest.

    Among equals it is the one served longest ago. A prompt that fits may pass one that does not.
    Any thread may call any method.
    """

    def __init__(
        self,
        budget: Capacity,
        lanes: int,
        row_bytes: Callable[[int, int], int],
        end_token: int,
        other_ends: Collection[int] = (),
    ) -> None:
        self.budget = budget
        self.lane_rows = [0] * lanes
        self.running = True
        self._row_bytes = row_bytes
        self.end_tokens = (end_token, *other_ends)
        self._tenants: dict[str | None, Pool] = {None: Pool(budget)}
        self.reserved = self._tenants[None].reserved
        self._requests: dict[Request, _Progress] = {}
        self._changed = threading.Condition()

    def waiting(self) -> int:
        """How many prompts have no row yet."""
        with self._changed:
            return sum(map(self._unadmitted, self._requests))

    def demand(self) -> int:
        """The rows that are held or waited for. A request counts as no more than half of all."""
        with self._changed:
            return sum(self._wanted(request, self.budget.rows // 2) for request in self._requests)

    def cache_bytes(self, prompt: Prompt, beam_size: int) -> int:
        """What a prompt's beams take at their longest."""
        return beam_size * self._row_bytes(len(prompt.source), prompt.most_cached)

    def add(self, request: Request) -> None:
        with self._changed:
            if not self.running:
                raise EngineStoppedError
            if request.tenant not in self._tenants:
                self._tenants[request.tenant] = Pool(self.budget, self._tenants[None])
            own = Pool(self.budget, self._tenants[request.tenant])
            self._requests[request] = _Progress(list(own.upwards()))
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
        room, grown = self._next_reservation(decoding.prompt, decoding.room)
        with self._changed:
            pools = self._requests[decoding.request].pools
            for pool in pools:
                pool.stalled.pop(decoding, None)
            if full := next((pool for pool in pools if not pool.may_grow(decoding, grown)), None):
                full.stalled[decoding] = grown.cache_bytes - decoding.cache_bytes
                return False
            for pool in pools:
                pool.grow(decoding, grown)
            decoding.room, decoding.cache_bytes = room, grown.cache_bytes
            self._changed.notify_all()
            return True

    def release(self, lane: int, decoding: Decoding) -> None:
        with self._changed:
            self.lane_rows[lane] -= decoding.request.options.beam_size
            for pool in self._requests[decoding.request].pools:
                pool.remove(decoding)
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
        blocked: dict[Pool, Reservation] = {}
        joining: list[Decoding] = []
        tokens = 0
        while ready and tokens < ENCODER_TOKENS and self.lane_rows[lane] < quota:
            ready.sort(key=lambda request: self._requests[request].rank())
            attempts = (self._reserve(ready.pop(0), blocked) for _ in range(len(ready)))
            if (decoding := next(filter(None, attempts), None)) is None:
                break
            joining.append(decoding)
            request = decoding.request
            tokens += len(decoding.prompt.source)
            self.lane_rows[lane] += request.options.beam_size
            self._requests[request] = self._requests.pop(request)
            if self._unadmitted(request):
                ready.append(request)
        return joining

    def _reserve(self, request: Request, blocked: dict[Pool, Reservation]) -> Decoding | None:
        """Admit a request's next prompt. `blocked` has the first that each pool had no room for."""
        progress, options = self._requests[request], request.options
        prompt = request.prompts[progress.admitted]
        room, new = self._first_reservation(prompt, options)
        for depth, pool in enumerate(progress.pools):
            if not pool.has_room(new):
                for each in progress.pools[: depth + 1]:  # Or its tenant's others would block it.
                    blocked.setdefault(each, new)
                return None
            if pool in blocked and not pool.may_backfill(new, blocked[pool]):
                return None
        search = self._search(prompt, options)
        decoding = Decoding(request, progress.admitted, search, new.cache_bytes, room=room)
        for pool in progress.pools:
            pool.add(decoding, new, backfilled=pool in blocked)
        progress.admitted += 1
        return decoding

    def _search(self, prompt: Prompt, options: SearchOptions) -> Search:
        if options.sampling:
            return Sampler(prompt, options.sampling, self.end_tokens)
        return BeamSearch(prompt, options, self.end_tokens[0], self.end_tokens[1:])

    def _first_reservation(self, prompt: Prompt, options: SearchOptions) -> tuple[int, Reservation]:
        if options.sampling:
            return self._next_reservation(prompt, len(prompt.start))
        most = self.cache_bytes(prompt, options.beam_size)
        return prompt.most_cached, Reservation(options.beam_size, most, most)

    def _next_reservation(self, prompt: Prompt, tokens: int) -> tuple[int, Reservation]:
        room = min(tokens + GROWTH_TOKENS, prompt.most_cached)
        new = Reservation(1, self._row_bytes(len(prompt.source), room), self.cache_bytes(prompt, 1))
        # Its last page may hold the rest too.
        return room if new.grows else prompt.most_cached, new

    def _quota(self, lane: int) -> float:
        """A lane admits while it has fewer rows than this: an even part, or all of a light load."""
        wanted: Counter[Pool] = Counter()
        for request, progress in self._requests.items():
            wanted[progress.pools[1]] += self._wanted(request, progress.pools[0].most_rows)
        usable = (min(n, max(pool.most_rows, pool.reserved.rows, 1)) for pool, n in wanted.items())
        demand, lanes = min(sum(usable), self.budget.rows), len(self.lane_rows)
        if demand >= MIN_LANE_ROWS * lanes:
            return demand / lanes
        return demand if self.lane_rows[lane] == max(self.lane_rows) else 0

    def _wanted(self, request: Request, most_rows: int) -> int:
        beam_size = request.options.beam_size
        rows = self._requests[request].rows + beam_size * self._unadmitted(request)
        return min(rows, max(most_rows, beam_size))

    def _sweep(self) -> None:
        """Fail what is past its deadline, and forget what is over."""
        now = time.monotonic()
        for request, progress in list(self._requests.items()):
            if now > request.deadline:
                request.fail(DeadlineError())
            if not progress.rows and not self._unadmitted(request):
                del self._requests[request]

    def _unadmitted(self, request: Request) -> int:
        return 0 if request.closed else len(request.prompts) - self._requests[request].admitted
