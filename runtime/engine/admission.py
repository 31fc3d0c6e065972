"""Admission control: which waiting prompt joins which worker's batch, within the KV budget.

A prompt reserves its rows and its KV cache, so no running sequence need be preempted. A request
or a tenant may hold half of what the others leave, so there is always room for one more. A sampled
reply reserves its cache as it grows, since it may fill the model's context and few ever do. The
banker's algorithm makes sure that all such replies can still reach their ends.

With a back end that preempts, a prompt reserves only what its prefill takes. The scheduler then
finds the cache for its growth.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from attendant.core.errors import DeadlineError, EngineStoppedError
from attendant.runtime.engine.beam_search import BeamSearch
from attendant.runtime.engine.load_balancer import LoadBalancer
from attendant.runtime.engine.request import Prompt, Request, SearchOptions
from attendant.runtime.engine.sampler import Sampler
from attendant.runtime.engine.sequence import Search, SequenceGroup
from attendant.runtime.engine.speech_search import SpeechSearch

ENCODER_TOKENS = 512
"""The most source tokens admitted in one step. The running sequences wait for the encoder."""
GROWTH_TOKENS = 256
"""A sampled reply reserves cache for so many tokens at a time. A beam search takes all at once."""


@dataclass
class Capacity:
    """An amount of rows and of KV cache: a budget, or what is reserved of it."""

    rows: int = 0
    cache_bytes: int = 0

    def add(self, rows: int, cache_bytes: int) -> None:
        self.rows += rows
        self.cache_bytes += cache_bytes

    def fits(self, rows: int, cache_bytes: int, limit: "Capacity") -> bool:
        return (
            self.rows + rows <= limit.rows and self.cache_bytes + cache_bytes <= limit.cache_bytes
        )


class Reservation(NamedTuple):
    """The rows and the KV cache that one prompt holds, with all its beams."""

    rows: int
    cache_bytes: int
    most_bytes: int
    """What it takes at its longest."""

    @property
    def grows(self) -> bool:
        return self.cache_bytes < self.most_bytes


def is_safe_state(reservations: Collection[Reservation], budget: int) -> bool:
    """The banker's test: whether all can finish in turn, each with what the earlier ones freed."""
    free = budget - sum(each.cache_bytes for each in reservations)
    for _, held, most in sorted(reservations, key=lambda each: each.most_bytes - each.cache_bytes):
        if most - held > free:
            return False
        free += held
    return True


class ReservationPool:
    """The reservations of a whole model or, with a `parent`, of one tenant or one request."""

    def __init__(self, budget: Capacity, parent: "ReservationPool | None" = None) -> None:
        self._budget, self._parent = budget, parent
        self._halvings: int = 0 if parent is None else parent._halvings + 1
        self.most_rows = budget.rows >> self._halvings
        self.reserved = Capacity()
        self.stalled: dict[SequenceGroup, int] = {}
        """Replies that wait for cache which others of this pool hold, and for how many bytes."""
        self._growing: dict[SequenceGroup, Reservation] = {}
        self._backfilled: dict[SequenceGroup, Reservation] = {}
        self._longest = 0

    def upwards(self) -> Iterator["ReservationPool"]:
        yield self
        if self._parent:
            yield from self._parent.upwards()

    def has_room(self, new: Reservation) -> bool:
        """Whether `new` fits. Alone in its pool it may pass that limit, but not the budget."""
        is_alone = self._parent and not self.reserved.rows
        needed = new.cache_bytes + max(self.stalled.values(), default=0)
        if not (is_alone or self.reserved.fits(new.rows, needed, self._limit())):
            return False
        return not new.grows or (not self.stalled and self._is_safe(new))

    def may_backfill(self, new: Reservation, blocked: Reservation) -> bool:
        """Whether `new` may pass a prompt that has no room. All who pass leave room for that one,
        so it waits no longer than for those that were running before it."""
        passing = [new, *self._backfilled.values()]
        held = Capacity(sum(each.rows for each in passing), sum(e.most_bytes for e in passing))
        kept = blocked.most_bytes if new.grows else blocked.cache_bytes
        return held.fits(blocked.rows, kept, self._limit())

    def may_grow(self, group: SequenceGroup, grown: Reservation) -> bool:
        """Whether a reply may reserve more. The one that needs least always may."""
        more = grown.cache_bytes - group.cache_bytes
        fits = self._parent or self.reserved.fits(0, more, self._budget)
        return bool(fits) and self._is_safe(grown, replacing=group)

    def add(self, group: SequenceGroup, new: Reservation, *, backfilled: bool) -> None:
        self.reserved.add(new.rows, new.cache_bytes)
        if new.grows:
            self._growing[group] = new
            self._longest = max(self._longest, new.most_bytes)
        if backfilled:
            self._backfilled[group] = new

    def grow(self, group: SequenceGroup, grown: Reservation) -> None:
        self.reserved.add(0, grown.cache_bytes - group.cache_bytes)
        self._growing[group] = grown

    def remove(self, group: SequenceGroup) -> None:
        self.reserved.add(-group.request.options.beam_size, -group.cache_bytes)
        self.stalled.pop(group, None)
        self._backfilled.pop(group, None)
        self._growing.pop(group, None)
        if not self._growing:
            self._longest = 0

    def _limit(self) -> Capacity:
        if self._parent is None:
            return self._budget
        limit, used = self._parent._limit(), self._parent.reserved
        return Capacity(
            (limit.rows - used.rows + self.reserved.rows) // 2,
            (limit.cache_bytes - used.cache_bytes + self.reserved.cache_bytes) // 2,
        )

    def _is_safe(self, new: Reservation, replacing: SequenceGroup | None = None) -> bool:
        """The banker's test, within room for the longest growing reply and a share of the rest."""
        others = [each for group, each in self._growing.items() if group is not replacing]
        longest = max(self._longest, new.most_bytes)
        limit = longest + ((self._budget.cache_bytes - longest) >> self._halvings)
        return is_safe_state([*others, new], limit)


