"""The translation memory: a tenant's approved translations, used in place of the model."""

import asyncio
import logging
import time
import unicodedata
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import lru_cache

from attendant.core.concurrency import offload
from attendant.core.errors import AttendantError, TooLargeError
from attendant.core.languages import are_written_alike, subtags
from attendant.core.warnings import ResultWarning
from attendant.service.store.records import MemoryRecord
from attendant.service.store.revisions import Revisions
from attendant.service.store.store import Store
from attendant.service.tasks.translation.results import TranslationChunk
from attendant.service.tasks.translation.sentences import Span, sentences, trimmed
from attendant.service.tasks.translation.spans import MARKER, ProtectedText, SpanKind

FRESH_S = 2
"""How long a replica uses a memory before it asks the store whether another has changed it."""
WAIT_S = 1
"""How long a request waits for that answer, if the replica has an older copy."""
CACHED_PAIRS = 16
UNAVAILABLE = ResultWarning(
    "memory_unavailable",
    "the translation memory cannot be read, so the model translated everything",
)

Unit = dict[str, str]
"""A segment, by its languages."""
logger = logging.getLogger(__name__)


class Memory:
    """One revision of a translation memory."""

    def __init__(self, units: Sequence[Unit], number: int | None) -> None:
        """`number` is the revision's, or None if the store could not be read."""
        self.units, self.number = units, number
        self.matches = lru_cache(maxsize=CACHED_PAIRS)(self._index)

    def _index(self, source: str, target: str) -> Mapping[str, str]:
        """The translations by their normalized source. Later ones, and the exact region, win."""
        languages = {code for unit in self.units for code in unit}
        sources = [code for code in languages if are_written_alike(code, source)]
        region = subtags(target).region
        targets = (code for code in languages if are_written_alike(code, target))
        by_region = {code: subtags(code).region for code in targets}
        usable = {code for code, own in by_region.items() if not (region and own) or own == region}
        matches: dict[str, str] = {}
        for is_exact in (False, True):
            codes = sorted(code for code in usable if (by_region[code] == region) == is_exact)
            for unit in self.units:
                for code in (each for each in codes if each in unit):
                    matches |= {_normalized(unit[s]): unit[code] for s in sources if s in unit}
        return matches


def _normalized(segment: str) -> str:
    return unicodedata.normalize("NFC", " ".join(segment.split()))


@dataclass
class _Cached:
    memory: Memory | None = None
    checked: float = 0
    loading: asyncio.Task[None] | None = None


@dataclass(frozen=True)
class Memories:
    """Reads and changes the tenants' memories, of which it keeps the latest."""

    max_bytes: int
    _cached: dict[str, _Cached] = field(default_factory=dict)

    async def of(self, store: Store) -> Memory:
        """The tenant's memory. A store that fails or is slow does not stop a translation."""
        cached = self._cached.setdefault(store.tenant, _Cached())
        if cached.memory is None or time.monotonic() - cached.checked > FRESH_S:
            if cached.loading is None or cached.loading.done():
                cached.loading = asyncio.create_task(asyncio.to_thread(_refresh, cached, store))
            await asyncio.wait([cached.loading], timeout=None if cached.memory is None else WAIT_S)
        return cached.memory or Memory((), None)

    def units(self, store: Store) -> Sequence[Unit]:
        """What is stored now. It blocks, as do the methods below."""
        record = _revisions(store).read()[1]
        return record.units if record else ()

    def add(self, store: Store, units: Sequence[Unit]) -> Sequence[Unit]:
        """Add units, and return all that there are. One that is there already moves to the end."""

        def extended(record: MemoryRecord | None) -> MemoryRecord:
            latest = reversed([*(record.units if record else ()), *units])
            distinct = {frozenset(unit.items()): unit for unit in latest}
            changed = MemoryRecord(tenant=store.tenant, units=list(distinct.values())[::-1])
            if len(changed.model_dump_json().encode()) > self.max_bytes:
                raise TooLargeError(
                    f"the translation memory would take over {self.max_bytes:,} bytes; send "
                    "less, or raise limits.translation_memory_bytes",
                    code="quota_exceeded",
                )
            return changed

        record = _revisions(store).update(extended)
        self._cached.pop(store.tenant, None)
        return record.units

    def clear(self, store: Store) -> None:
        _revisions(store).update(lambda _: MemoryRecord(tenant=store.tenant, units=[]), anew=True)
        self._cached.pop(store.tenant, None)


