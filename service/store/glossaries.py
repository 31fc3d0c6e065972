"""A tenant's stored glossaries."""

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from attendant.core.errors import DamagedError, NotFoundError, TooLargeError, quote
from attendant.service.store.records import Dictionary, GlossaryRecord
from attendant.service.store.revisions import Revisions
from attendant.service.store.store import Store

MAX_GLOSSARIES = 1000
_SECTION = "glossaries"
_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Glossaries:
    """Its methods block."""

    store: Store
    max_bytes: int
    """For all of them together."""

    def create(self, name: str, dictionaries: Sequence[Dictionary]) -> GlossaryRecord:
        if len(self._sizes()) >= MAX_GLOSSARIES:
            fault = f"a tenant has at most {MAX_GLOSSARIES:,} glossaries; delete some"
            raise TooLargeError(fault, code="quota_exceeded")
        record = GlossaryRecord(
            tenant=self.store.tenant,
            id=str(uuid.uuid4()),
            name=name,
            dictionaries=list(dictionaries),
        )
        return self._revisions(record.id).update(lambda _: self._within_limit(record))

    def get(self, glossary: str) -> GlossaryRecord:
        return _found(self._revisions(glossary).read()[1], glossary)

    def all(self) -> list[GlossaryRecord]:
        """The glossaries, oldest first, without those that are damaged."""
        return sorted(self._each(), key=lambda record: (record.created, record.id))

    def update(
        self,
        glossary: str,
        name: str | None = None,
        change: Callable[[list[Dictionary]], list[Dictionary]] = list,
    ) -> GlossaryRecord:
        """Rename a glossary, or change its dictionaries."""

        def changed(stored: GlossaryRecord | None) -> GlossaryRecord:
            record = _found(stored, glossary)
            update = {"name": name or record.name, "dictionaries": change(record.dictionaries)}
            return self._within_limit(record.model_copy(update=update))

        return self._revisions(glossary).update(changed)

    def delete(self, glossary: str) -> None:
        with suppress(DamagedError):
            self.get(glossary)
        self._revisions(glossary).delete()

    def _each(self) -> Iterator[GlossaryRecord]:
        for glossary in self._sizes():
            with suppress(DamagedError, NotFoundError):
                yield self.get(glossary)

    def _sizes(self) -> dict[str, int]:
        entries = self.store.objects.entries(self.store.key(_SECTION))
        return {PurePosixPath(entry.key).parent.name: entry.size for entry in entries}

    def _within_limit(self, record: GlossaryRecord) -> GlossaryRecord:
        sizes = self._sizes() | {record.id: len(record.model_dump_json().encode())}
        if sum(sizes.values()) > self.max_bytes:
            raise TooLargeError(
                f"the glossaries would take over {self.max_bytes:,} bytes; delete some, or raise "
                "limits.glossary_bytes",
                code="quota_exceeded",
            )
        return record

    def _revisions(self, glossary: str) -> Revisions[GlossaryRecord]:
        if not _ID.fullmatch(glossary):
            raise _missing(glossary)
        section, subject = f"{_SECTION}/{glossary}", f"the glossary {quote(glossary)}"
        return Revisions(self.store, GlossaryRecord, section, subject)


def _found(record: GlossaryRecord | None, glossary: str) -> GlossaryRecord:
    if record is None:
        raise _missing(glossary)
    return record


def _missing(glossary: str) -> NotFoundError:
    fault = f"there is no glossary {quote(glossary)}"
    return NotFoundError(fault, param="glossary_id", code="glossary_not_found")
