"""An encoder's tasks: read the inputs, have the batcher run them, and make their results."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from attendant.core.warnings import Warnings
from attendant.runtime.backends.encoder import Floats, Input, tokens_in
from attendant.runtime.bundle.encoder import EncoderBundle, Texts
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.engine.encoder_batcher import EncoderBatcher
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.encoders import spans
from attendant.service.tasks.encoders.reading import Reader, Reading
from attendant.service.tasks.encoders.request import Encoded, EncoderRequest, Given
from attendant.service.tasks.encoders.scores import SCORINGS, Scored, best, softmax
from attendant.service.tasks.encoders.windows import mean_vector, stitched
from attendant.service.tasks.model import (
    LoadedModel,
    Task,
)
from attendant.service.tasks.offload import INLINE_SIZE


class Tasks:
    def __init__(self, model: LoadedModel[EncoderBundle, EncoderBatcher]) -> None:
        self._manifest, self._batcher = model.bundle.manifest, model.engine
        self.reader = model.shared(reader_of) if isinstance(self._manifest.inputs, Texts) else None

    async def run(self, job: EncoderRequest) -> AsyncGenerator[Encoded[Any]]:
        with self._batcher.queue.slot():
            warnings = Warnings()
            readings = await self._read(job, warnings)
            inputs: list[Input] = [given for given in job.inputs if isinstance(given, np.ndarray)]
            inputs += [window.passage for reading in readings for window in reading.windows]
            results = await self._batcher.run(inputs, self._finisher(job, readings))
            if len(results) > len(job.inputs):
                results = await asyncio.to_thread(self._joined, job, readings, results)
        if job.task == "answer":
            ((_, found),) = results
            results = [found]
            if not found.text:
                warnings.add("no_answer", "the model finds no answer in the context")
        yield Encoded(results, sum(tokens_in(each, self._manifest) for each in inputs), warnings)

    async def _read(self, job: EncoderRequest, warnings: Warnings) -> Sequence[Reading]:
        if self.reader is None:
            return []
        if sum(map(size_of, job.inputs)) + len(job.inputs) <= INLINE_SIZE:
            return self.reader.read(job, warnings, hold_lock=True)
        return await asyncio.to_thread(self.reader.read, job, warnings)

    def _finisher(
        self, job: EncoderRequest, readings: Sequence[Reading]
    ) -> Callable[[int, Floats], Any]:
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

    def _joined(
        self, job: EncoderRequest, readings: Sequence[Reading], results: Sequence[Any]
    ) -> list[Any]:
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


def reader_of(bundle: EncoderBundle) -> Reader:
    return Reader(bundle.folder, bundle.manifest)


def _names(name: str, config: ModelConfig, bundle: Bundle | EncoderBundle) -> list[str]:
    if not isinstance(bundle, EncoderBundle):
        return []
    reranks = bundle.manifest.task == "classification" and len(bundle.manifest.labels) == 1
    return [bundle.manifest.task, *["rerank"] * reranks]


ENCODING = Task(EncoderRequest, _names, lambda model: Tasks(model).run)
