"""Turn a job's texts into passages that fit the model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from attendant.core.errors import LISTED_NAMES, ContextLengthError, InvalidRequestError, shorten
from attendant.core.warnings import Warnings
from attendant.runtime.bundle.encoder import EncoderManifest, Texts
from attendant.runtime.encoder_tokenizer import MARK, Framed, PassageReader, Text, TokenizedText
from attendant.service.tasks.encoders.request import EncoderRequest
from attendant.service.tasks.encoders.windows import Window, adjoining, overlapping

MASK = re.compile(r"\[mask\]|<mask>", re.IGNORECASE)
MOST_MASKS = 64
"""Each takes a score for the whole vocabulary."""
ANSWER_WINDOW_TOKENS = 384
"""What models that answer are trained on."""
ENTITY_WINDOW_TOKENS = 256
"""Taggers are trained on sentences, and miss names in windows of 512 tokens."""
WAY_OUT = "shorten it, or set truncate to true"
SEND_TEXT = "send text instead: in LangChain, OpenAIEmbeddings(check_embedding_ctx_length=False)"
JOINING = {
    "embedding": "whose vectors were averaged",
    "rerank": "of which the best gave the score",
    "entities": "which overlap",
}
"""The tasks that read a long text in windows. No one rule joins a classifier's labels."""


@dataclass(frozen=True)
class Reading:
    """One input, and what the model reads of it."""

    whole: TokenizedText
    windows: Sequence[Window]

    @classmethod
    def at_once(cls, passage: TokenizedText) -> "Reading":
        return cls(passage, [Window(passage, len(passage))])


