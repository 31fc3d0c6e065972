"""The rows and the KV cache that are reserved: by a request, by its tenant, and by everyone.

A request or a tenant may hold half of what the others leave, so there is always room for one more.
A sampled reply reserves its cache as it grows, since it may fill the model's context and few ever
do. The banker's algorithm makes sure that all such replies can still reach their ends.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from attendant.service.engine.decoding import Decoding


@dataclass
class Capacity:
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
    """Of one prompt, with all its beams."""

    rows: int
    cache_bytes: int
    most_bytes: int
    """What it takes at its longest."""

    @property
    def grows(self) -> bool:
        return self.cache_bytes < self.most_bytes


def can_all_end(reservations: Collection[Reservation], budget: int) -> bool:
    """True if they can one after the other, each with what the earlier ones gave back."""
    free = budget - sum(each.cache_bytes for each in reservations)
    for _, held, most in sorted(reservations, key=lambda each: each.most_bytes - each.cache_bytes):
        if most - held > free:
            return False
        free += held
    return True


class Pool:
    """Everyone's reservations, or within a `parent` those of one tenant or one request."""

    def __init__(self, budget: Capacity, parent: "Pool | None" = None) -> None:
        self._budget, self._parent = budget, parent
        self._halvings: int = 0 if parent is None else parent._halvings + 1
        self.most_rows = budget.rows >> self._halvings
        self.reserved = Capacity()
        self.stalled: dict[Decoding, int] = {}
        """Replies that wait for cache which others of this pool hold, and for how many bytes."""
        self._growing: dict[Decoding, Reservation] = {}
        self._backfilled: dict[Decoding, Reservation] = {}
        self._longest = 0

    def upwards(self) -> Iterator["Pool"]:
        yield self
        if self._parent:
            yield from self._parent.upwards()

    def has_room(self, new: Reservation) -> bool:
        """A prompt that is alone in its pool may pass the pool's limit, but not the budget."""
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

    def may_grow(self, decoding: Decoding, grown: Reservation) -> bool:
        """Each pool favours the reply that needs least, so one can always go on."""
        more = grown.cache_bytes - decoding.cache_bytes
        fits = self._parent or self.reserved.fits(0, more, self._budget)
        return bool(fits) and self._is_safe(grown, replacing=decoding)

    def add(self, decoding: Decoding, new: Reservation, *, backfilled: bool) -> None:
        self.reserved.add(new.rows, new.cache_bytes)
        if new.grows:
            self._growing[decoding] = new
            self._longest = max(self._longest, new.most_bytes)
        if backfilled:
            self._backfilled[decoding] = new

    def grow(self, decoding: Decoding, grown: Reservation) -> None:
        self.reserved.add(0, grown.cache_bytes - decoding.cache_bytes)
        self._growing[decoding] = grown

    def remove(self, decoding: Decoding) -> None:
        self.reserved.add(-decoding.request.options.beam_size, -decoding.cache_bytes)
        self.stalled.pop(decoding, None)
        self._backfilled.pop(decoding, None)
        self._growing.pop(decoding, None)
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

    def _is_safe(self, new: Reservation, replacing: Decoding | None = None) -> bool:
        """Growing replies get room for the longest of them, and half of the rest."""
        others = [each for decoding, each in self._growing.items() if decoding is not replacing]
        longest = max(self._longest, new.most_bytes)
        limit = longest + ((self._budget.cache_bytes - longest) >> self._halvings)
        return can_all_end([*others, new], limit)