@dataclass
class _Progress:
    """How many of a request's prompts are admitted, and the pools that they count against."""

    pools: list[ReservationPool]
    """The request's own, its tenant's if it has one, and everyone's."""
    admitted: int = 0

    @property
    def rows(self) -> int:
        return self.pools[0].reserved.rows

    def rank(self) -> tuple[int, int]:
        return self.pools[1].reserved.rows, self.rows


class Admission:
    """A model's waiting queue. A prompt leaves it once its rows and its KV cache are reserved.

    The tenant with the fewest rows goes next, and of its requests the one with the fewest. Among
    equals it is the one served longest ago. A prompt that fits may pass one that does not.
    Any thread may call any method.
    """

    def __init__(
        self,
        budget: Capacity,
        workers: int,
        row_bytes: Callable[[int, int], int],
        end_tokens: Collection[int],
        *,
        preempts: bool = False,
    ) -> None:
        self._preempts = preempts
        self.budget = budget
        self.worker_rows = [0] * workers
        self._sources: list[list[int]] = [[] for _ in range(workers)]
        """The source lengths in each worker's batch."""
        self.running = True
        self._row_bytes = row_bytes
        self._end_tokens = end_tokens
        self._tenants: dict[str | None, ReservationPool] = {None: ReservationPool(budget)}
        self.reserved = self._tenants[None].reserved
        self._requests: dict[Request, _Progress] = {}
        self._changed = threading.Condition()

    @property
    def requests(self) -> int:
        """How many run or wait."""
        return len(self._requests)

    def waiting(self) -> int:
        """How many prompts have no row yet."""
        with self._changed:
            return sum(map(self._unadmitted, self._requests))

    def demand(self) -> int:
        """The rows that are held or waited for. A request counts as no more than half of all."""
        with self._changed:
            return sum(self._wanted(request, self.budget.rows // 2) for request in self._requests)

    def cache_bytes(self, prompt: Prompt, beam_size: int) -> int:
        """The KV cache that a prompt's beams take at their longest."""
        return beam_size * self._row_bytes(len(prompt.source), prompt.max_cached)

    def add(self, request: Request) -> None:
        with self._changed:
            if not self.running:
                raise EngineStoppedError
            if request.tenant not in self._tenants:
                self._tenants[request.tenant] = ReservationPool(self.budget, self._tenants[None])
            own = ReservationPool(self.budget, self._tenants[request.tenant])
            self._requests[request] = _Progress(list(own.upwards()))
            self._changed.notify_all()

    def admit(self, worker: int, timeout_s: float = 0) -> list[SequenceGroup]:
        """Reserve memory for the prompts that join a worker's batch, waiting a while for any."""
        give_up = time.monotonic() + timeout_s
        with self._changed:
            while not (joining := self._admit(worker)):
                if not self.running or time.monotonic() >= give_up:
                    return []
                self._changed.wait(give_up - time.monotonic())
            self._changed.notify_all()
            return joining

    def extend(self, group: SequenceGroup) -> bool:
        """Grow the reservation of a reply that has filled it. False if the reply has to wait."""
        capacity, grown = self._next_reservation(group.prompt, group.capacity)
        with self._changed:
            pools = self._requests[group.request].pools
            for pool in pools:
                pool.stalled.pop(group, None)
            if full := next((pool for pool in pools if not pool.may_grow(group, grown)), None):
                full.stalled[group] = grown.cache_bytes - group.cache_bytes
                return False
            for pool in pools:
                pool.grow(group, grown)
            group.capacity, group.cache_bytes = capacity, grown.cache_bytes
            self._changed.notify_all()
            return True

    def release(self, worker: int, group: SequenceGroup) -> None:
        with self._changed:
            self.worker_rows[worker] -= group.request.options.beam_size
            self._sources[worker].remove(len(group.prompt.source))
            for pool in self._requests[group.request].pools:
                pool.remove(group)
            self._changed.notify_all()

    def stop(self) -> None:
        with self._changed:
            self.running = False
            for request in self._requests:
                request.fail(EngineStoppedError())
            self._changed.notify_all()

    def _admit(self, worker: int) -> list[SequenceGroup]:
        self._expire()
        if self.reserved.rows == self.budget.rows:
            return []
        ready = [request for request in self._requests if self._unadmitted(request)]
        if not ready:
            return []
        balancer = LoadBalancer(self.worker_rows, self._sources, self._usable_rows())
        blocked: dict[ReservationPool, Reservation] = {}
        joining: list[SequenceGroup] = []
        tokens = 0
        while ready and tokens < ENCODER_TOKENS and self.reserved.rows < self.budget.rows:
            ready.sort(key=lambda request: self._requests[request].rank())
            offered = (ready.pop(0) for _ in range(len(ready)))
            attempts = (self._reserve(r, blocked) for r in offered if balancer.assigns(r, worker))
            if (group := next(filter(None, attempts), None)) is None:
                break
            joining.append(group)
            request = group.request
            tokens += len(group.prompt.source)
            self.worker_rows[worker] += request.options.beam_size
            self._sources[worker].append(len(group.prompt.source))
            balancer.add(worker, request)
            self._requests[request] = self._requests.pop(request)
            if self._unadmitted(request):
                ready.append(request)
        return joining

    def _reserve(
        self, request: Request, blocked: dict[ReservationPool, Reservation]
    ) -> SequenceGroup | None:
        """Admit a request's next prompt. `blocked` has each pool's first that did not."""
        progress, options = self._requests[request], request.options
        prompt = request.prompts[progress.admitted]
        capacity, new = self._first_reservation(prompt, options)
        for depth, pool in enumerate(progress.pools):
            if not pool.has_room(new):
                for each in progress.pools[: depth + 1]:  # Or its tenant's others would block it.
                    blocked.setdefault(each, new)
                return None
            if pool in blocked and not pool.may_backfill(new, blocked[pool]):
                return None
        search = self._search(prompt, options)
        group = SequenceGroup(request, progress.admitted, search, new.cache_bytes, capacity)
        for pool in progress.pools:
            pool.add(group, new, backfilled=pool in blocked)
        progress.admitted += 1
        return group

    def _search(self, prompt: Prompt, options: SearchOptions) -> Search:
        if options.sampling:
            return Sampler(prompt, options.sampling, self._end_tokens)
        return (SpeechSearch if options.speech else BeamSearch)(prompt, options, self._end_tokens)

    def _first_reservation(self, prompt: Prompt, options: SearchOptions) -> tuple[int, Reservation]:
        if self._preempts:
            held = options.beam_size * self._row_bytes(len(prompt.source), len(prompt.start))
            return prompt.max_cached, Reservation(options.beam_size, held, held)
        if options.sampling:
            return self._next_reservation(prompt, len(prompt.start))
        most = self.cache_bytes(prompt, options.beam_size)
        return prompt.max_cached, Reservation(options.beam_size, most, most)

    def _next_reservation(self, prompt: Prompt, tokens: int) -> tuple[int, Reservation]:
        capacity = min(tokens + GROWTH_TOKENS, prompt.max_cached)
        new = Reservation(
            1, self._row_bytes(len(prompt.source), capacity), self.cache_bytes(prompt, 1)
        )
        # Its last page may hold the rest too.
        return capacity if new.grows else prompt.max_cached, new

    def _usable_rows(self) -> int:
        """The rows that the requests would fill now, within their shares."""
        wanted: Counter[ReservationPool] = Counter()
        for request, progress in self._requests.items():
            wanted[progress.pools[1]] += self._wanted(request, progress.pools[0].most_rows)
        usable = (min(n, max(pool.most_rows, pool.reserved.rows, 1)) for pool, n in wanted.items())
        return min(sum(usable), self.budget.rows)

    def _wanted(self, request: Request, most_rows: int) -> int:
        beam_size = request.options.beam_size
        rows = self._requests[request].rows + beam_size * self._unadmitted(request)
        return min(rows, max(most_rows, beam_size))

    def _expire(self) -> None:
        """Fail what is past its deadline, and forget what is over."""
        now = time.monotonic()
        for request, progress in list(self._requests.items()):
            if now > request.deadline:
                request.fail(DeadlineError())
            if not progress.rows and not self._unadmitted(request):
                del self._requests[request]

    def _unadmitted(self, request: Request) -> int:
        return 0 if request.closed else len(request.prompts) - self._requests[request].admitted