def _revisions(store: Store) -> Revisions[MemoryRecord]:
    return Revisions(store, MemoryRecord, "translation-memory", "the translation memory")


def _refresh(cached: _Cached, store: Store) -> None:
    revisions = _revisions(store)
    try:
        if cached.memory is None or revisions.number() != cached.memory.number:
            number, record = revisions.read()
            cached.memory = Memory(record.units if record else (), number)
    except AttendantError as error:
        logger.warning("the translation memory was not read: %s", error)
        cached.memory = cached.memory or Memory((), None)
    cached.checked = time.monotonic()


Piece = tuple[str, bool]
"""A part of a text, and whether it is translated already."""
Translate = Callable[[Sequence[str]], AsyncGenerator[TranslationChunk]]


@dataclass(frozen=True)
class Recall:
    """A memory, as one request uses it."""

    memory: Memory
    target: str
    """With the region that the user asked for, which the model may not know."""
    by_sentence: bool

    async def translate(
        self, texts: Sequence[str], source: str, model: Translate, *, tagged: bool
    ) -> AsyncGenerator[TranslationChunk]:
        """Take from the memory what it has, and have `model` translate the rest."""

        def split() -> list[list[Piece]]:
            matches = self.memory.matches(source, self.target)
            return [self._pieces(text, matches, source, tagged) for text in texts]

        plans = await offload(split, inline=not self.memory.units)
        missing = [piece for pieces in plans for piece, is_done in pieces if not is_done]
        warnings = [UNAVAILABLE] * (self.memory.number is None)
        async with aclosing(model(missing)) as chunks:
            for index, pieces in enumerate(plans):
                for count, (piece, is_done) in enumerate(pieces, 1):
                    is_whole = False
                    while not is_whole:
                        chunk = TranslationChunk(0, [piece]) if is_done else await anext(chunks)
                        is_whole = chunk.is_last
                        is_last = is_whole and count == len(pieces)
                        notes = [*chunk.warnings, *warnings]
                        yield replace(chunk, index=index, is_last=is_last, warnings=notes)
            if missing:
                await anext(chunks, None)

    def _pieces(
        self, text: str, matches: Mapping[str, str], language: str, tagged: bool
    ) -> list[Piece]:
        """Cut the exact matches out of a text, unless that would part a pair of tags."""
        source = ProtectedText.of(text, tagged=tagged)
        # A plural form's text is the same for several forms, whose translations differ.
        if not matches or any(
            each.kind == SpanKind.BOUNDARY and each.hint for each in source.spans
        ):
            return [(text, False)]
        pieces: list[Piece] = []
        done, view = 0, source.view()
        for start, stop in self._candidates(view, language):
            segment = source.text[start:stop].replace(SpanKind.SPACE, " ")
            if start >= done and (translation := matches.get(_normalized(segment))):
                pieces += _rest(source[done, start]), (translation, True)
                done = stop
        if not pieces:
            return [(text, False)]
        pieces.append(_rest(source[done, len(view)]))
        if any(not is_done and _parts_tags(piece) for piece, is_done in pieces):
            return [(text, False)]
        return [piece for piece in pieces if piece[0]]

    def _candidates(self, view: str, language: str) -> Iterator[Span]:
        """The whole text, and then its sentences, but no line of a sentence that is wrapped."""
        yield trimmed(view, (0, len(view)))
        for span in sentences(view, language.partition("-")[0]) if self.by_sentence else ():
            start, stop = trimmed(view, span)
            goes_on = view[stop : stop + 80].lstrip()[:1].islower()
            if start < stop and not (view[start].islower() or goes_on):
                yield start, stop


def _rest(source: ProtectedText) -> Piece:
    return source.written(), not any(map(str.isalnum, source.text))


def _parts_tags(piece: str) -> bool:
    depth = 0
    for marker in MARKER.findall(piece):
        if (depth := depth + (marker == SpanKind.OPEN) - (marker == SpanKind.CLOSE)) < 0:
            return True
    return depth > 0
