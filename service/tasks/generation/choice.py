"""One of a job's replies, from what the engine has written to the pieces that a user sees."""

from collections.abc import Sequence

from attendant.core.warnings import ResultWarning, Warnings
from attendant.runtime.bundle.transformer import Manifest
from attendant.runtime.engine.request import SampledToken, SamplerOutput
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.tasks.generation.reply import Placed, Reply, Speller
from attendant.service.tasks.generation.request import FinishReason, GenerationRequest, ReplyDelta


class Opening:
    """A prompt as the text that its replies follow."""

    def __init__(self, vocabulary: Vocabulary, tokens: Sequence[int], text: str | None) -> None:
        """`text` is the user's own, where the prompt was not given as ids."""
        speller = Speller(drops_first_space=vocabulary.opens_with_space)
        parts, self.offsets = [], []
        for token in tokens:
            name = vocabulary.special.get(token)
            is_mark = name and text is not None and not text.startswith(name, speller.length)
            self.offsets.append(speller.length)
            parts.append(speller.add(b"" if is_mark else vocabulary.spellings[token]))
        self.tokens = tokens
        self.text = "".join(parts) if text is None else text
        self.unfinished = speller.unfinished
        """Ids may end within a character, which the reply then completes."""


class Choice:
    def __init__(
        self,
        job: GenerationRequest,
        vocabulary: Vocabulary,
        manifest: Manifest,
        opening: Opening,
        warnings: Sequence[ResultWarning],
    ) -> None:
        continues = manifest.kind == "decoder"
        is_new = not (continues and opening.text)
        speller = Speller(drops_first_space=vocabulary.opens_with_space and is_new)
        speller.add(opening.unfinished if continues else b"")
        speller.length = len(opening.text)
        self._reply = Reply(vocabulary, speller, job.stops)
        self._spellings = vocabulary.spellings if job.is_scored else None
        self._echo = opening if job.echo else None
        self._min_tokens = job.lengths.min_tokens
        self._end_tokens = manifest.end_tokens
        # Decoders write in bytes, and some give this name to a token with another use.
        self._unknown_token = None if continues else manifest.unknown_token
        self._warnings = Warnings(warnings)
        self.length = 0
        self.cached_tokens = 0
        self.finish_reason: FinishReason | None = None

    def add(self, written: SamplerOutput) -> ReplyDelta:
        reply, self.cached_tokens = self._reply, written.cached_tokens
        for token in written.tokens:
            self.length += 1
            if token.id == self._unknown_token:
                self._warnings.add(
                    "unknown_characters", "the reply lacks a character that the model cannot write"
                )
            if not (written.ended and token.id in self._end_tokens):
                reply.add(token, may_stop=self.length >= self._min_tokens)
            if reply.stopped:
                break
        if reply.stopped or written.is_last:
            self.finish_reason = "stop" if reply.stopped or written.ended else "length"
        text, tokens = reply.take(is_last=self.finish_reason is not None)
        if echo := self._echo:
            read = map(Placed, (SampledToken(echo.tokens[0]), *written.prompt), echo.offsets)
            text, tokens, self._echo = echo.text + text, [*read, *tokens], None
        warnings = self._warnings if self.finish_reason else ()
        return ReplyDelta(
            written.index, text, tokens, self.finish_reason, warnings, self._spelt(tokens)
        )

    def _spelt(self, tokens: Sequence[Placed]) -> dict[int, bytes]:
        if self._spellings is None:
            return {}
        ids = (
            each
            for placed in tokens
            for each in (placed.token.id, *dict(placed.token.alternatives))
        )
        return {each: self._spellings[each] for each in ids}
