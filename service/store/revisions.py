"""A record that replicas change without a lock, as a tenant's glossary or translation memory.

Each change is a whole new revision under the next number, which only one writer can create.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

from attendant.core.errors import ConflictError
from attendant.service.store.store import RecordT, Store

ATTEMPTS = 50


@dataclass(frozen=True)
class Revisions(Generic[RecordT]):
    store: Store
    kind: type[RecordT]
    section: str
    subject: str
    """What an error message calls the record."""

    def number(self) -> int:
        """The number of the latest revision, or 0 if there is none."""
        return int(max(self.store.names(self.section), default=0))

    def read(self) -> tuple[int, RecordT | None]:
        """The latest revision, with its number."""
        while number := self.number():
            if record := self.store.read(self.kind, self._key(number), self.subject):
                return number, record
        return 0, None

    def update(self, change: Callable[[RecordT | None], RecordT], *, anew: bool = False) -> RecordT:
        """Store `change` of the latest revision, or with `anew` of none. It may be called again."""
        for _ in range(ATTEMPTS):
            number, record = (self.number(), None) if anew else self.read()
            changed = change(record)
            is_ours = self.store.objects.create(
                self._key(number + 1), changed.model_dump_json().encode()
            )
            # The number may have been free because a later revision had replaced its owner.
            numbers = self._numbers() if is_ours else []
            if number and numbers == [number + 1]:  # The record was deleted meanwhile.
                self.store.objects.delete(self._key(number + 1))
            elif numbers[-1:] == [number + 1]:
                for older in numbers[:-1]:
                    self.store.objects.delete(self._key(older))
                return changed
        raise ConflictError("other changes kept coming first; try again", code="update_conflict")

    def delete(self) -> None:
        self.store.objects.delete(self.store.key(self.section))

    def _numbers(self) -> list[int]:
        return list(map(int, self.store.names(self.section)))

    def _key(self, number: int) -> str:
        return self.store.key(self.section, f"{number:012}.json")
