"""Translate a file: read and route it, and then run it within a request or as a job."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from attendant.core.errors import NotFoundError, StoreError, TooLargeError
from attendant.core.warnings import ResultWarning
from attendant.service.config.schema import Limits
from attendant.service.store.jobs import RETENTION_S, StoredJob
from attendant.service.store.records import FileResult, JobEnd
from attendant.service.store.scratch import scratch_root
from attendant.service.tasks.documents.document import Document, texts_of
from attendant.service.tasks.documents.formats import DocumentFile, read_file, translated_name
from attendant.service.tasks.documents.translation import translate_documents
from attendant.service.tasks.documents.update import Lock, Update, lock_of, not_updated, plan_update
from attendant.service.tasks.jobs import ProgressTimer
from attendant.service.tasks.translation.results import Collector
from attendant.service.tasks.translation.router import Route
from attendant.service.tasks.translation.routing import TranslationOptions, route

CONTENT, LOCK = "content", "lock.json"
"""The files in a job's blob."""
GROWTH = 8
"""How many times the limits a translation may be: `\\u00e9` and plural forms make it longer."""


@dataclass(frozen=True)
class TranslatedFile:
    result: FileResult
    data: bytes
    lock: Lock | None


@dataclass(frozen=True)
class FileTranslation:
    """A file that is read and routed, so that any fault of the request has been raised."""

    options: TranslationOptions
    limits: Limits
    file: DocumentFile
    source: Document
    route: Route
    update: Update
    lock: Lock | None
    """None if the caller wants none."""

    async def steps(self) -> AsyncGenerator[float | TranslatedFile]:
        """Yield the fraction that is done each time it grows by 1%, and then the result."""
        document = self.update.document
        count = 1 + sum(bool(texts_of(item)) for item in document.items)
        collector, done = Collector(), 0
        async with aclosing(translate_documents(self.options, [self.route], [document])) as chunks:
            async for chunk in chunks:
                collector.add(chunk)
                done += 1
                if 100 * done // count > 100 * (done - 1) // count:
                    yield 100 * done // count / 100
        (text,) = collector.texts
        yield await asyncio.to_thread(self._finish, text.versions()[0], text.warnings())

    async def run(self) -> TranslatedFile:
        async with aclosing(self.steps()) as steps:
            (result,) = [step async for step in steps if isinstance(step, TranslatedFile)]
        return result

    async def run_as_job(self, output: Literal["file", "json"], job: StoredJob) -> JobEnd:
        """Translate without the request's deadline, report progress, and store the result."""
        options = replace(self.options, is_job=True, deadline=time.monotonic() + RETENTION_S)
        await asyncio.to_thread(job.report, 0)
        timer = ProgressTimer()
        async with aclosing(replace(self, options=options).steps()) as steps:
            while not isinstance(step := await anext(steps), TranslatedFile):
                if timer.is_due():
                    with suppress(StoreError):
                        await asyncio.to_thread(job.report, step)
        return await asyncio.to_thread(_store, job, step, output)

    def _finish(self, text: str, warnings: Sequence[ResultWarning]) -> TranslatedFile:
        data, lock, target = self.update.document.pack(text), self.lock, self.options.target
        if lock is not None and not self.update.is_left:
            written = _read_translation(replace(self.file, data=data), target, self.limits)
            lock = lock_of(self.source, written, (self.file.data, data), self.update.edited)
        result = FileResult(
            filename=translated_name(self.file.name, self.file.format, self.route.source, target),
            media_type=self.file.format.media_type,
            source=self.route.source,
            characters=len(self.update.document.words),
            warnings=list(warnings),
        )
        return TranslatedFile(result, data, lock)


async def prepare_file(
    options: TranslationOptions,
    limits: Limits,
    file: DocumentFile,
    previous: DocumentFile | None = None,
    lock: Lock | None = None,
) -> FileTranslation:
    """Read a file, and with `previous`, an earlier translation that it is to update."""
    options.router.find(options.source, options.target)
    source = await asyncio.to_thread(read_file, file, options.source, options.target, limits)
    update = Update(source)
    if previous is not None:
        lock = lock or Lock()
        earlier = await asyncio.to_thread(_read_translation, previous, options.target, limits)
        planned = await asyncio.to_thread(plan_update, source, earlier, previous.data, lock)
        update = planned or _left(file, previous, lock)
    if (size := len(await asyncio.to_thread(lambda: update.document.words))) > limits.characters:
        raise TooLargeError(
            f"the file has {size:,} characters of text, and the limit is {limits.characters:,}; "
            "send it in parts",
            param="file",
            code="too_many_characters",
        )
    options = replace(options, source=options.source or source.language)
    (found,) = await route(options, [await asyncio.to_thread(lambda: source.words)])
    return FileTranslation(options, limits, file, source, found, update, lock)


def _read_translation(file: DocumentFile, target: str, limits: Limits) -> Document:
    wider = limits.model_copy(update={"characters": GROWTH * limits.characters})
    return read_file(replace(file, encoding=None), target, target, wider)


def _left(file: DocumentFile, previous: DocumentFile, lock: Lock) -> Update:
    is_current = sha256(file.data).hexdigest() == lock.source
    warnings = [] if is_current else [not_updated(previous.name)]
    return Update(Document([], warnings, lambda _: previous.data), is_left=True)


def _store(job: StoredJob, file: TranslatedFile, output: Literal["file", "json"]) -> JobEnd:
    end = JobEnd(tenant=job.store.tenant, status="succeeded", file=file.result, output=output)
    with TemporaryDirectory(dir=scratch_root()) as scratch:
        (folder := Path(scratch, "output")).mkdir()
        (folder / CONTENT).write_bytes(file.data)
        if file.lock is not None:
            (folder / LOCK).write_text(file.lock.model_dump_json(), encoding="utf-8")
        if not job.is_wanted():
            return JobEnd(tenant=job.store.tenant, status="cancelled")
        with job.store.new_blob(job.id, folder):
            job.finish(end)
    return end


def stored_file(job: StoredJob, result: FileResult) -> TranslatedFile:
    """The output of a job that has succeeded."""
    try:
        with job.store.blob(job.id) as folder:
            lock = (
                Lock.model_validate_json(f.read_bytes()) if (f := folder / LOCK).exists() else None
            )
            return TranslatedFile(result, (folder / CONTENT).read_bytes(), lock)
    except FileNotFoundError:
        raise NotFoundError("the job was deleted", code="job_not_found") from None