class Reader:
    def __init__(self, folder: Path, manifest: EncoderManifest, *, as_text: bool = False) -> None:
        assert isinstance(manifest.inputs, Texts)
        # These tasks point into the text, where `<s>` is three characters like any others.
        self.passages = PassageReader(
            folder, as_text=as_text or manifest.task in ("entities", "answer")
        )
        self._texts, embedding = manifest.inputs, manifest.embedding
        self._prompt = embedding.prompt if embedding else ""
        self._pools_prompt = embedding is None or embedding.pools_prompt
        mask = manifest.inputs.mask_token
        self._mask = None if mask is None else self.passages.pieces([mask])[0]

    def read(
        self, job: EncoderRequest, warnings: Warnings, *, hold_lock: bool = False
    ) -> list[Reading]:
        if ids := [given for given in job.inputs if isinstance(given, list)]:
            return self._fitted([self._of_ids(each, job) for each in ids], job, "", warnings)
        prompt = self._prompt if job.prompt is None else job.prompt
        texts = [self._prepared(t, prompt) for t in job.inputs if isinstance(t, str | tuple)]
        passages = self.passages.read(texts, hold_lock=hold_lock)
        if prompt and not self._pools_prompt:
            count = len(self.passages.read([prompt])[0]) - bool(self.passages.frame[1])
            passages = [replace(passage, unpooled=count) for passage in passages]
        if job.task == "answer":
            readings = [self._for_answer(passages[0], job, warnings)]
        else:
            readings = self._fitted(passages, job, prompt, warnings)
        if job.task == "fill-mask":
            self._check_masks(readings[0].whole)
        self._tell_of_unknown(texts, readings, job, warnings)
        return readings

    def whole(self, text: Text) -> TokenizedText:
        (passage,) = self.passages.read([self._prepared(text, self._prompt)])
        if len(passage) > self._texts.max_tokens:
            raise ContextLengthError("input", len(passage), self._texts.max_tokens)
        return passage

    def _prepared(self, text: Text, prompt: str) -> Text:
        """Either spelling of the mask will do for any model."""
        if not isinstance(text, str):
            return text
        mask = self._mask
        return prompt + (MASK.sub(lambda _: mask, text) if mask else text)

    def _of_ids(self, ids: list[int], job: EncoderRequest) -> TokenizedText:
        """Another tokeniser's ids are in range too. Only the special tokens tell whose they are."""
        before, after = self.passages.frame
        if not (before or after):
            raise InvalidRequestError(
                "token ids cannot be told to be this model's own, since it puts no special token "
                f"around a text; {SEND_TEXT}",
                param=job.field,
            )
        inner = ids[len(before) : len(ids) - len(after)]
        if ids != before + inner + after or not 0 <= min(ids) <= max(ids) < self._texts.vocabulary:
            form = ", ".join(map(str, [*before, "...", *after]))
            raise InvalidRequestError(
                f"the token ids are not this model's own, which have the form [{form}] and are "
                f"from 0 to {self._texts.vocabulary - 1:,}; {SEND_TEXT}",
                param=job.field,
            )
        if job.prompt:
            raise InvalidRequestError(
                "a prompt cannot be put before token ids; send text instead", param=job.field
            )
        origins = Framed(len(before), len(inner), len(after))
        return TokenizedText(np.array(ids, np.int32), np.zeros(len(ids), np.int32), origins)

    def _fitted(
        self, passages: list[TokenizedText], job: EncoderRequest, prompt: str, warnings: Warnings
    ) -> list[Reading]:
        most = self._texts.max_tokens
        if job.task == "entities" and not job.truncate:
            most = min(most, ENTITY_WINDOW_TOKENS)
        if not all(passages):
            empty = _named(job, list(map(len, passages)).index(0))
            raise InvalidRequestError(f"{empty} holds no token", param=empty)
        readings = list(map(Reading.at_once, passages))
        long = [index for index, passage in enumerate(passages) if len(passage) > most]
        if not long:
            return readings
        names = _listed([_named(job, index) for index in long])
        if job.truncate:
            warnings.add("truncated", f"cut to {most} tokens: {names}")
        elif job.task in JOINING:
            warnings.add(
                "windowed", f"read in windows of up to {most} tokens, {JOINING[job.task]}: {names}"
            )
        else:
            raise ContextLengthError(_named(job, long[0]), len(passages[long[0]]), most, WAY_OUT)
        for index in long:
            passage = passages[index]
            readings[index] = (
                Reading.at_once(passage.truncated(most))
                if job.truncate
                else Reading(passage, self._windows(passage, job, prompt, most))
            )
        return readings

    def _windows(
        self, whole: TokenizedText, job: EncoderRequest, prompt: str, size: int
    ) -> list[Window]:
        is_own = whole.sides == (1 if job.task == "rerank" else 0)
        if prompt:
            is_own &= whole.spans[:, 1] > len(prompt)
        own, always = np.flatnonzero(is_own), np.flatnonzero(~is_own)
        if (repeated := int((whole.sides[always] != MARK).sum())) > size // 2:
            way_out = f"only so many fit beside a long text: {WAY_OUT}"
            name = "query" if job.task == "rerank" else "prompt"
            raise ContextLengthError(name, repeated, size // 2, way_out)
        if job.task == "embedding":
            return adjoining(whole, own, size)
        return overlapping(whole, own, always, size)

    def _check_masks(self, passage: TokenizedText) -> None:
        if not 0 < (count := int((passage.ids == self._texts.mask_token).sum())) <= MOST_MASKS:
            raise InvalidRequestError(
                f"input should hold 1 to {MOST_MASKS} of {self._mask} within the model's "
                f"{self._texts.max_tokens} tokens, and holds {count}",
                param="input",
            )

    def _for_answer(self, pair: TokenizedText, job: EncoderRequest, warnings: Warnings) -> Reading:
        size, sides = min(self._texts.max_tokens, ANSWER_WINDOW_TOKENS), pair.sides
        question, context = np.flatnonzero(sides == 0), np.flatnonzero(sides == 1)
        for name, tokens in (("question", question), ("context", context)):
            if not len(tokens):
                raise InvalidRequestError(f"{name} holds no word", param=name)
        if len(question) > (most := size // 2):
            if not job.truncate:
                raise ContextLengthError("question", len(question), most, WAY_OUT)
            warnings.add("truncated", f"cut to {most} tokens: question")
        always = np.setdiff1d(np.flatnonzero(sides != 1), question[most:])
        return Reading(pair, overlapping(pair, context, always, size))

    def _tell_of_unknown(
        self,
        texts: Sequence[Text],
        readings: Sequence[Reading],
        job: EncoderRequest,
        warnings: Warnings,
    ) -> None:
        """Texts that differ only in words that the vocabulary lacks get the same result."""
        if (unknown := self.passages.unknown_token) is None:
            return
        lacking = [index for index, each in enumerate(readings) if unknown in each.whole.ids]
        if not lacking:
            return
        text, passage = texts[lacking[0]], readings[lacking[0]].whole
        place = int((passage.ids == unknown).argmax())
        start, end = passage.spans[place]
        word = (text[passage.sides[place]] if isinstance(text, tuple) else text)[start:end]
        warnings.add(
            "unknown_characters",
            f"the model cannot read some words, such as {shorten(word)!r}: "
            + _listed([_named(job, index) for index in lacking]),
        )


def _named(job: EncoderRequest, index: int) -> str:
    return f"{job.field}[{index}]" if len(job.inputs) > 1 else job.field


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - LISTED_NAMES:,} more" * (len(names) > LISTED_NAMES)
    return ", ".join(names[:LISTED_NAMES]) + more
