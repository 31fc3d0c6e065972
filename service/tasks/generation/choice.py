"""One completion in progress, which turns the engine's outputs into deltas."""

from collections.abc import Sequence
from dataclasses import replace

from attendant.core.errors import quote
from attendant.core.warnings import Warnings
from attendant.runtime.bundle.transformer import Manifest
from attendant.runtime.chat.reply_format import ReplyFormat
from attendant.runtime.chat.reply_parser import CallDelta, ReplyDelta, ReplyParser
from attendant.runtime.detokenizer import DetokenizedPrompt, IncrementalDetokenizer, OutputToken
from attendant.runtime.engine.request import SampledToken, SamplerOutput
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.tasks.generation.constraints import Constraint, ConstraintCompiler
from attendant.service.tasks.generation.request import ChoiceDelta, FinishReason, GenerationRequest


class Choice:
    def __init__(
        self,
        request: GenerationRequest,
        manifest: Manifest,
        vocabulary: Vocabulary,
        prompt: DetokenizedPrompt,
        prompt_warnings: Warnings,
        form: ReplyFormat | None,
    ) -> None:
        """With a `form`, the reply may have reasoning and tool calls. Otherwise it is all text."""
        is_decoder = manifest.kind == "decoder"
        self._parser = ReplyParser(form, request.stop) if form else None
        self._detokenizer = IncrementalDetokenizer(
            vocabulary,
            () if form else request.stop,
            prompt,
            continues_prompt=is_decoder,
            markers=form.markers if form else {},
        )
        self._request = request
        self._vocabulary = vocabulary
        self._echo = prompt if request.echo else None
        self._end_tokens = manifest.end_tokens
        # Decoder-only models can write any byte, and some name a token of another use `<unk>`.
        self._unknown_token = None if is_decoder else manifest.unknown_token
        self._warnings = Warnings(prompt_warnings)
        self.length = self.reasoning_length = self.cached_tokens = 0
        self.finish_reason: FinishReason | None = None

    def update(self, output: SamplerOutput) -> ChoiceDelta:
        self.cached_tokens = output.cached_tokens
        stopped = False
        for token in output.tokens:
            if (stopped := self._add(token, output.ended)) or self._loops:
                break
        is_last = stopped or output.is_last or self._loops
        reply, tokens = self._take(is_last)
        if is_last:
            has_calls = self._parser and self._parser.called
            reason: FinishReason = "tool_calls" if has_calls else "stop"
            self.finish_reason = reason if stopped or output.ended else "length"
        if echo := self._echo:
            echoed = map(OutputToken, (SampledToken(echo.tokens[0]), *output.prompt), echo.offsets)
            reply.content, tokens, self._echo = echo.text + reply.content, [*echoed, *tokens], None
        return ChoiceDelta(
            index=output.index,
            text=reply.content,
            tokens=tokens,
            finish_reason=self.finish_reason,
            warnings=self._warnings if self.finish_reason else (),
            token_bytes=self._bytes_of(tokens),
            reasoning=reply.reasoning,
            calls=reply.calls,
        )

    def check_calls(
        self, last: ChoiceDelta, constraint: Constraint, compiler: ConstraintCompiler
    ) -> ChoiceDelta:
        """The last delta, with warnings about the calls, and the end of a forced one that was cut.

        Under `auto` a cut call stays invalid JSON, as OpenAI's does, so nobody runs it by mistake.
        """
        assert self._parser
        called, unfinished, calls = self._parser.called, self._parser.arguments, [*last.calls]
        for name in called:
            if fault := constraint.arguments[name].fault:
                message = f"the arguments of {name} are held to only part of its schema: {fault}"
                self._warnings.add("schema_not_enforced", message)
        cause = "was repeating itself" if self._loops else "reached its limit"
        cause = f"the reply {cause} after {self.length:,} tokens"
        is_forced = self._request.tool_choice.required
        schema = constraint.arguments[called[-1]] if called else None
        if is_forced and unfinished and schema and (ending := compiler.close(unfinished, schema)):
            calls.append(CallDelta(len(called) - 1, None, ending))
            message = f"{cause}, so the server ended the arguments with {quote(ending)}"
            self._warnings.add("truncated_tool_call", message)
        elif unfinished or (not called and (is_forced or self._parser.in_call)):
            self._warnings.add("incomplete_tool_call", f"{cause}, before a call was complete")
        return replace(last, calls=calls, warnings=self._warnings)

    @property
    def _loops(self) -> bool:
        """Without `max_tokens`, arguments that repeat themselves would fill the whole context."""
        arguments = self._parser.arguments if self._parser else None
        return self._request.max_tokens is None and arguments is not None and arguments.loops

    def _add(self, token: SampledToken, ended: bool) -> bool:
        """Add a token to the reply. True if it is a stop token, or completes a stop string."""
        self.length += 1
        if token.id == self._unknown_token:
            self._warnings.add(
                "unknown_characters", "the reply lacks a character that the model cannot write"
            )
        may_stop = self.length >= self._request.min_tokens
        if may_stop and self._is_stop_token(token.id):
            return True
        if not (ended and token.id in self._end_tokens):
            self._detokenizer.add(token, check_stop=may_stop)
        if (parser := self._parser) is None:
            return self._detokenizer.stopped
        was_reasoning = parser.in_reasoning
        parser.add(self._detokenizer.take_text(), check_stop=may_stop)
        self.reasoning_length += was_reasoning or parser.in_reasoning
        return parser.stopped

    def _take(self, is_last: bool) -> tuple[ReplyDelta, list[OutputToken]]:
        text, tokens = self._detokenizer.take(is_last=is_last)
        reply = self._parser.take(is_last=is_last) if self._parser else ReplyDelta(content=text)
        return reply, tokens

    def _is_stop_token(self, token: int) -> bool:
        """A token of ordinary text does not stop JSON, which it would leave invalid."""
        if token not in self._request.stop_tokens:
            return False
        in_call = self._request.tool_choice.required or (self._parser and self._parser.in_call)
        in_json = in_call or self._request.json_schema is not None
        return token in self._vocabulary.special or not in_json

    def _bytes_of(self, tokens: Sequence[OutputToken]) -> dict[int, bytes]:
        if not self._request.wants_logprobs:
            return {}
        ids = (i for each in tokens for i in (each.token.id, *dict(each.token.alternatives)))
        return {token: self._vocabulary.spellings[token] for token in ids}
