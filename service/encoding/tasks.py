"""An encoder's tasks: read the inputs, have the batcher run them, and make their results."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from attendant.export.encoders.bundle import EncoderBundle, Texts
from attendant.export.runtime.encoder import Floats, Input, tokens_in
from attendant.models.notices import Notices
from attendant.service.encoding import spans
from attendant.service.encoding.batcher import Batcher
from attendant.service.encoding.job import Encoded, Given, Job
from attendant.service.encoding.reading import Reader, Reading
from attendant.service.encoding.scores import SCORINGS, Scored, best, softmax
from attendant.service.encoding.windows import mean_vector, stitched
from attendant.service.generation.generator import INLINE_SIZE


class Tasks:
    def __init__(self, bundle: EncoderBundle, batcher: Batcher) -> None:
        self._manifest, self._batcher = bundle.manifest, batcher
        reads_text = isinstance(bundle.manifest.inputs, Texts)
        self.reader = Reader(bundle.folder, bundle.manifest) if reads_text else None

    async def run(self, job: Job) -> Encoded[Any]:
        with self._batcher.queue.slot():
            notices = Notices()
            readings = await self._read(job, notices)
            inputs: list[Input] = [given for given in job.inputs if isinstance(given, np.ndarray)]
            inputs += [window.passage for reading in readings for window in reading.windows]
            results = await self._batcher.run(inputs, self._finisher(job, readings))
            if len(results) > len(job.inputs):
                results = await asyncio.to_thread(self._joined, job, readings, results)
        if job.task == "answer":
            ((_, found),) = results
            results = [found]
            if not found.text:
                notices.add("no_answer", "the model finds no answer in the context")
        return Encoded(results, sum(tokens_in(each, self._manifest) for each in inputs), notices)

    async def _read(self, job: Job, notices: Notices) -> Sequence[Reading]:
        if self.reader is None:
            return []
        if sum(map(size_of, job.inputs)) + len(job.inputs) <= INLINE_SIZE:
            return self.reader.read(job, notices, hold_lock=True)
        return await asyncio.to_thread(self.reader.read, job, notices)

    def _finisher(self, job: Job, readings: Sequence[Reading]) -> Callable[[int, Floats], Any]:
        """What makes a window's result of its outputs."""
        labels, scoring = self._manifest.labels, SCORINGS[self._manifest.scores]
        match job.task, job.inputs:
            case "embedding", _:
                return lambda _, vectors: vectors[0]
            case "rerank", _:
                return lambda _, logits: logits.item()
            case "fill-mask", _:
                return lambda _, logits: [self._fillers(row, job.top_k) for row in logits]
            case "answer", [(_, str(context))]:
                windows = readings[0].windows
                return lambda at, logits: spans.candidate(context, windows[at].passage, logits)
            case "entities", texts:
                if any(len(reading.windows) > 1 for reading in readings):
                    return lambda _, logits: logits
                return lambda at, logits: self._entities(texts[at], readings[at], [logits])
        return lambda _, logits: best(scoring(logits[0]), job.top_k, labels.__getitem__)

    def _joined(self, job: Job, readings: Sequence[Reading], results: Sequence[Any]) -> list[Any]:
        """A result for each input, of those of its windows."""

        def join(given: Given, reading: Reading, parts: Sequence[Any]) -> Any:
            if job.task == "embedding":
                return mean_vector(reading.windows, parts)
            if job.task == "entities":
                return self._entities(given, reading, parts)
            if job.task == "answer":
                return max(parts, key=lambda candidate: candidate[0])
            return max(parts)

        rest = iter(results)
        return [
            join(given, reading, list(islice(rest, len(reading.windows))))
            for given, reading in zip(job.inputs, readings, strict=True)
        ]

    def _entities(self, text: Given, read: Reading, parts: Sequence[Floats]) -> list[spans.Found]:
        logits = stitched(read.whole, read.windows, parts) if len(parts) > 1 else parts[0]
        return spans.entities(str(text), read.whole, logits, self._manifest.labels)

    def _fillers(self, logits: Floats, count: int | None) -> list[Scored]:
        assert self.reader is not None
        tokenizer = self.reader.passages.tokenizer
        return best(softmax(logits), count, lambda token: tokenizer.decode([token], False).strip())


def size_of(given: Given) -> int:
    """In characters, or in token ids."""
    return sum(map(len, given)) if isinstance(given, tuple) else len(given)
