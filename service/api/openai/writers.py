"""Put a job's pieces into the shapes of the two routes."""

import time
import uuid
from collections.abc import Iterator, Sequence
from typing import TypedDict

from pydantic import BaseModel

from attendant.runtime.engine.request import SampledToken
from attendant.service.api.openai import responses
from attendant.service.tasks.generation.request import ReplyDelta, Summary


class Header(TypedDict):
    id: str
    created: int
    model: str
    usage: responses.CompletionUsage | None


class Writer:
    prefix: str

    def __init__(self, model: str, *, scores: bool) -> None:
        self._id = f"{self.prefix}-{uuid.uuid4().hex}"
        self._created = int(time.time())
        self._model = model
        self._scores = scores

    def whole(self, replies: Sequence[ReplyDelta], summary: Summary) -> str:
        """As JSON, a choice at a time: scores are many small objects, and short once written."""
        choices = ",".join(self._choice(reply).model_dump_json() for reply in replies)
        opening = self._empty(summary).model_dump_json(exclude={"choices"}).removesuffix("}")
        return f'{opening},"choices":[{choices}]}}'

    def chunks(self, piece: ReplyDelta) -> Iterator[responses.Answer]:
        raise NotImplementedError

    def last_chunk(self, summary: Summary) -> responses.Answer:
        raise NotImplementedError

    def _empty(self, summary: Summary) -> responses.Answer:
        return self.last_chunk(summary)

    def _choice(self, piece: ReplyDelta) -> BaseModel:
        raise NotImplementedError

    def _header(self, summary: Summary | None = None) -> Header:
        usage = (
            None
            if summary is None
            else responses.CompletionUsage(
                prompt_tokens=summary.prompt_tokens,
                completion_tokens=summary.completion_tokens,
                total_tokens=summary.prompt_tokens + summary.completion_tokens,
                prompt_tokens_details=responses.PromptTokensDetails(
                    cached_tokens=summary.cached_tokens
                ),
            )
        )
        return Header(id=self._id, created=self._created, model=self._model, usage=usage)

    def _has_content(self, piece: ReplyDelta) -> bool:
        return bool(piece.text or (self._scores and piece.tokens))


class TextWriter(Writer):
    prefix = "cmpl"

    def chunks(self, piece: ReplyDelta) -> Iterator[responses.Completion]:
        if self._has_content(piece) or piece.finish_reason:
            yield responses.Completion(**self._header(), choices=[self._choice(piece)])

    def last_chunk(self, summary: Summary) -> responses.Completion:
        return responses.Completion(**self._header(summary), choices=[])

    def _choice(self, piece: ReplyDelta) -> responses.TextChoice:
        logprobs = None
        if self._scores:
            tokens = [placed.token for placed in piece.tokens]
            logprobs = responses.TextLogprobs(
                tokens=[self._name(piece.spellings[token.id]) for token in tokens],
                token_logprobs=[token.log_prob for token in tokens],
                top_logprobs=[self._top(piece, token) for token in tokens],
                text_offset=[placed.offset for placed in piece.tokens],
            )
        return responses.TextChoice(
            index=piece.index,
            text=piece.text,
            logprobs=logprobs,
            finish_reason=piece.finish_reason,
            warnings=list(piece.warnings),
        )

    def _top(self, piece: ReplyDelta, token: SampledToken) -> dict[str, float] | None:
        """The chosen token is always among them."""
        if token.log_prob is None:
            return None
        scores = (*token.alternatives, (token.id, token.log_prob))
        return {self._name(piece.spellings[each]): log_prob for each, log_prob in scores}

    def _name(self, spelling: bytes) -> str:
        try:
            return spelling.decode()
        except UnicodeDecodeError:
            return "bytes:" + spelling.decode("ascii", "backslashreplace")


class ChatWriter(Writer):
    prefix = "chatcmpl"

    def __init__(self, model: str, *, scores: bool) -> None:
        super().__init__(model, scores=scores)
        self._begun: set[int] = set()

    def chunks(self, piece: ReplyDelta) -> Iterator[responses.ChatChunk]:
        """The role and the finish have chunks of their own, where some clients look for no text."""
        index, choices = piece.index, []
        if index not in self._begun:
            self._begun.add(index)
            opening = responses.Delta(role="assistant", content="")
            choices.append(responses.DeltaChoice(index=index, delta=opening))
        if self._has_content(piece):
            delta, logprobs = responses.Delta(content=piece.text), self._logprobs(piece)
            choices.append(responses.DeltaChoice(index=index, delta=delta, logprobs=logprobs))
        if reason := piece.finish_reason:
            warnings = list(piece.warnings)
            choices.append(
                responses.DeltaChoice(
                    index=index, delta=responses.Delta(), finish_reason=reason, warnings=warnings
                )
            )
        for choice in choices:
            yield responses.ChatChunk(**self._header(), choices=[choice])

    def last_chunk(self, summary: Summary) -> responses.ChatChunk:
        return responses.ChatChunk(**self._header(summary), choices=[])

    def _empty(self, summary: Summary) -> responses.ChatCompletion:
        return responses.ChatCompletion(**self._header(summary), choices=[])

    def _choice(self, piece: ReplyDelta) -> responses.ChatChoice:
        return responses.ChatChoice(
            index=piece.index,
            message=responses.ReplyMessage(content=piece.text),
            logprobs=self._logprobs(piece),
            finish_reason=piece.finish_reason,
            warnings=list(piece.warnings),
        )

    def _logprobs(self, piece: ReplyDelta) -> responses.ChatLogprobs | None:
        if not self._scores:
            return None
        content = [
            responses.TokenLogprob(
                **dict(self._alternative(piece, token.id, token.log_prob or 0.0)),
                top_logprobs=[self._alternative(piece, *each) for each in token.alternatives],
            )
            for token in (placed.token for placed in piece.tokens)
        ]
        return responses.ChatLogprobs(content=content)

    def _alternative(self, piece: ReplyDelta, token: int, log_prob: float) -> responses.Alternative:
        spelling = piece.spellings[token]
        name = spelling.decode(errors="backslashreplace")
        return responses.Alternative(token=name, logprob=log_prob, bytes=list(spelling))
