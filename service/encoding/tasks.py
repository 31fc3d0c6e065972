"""An encoder's tasks: read the inputs, have the batcher run them, and make their results."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from attendant.export.encoders.bundle import EncoderBundle, Texts
from attendant.export.runtime.encoder import Floats, Input, tokens_in
from attendant.models.notices import Notices
from attendant.service.encoding import spans
from attendant.service.encoding.batcher import Batcher
from attendant.service.encoding.job import Encoded, Given, Job
from attendant.service.encoding.reading import Reader
from attendant.service.encoding.scores import SCORINGS, Scored, best, softmax
from attendant.service.generation.generator import INLINE_SIZE


class Tasks:
    def __init__(self, bundle: EncoderBundle, batcher: Batcher) -> None:
        self._manifest, self._batcher = bundle.manifest, batcher
        reads_text = isinstance(bundle.manifest.inputs, Texts)
        self.reader = Reader(bundle.folder, bundle.manifest) if reads_text else None

    async def run(self, job: Job) -> Encoded[Any]:
        with self._batcher.queue.slot():
            notices = Notices()
            inputs = await self._read(job, notices)
            results = await self._batcher.run(inputs, self._finisher(job, inputs))
        if job.task == "answer":
            results = [max(results, key=lambda candidate: candidate[0])[1]]
        return Encoded(results, sum(tokens_in(each, self._manifest) for each in inputs), notices)

    async def _read(self, job: Job, notices: Notices) -> Sequence[Input]:
        if self.reader is None:
            return [given for given in job.inputs if isinstance(given, np.ndarray)]
        if sum(map(size_of, job.inputs)) + len(job.inputs) <= INLINE_SIZE:
            return self.reader.read(job, notices, hold_lock=True)
        return await asyncio.to_thread(self.reader.read, job, notices)

    def _finisher(self, job: Job, inputs: Sequence[Any]) -> Callable[[int, Floats], Any]:
        """What makes an input's result of its outputs."""
        labels, scoring = self._manifest.labels, SCORINGS[self._manifest.scores]
        match job.task, job.inputs:
            case "embedding", _:
                return lambda _, vectors: vectors[0]
            case "fill-mask", _:
                return lambda _, logits: [self._fillers(row, job.top_k) for row in logits]
            case "answer", [(_, str(context))]:
                return lambda index, logits: spans.candidate(context, inputs[index], logits)
            case "entities", texts:
                return lambda index, logits: spans.entities(
                    str(texts[index]), inputs[index], logits, labels
                )
        return lambda _, logits: best(scoring(logits[0]), job.top_k, labels.__getitem__)

    def _fillers(self, logits: Floats, count: int | None) -> list[Scored]:
        assert self.reader is not None
        tokenizer = self.reader.passages.tokenizer
        return best(softmax(logits), count, lambda token: tokenizer.decode([token], False).strip())


def size_of(given: Given) -> int:
    """In characters, or in token ids."""
    return sum(map(len, given)) if isinstance(given, tuple) else len(given)
