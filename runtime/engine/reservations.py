"""The rows and the KV cache that are reserved: by a request, by its tenant, and by everyone.

A request or a tenant may hold half of what the others leave, so there is always room for one more.
A sampled reply reserves its cache as it grows, since it may fill the model's context and few ever
do. The banker's algorithm makes sure that all such replies can still reach their ends.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from attendant.runtime.engine.sequence import SequenceGroup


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


class Pool:
    """The reservations of a whole model or, with a `parent`, of one tenant or one request."""

    def __init__(self, budget: Capacity, parent: "Pool | None" = None) -> None:
        self._budget, self._parent = budget, parent
        self._halvings: int = 0 if parent is None else parent._halvings + 1
        self.most_rows = budget.rows >> self._halvings
        self.reserved = Capacity()
        self.stalled: dict[SequenceGroup, int] = {}
        """Replies that wait for cache which others of this pool hold, and for how many bytes."""
        self._growing: dict[SequenceGroup, Reservation] = {}
        self._backfilled: dict[SequenceGroup, Reservation] = {}
        self._longest = 0

    def upwards(self) -> Iterator["Pool"]:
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
