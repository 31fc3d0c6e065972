"""Turn a job's texts into passages that fit the model."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from attendant.export.encoders.bundle import EncoderManifest, Texts
from attendant.export.runtime.passages import Passage, PassageReader, Text
from attendant.models.errors import LISTED_NAMES
from attendant.models.notices import Notices
from attendant.service.encoding.job import Job
from attendant.service.errors import ContextLengthError, InvalidRequestError

MASK = re.compile(r"\[mask\]|<mask>", re.IGNORECASE)
MOST_MASKS = 64
"""Each takes a score for the whole vocabulary."""
WINDOW_TOKENS = 384
"""What models that answer are trained on, with windows that overlap by a third."""
WINDOW_OVERLAP = 1 / 3
WAY_OUT = "shorten it, or set truncate to true"


class Reader:
    def __init__(self, folder: Path, manifest: EncoderManifest) -> None:
        assert isinstance(manifest.inputs, Texts)
        self.passages, self._texts = PassageReader(folder), manifest.inputs
        self._prompt = manifest.embedding.prompt if manifest.embedding else ""
        mask = manifest.inputs.mask_token
        self._mask = None if mask is None else self.passages.pieces([mask])[0]

    def read(self, job: Job, notices: Notices, *, hold_lock: bool = False) -> list[Passage]:
        """For the task `answer`, the windows over its one context."""
        texts = [self._prepared(given) for given in job.inputs if isinstance(given, str | tuple)]
        ids = [self._of_ids(given, job.field) for given in job.inputs if isinstance(given, list)]
        passages = self.passages.read(texts, hold_lock=hold_lock) + ids
        if job.task == "answer":
            return self._windows(passages[0], job, notices)
        passages = self._fitted(passages, job, notices)
        if job.task == "fill-mask":
            self._check_masks(passages[0])
        return passages

    def whole(self, text: Text) -> Passage:
        (passage,) = self.passages.read([self._prepared(text)])
        if len(passage) > self._texts.max_tokens:
            raise ContextLengthError("input", len(passage), self._texts.max_tokens)
        return passage

    def _prepared(self, text: Text) -> Text:
        """Either spelling of the mask will do for any model."""
        if not isinstance(text, str):
            return text
        mask = self._mask
        return self._prompt + (MASK.sub(lambda _: mask, text) if mask else text)

    def _of_ids(self, ids: Sequence[int], field: str) -> Passage:
        if not ids or not 0 <= min(ids) <= max(ids) < self._texts.vocabulary:
            raise InvalidRequestError(
                f"token ids should be this model's own, from 0 to {self._texts.vocabulary - 1:,}, "
                "and at least one; send text instead",
                param=field,
            )
        return Passage(np.array(ids, np.int32), np.zeros(len(ids), np.int32))

    def _fitted(self, passages: list[Passage], job: Job, notices: Notices) -> list[Passage]:
        most = self._texts.max_tokens
        if not all(passages):
            empty = _named(job, list(map(len, passages)).index(0))
            raise InvalidRequestError(f"{empty} holds no token", param=empty)
        long = [index for index, passage in enumerate(passages) if len(passage) > most]
        if not long:
            return passages
        names = [_named(job, index) for index in long]
        if not job.truncate:
            counted = "its query counts too; " * (job.field == "documents")
            raise ContextLengthError(names[0], len(passages[long[0]]), most, counted + WAY_OUT)
        more = f" and {len(names) - LISTED_NAMES:,} more" * (len(names) > LISTED_NAMES)
        notices.add("truncated", f"cut to {most} tokens: {', '.join(names[:LISTED_NAMES])}{more}")
        return [passage.truncated(most) if len(passage) > most else passage for passage in passages]

    def _check_masks(self, passage: Passage) -> None:
        if not 0 < (count := int((passage.ids == self._texts.mask_token).sum())) <= MOST_MASKS:
            raise InvalidRequestError(
                f"input should hold 1 to {MOST_MASKS} of {self._mask} within the model's "
                f"{self._texts.max_tokens} tokens, and holds {count}",
                param="input",
            )

    def _windows(self, pair: Passage, job: Job, notices: Notices) -> list[Passage]:
        size, sides = min(self._texts.max_tokens, WINDOW_TOKENS), pair.sides
        question, context = np.flatnonzero(sides == 0), np.flatnonzero(sides == 1)
        for name, tokens in (("question", question), ("context", context)):
            if not len(tokens):
                raise InvalidRequestError(f"{name} holds no word", param=name)
        if len(question) > (most := size // 2):
            if not job.truncate:
                raise ContextLengthError("question", len(question), most, WAY_OUT)
            notices.add("truncated", f"cut to {most} tokens: question")
        always = np.setdiff1d(np.flatnonzero(sides != 1), question[most:])
        room = size - len(always)
        step = max(room - int(min(size * WINDOW_OVERLAP, room / 2)), 1)
        starts = range(0, max(len(context) - room, 0) + step, step)
        return [pair.take(np.union1d(always, context[start : start + room])) for start in starts]


def _named(job: Job, index: int) -> str:
    return f"{job.field}[{index}]" if len(job.inputs) > 1 else job.field
