"""The generation task: tokenize the prompts, submit them to the engine, detokenize its outputs."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from attendant.core.concurrency import is_short, offload
from attendant.core.errors import InvalidRequestError, quote_all, shorten
from attendant.core.warnings import ResultWarning, Warnings
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.transformer import Bundle, Manifest
from attendant.runtime.chat_template import ChatTokenizer, Message
from attendant.runtime.detokenizer import DetokenizedPrompt, IncrementalDetokenizer, OutputToken
from attendant.runtime.engine.engine import Engine
from attendant.runtime.engine.grammar import Grammar, Grammars
from attendant.runtime.engine.request import (
    BeamSearchOutput,
    Prompt,
    SampledToken,
    SamplerOutput,
    SearchOptions,
)
from attendant.runtime.tokenizer import Tokenizer
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.generation.defaults import generation_defaults
from attendant.service.tasks.model import LoadedModel, Task, TaskRequest


@dataclass(frozen=True)
class Conversation:
    messages: Sequence[Message]


RawPrompt = str | Sequence[int] | Conversation
"""A prompt as the user sent it: a text, token ids, or the messages of a chat."""
FinishReason = Literal["stop", "length"]


@dataclass(frozen=True, kw_only=True)
class GenerationRequest(TaskRequest["GenerationOutput"]):
    prompts: Sequence[RawPrompt]
    n: int
    """The number of choices for each prompt."""
    search: SearchOptions
    seed: int | None
    min_tokens: int
    min_length: int
    max_tokens: int | None
    default_max_tokens: int | None
    """Applies if neither the request nor the model sets a limit. None allows a full context."""
    stop: Sequence[str]
    json_schema: Mapping[str, object] | None
    echo: bool
    tenant: str

    @property
    def wants_logprobs(self) -> bool:
        return bool(self.search.sampling and self.search.sampling.log_probs is not None)


@dataclass(frozen=True, slots=True)
class ChoiceDelta:
    """The text and tokens that one choice has gained since its previous delta."""

    index: int
    """The choice's number. The `n` choices of the first prompt come first."""
    text: str
    tokens: Sequence[OutputToken]
    finish_reason: FinishReason | None
    warnings: Sequence[ResultWarning]
    """Only the last delta of a choice has any."""
    token_bytes: Mapping[int, bytes]
    """If logprobs are wanted: the bytes of each token and of its alternatives, by token id."""


@dataclass(frozen=True, slots=True)
class TokenCounts:
    """A request's last output. A prompt counts once, however many choices it has."""

    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


GenerationOutput = ChoiceDelta | TokenCounts


class Generator:
    """Answers one model's completion and chat requests."""

    def __init__(self, model: LoadedModel[Bundle, Engine]) -> None:
        self._engine = model.engine
        self._manifest = manifest = model.bundle.manifest
        self._is_decoder = manifest.kind == "decoder"
        self._defaults = generation_defaults(manifest)
        self._start_tokens = manifest.start_tokens
        if self._defaults.forced_bos_token_id is not None:
            self._start_tokens = (manifest.start_tokens[0], self._defaults.forced_bos_token_id)
        self._vocabulary = source = model.shared(Vocabulary)
        if manifest.target_tokenizer or manifest.shape.source_vocabulary:
            source = Vocabulary(model.bundle, source=True)
        self._tokenizer = PromptTokenizer(manifest, model.shared(Tokenizer), source)
        self._grammars: Grammars | None = None
        self._grammars_lock = threading.Lock()

    async def generate(self, request: GenerationRequest) -> AsyncGenerator[GenerationOutput]:
        """Yields the choices' deltas as they come, then the token counts."""
        with self._engine.queue.slot():
            options = await self._search_options(request)
            prompts, choices, prompt_tokens = await offload(
                lambda: self._preprocess(request),
                inline=is_short(map(prompt_size, request.prompts)),
            )
            with self._engine.submit(prompts, options, request.deadline) as outputs:
                unfinished = len(choices)
                while unfinished:
                    for output in _split_output(await outputs.get(), request.n):
                        if choices[output.index].finish_reason:
                            continue
                        delta = choices[output.index].update(output)
                        if delta.finish_reason:
                            unfinished -= 1
                            if options.sampling:  # The engine knows nothing of stop strings.
                                outputs.aborted.add(delta.index)
                        yield delta
        by_prompt = (choices[at : at + request.n] for at in range(0, len(choices), request.n))
        cached_tokens = sum(min(choice.cached_tokens for choice in group) for group in by_prompt)
        yield TokenCounts(prompt_tokens, cached_tokens, sum(choice.length for choice in choices))

    async def _search_options(self, request: GenerationRequest) -> SearchOptions:
        """The request's options, checked against this model, and with its JSON schema compiled."""
        if (sampling := request.search.sampling) is None:
            return request.search
        _check_token_ids(list(sampling.logit_bias), self._vocabulary, "logit_bias")
        if sampling.score_prompt and not self._is_decoder:
            raise InvalidRequestError(
                "an encoder-decoder does not score its prompt (echo with logprobs); use a decoder",
                param="echo",
            )
        if request.json_schema is None:
            return request.search
        grammar = await asyncio.to_thread(self._compile_grammar, request.json_schema)
        return SearchOptions(sampling=replace(sampling, grammar=grammar))

    def _compile_grammar(self, schema: Mapping[str, object]) -> Grammar:
        with self._grammars_lock:
            self._grammars = self._grammars or Grammars(self._vocabulary, self._manifest.end_tokens)
        return self._grammars.compile(schema)

    def _preprocess(self, request: GenerationRequest) -> tuple[list[Prompt], list["_Choice"], int]:
        """The prompts for the engine, the state of each choice, and the number of prompt tokens."""
        prompts, choices, prompt_tokens = [], [], 0
        for raw in request.prompts:
            is_chat = isinstance(raw, Conversation)
            tokens = self._tokenizer.encode(raw, warnings := Warnings())
            prompt_tokens += len(tokens)
            source, start = ((), tokens) if self._is_decoder else (tokens, self._start_tokens)
            field = "messages" if is_chat else "prompt"
            max_tokens = self._max_tokens(request, len(tokens), len(start), field)
            # One beam search gives all `n` choices. Sampled ones need a sequence and a seed each.
            for number in range(request.n if request.search.sampling else 1):
                seed = None if request.seed is None else (request.seed % 2**64, number)
                prompts.append(Prompt(source, start, max_tokens, seed, request.tenant))
            text = raw if isinstance(raw, str) else None
            prompt = DetokenizedPrompt(self._tokenizer.vocabulary, () if is_chat else tokens, text)
            for _ in range(request.n):
                choices.append(_Choice(request, self._manifest, self._vocabulary, prompt, warnings))
        return prompts, choices, prompt_tokens

    def _max_tokens(self, request: GenerationRequest, length: int, prefill: int, field: str) -> int:
        """The most tokens to generate. Raises if they and the prompt do not fit the context.

        `length` counts the prompt's tokens, and `prefill` those that the decoder starts with.
        """
        context = self._engine.context
        room, wanted, name = context - prefill, request.max_tokens, "max_tokens"
        if wanted is None:
            default = self._model_max_tokens(prefill) or request.default_max_tokens or room
            wanted = max(min(default, room), request.min_tokens, request.min_length - prefill, 1)
            name = "min_tokens" if wanted == request.min_tokens else "min_length"
        longest = self._manifest.shape.max_source_tokens or context - min(wanted, 1)
        if length > longest:
            cause = f"the prompt has {length} tokens"
            cause += " and leaves no room for a reply" if length == context else ""
            raise _context_error(cause, max(longest, context), field, f"shorten the {field}")
        if wanted > room:
            asked, most = (request.min_length, context) if name == "min_length" else (wanted, room)
            cause = f"the prompt has {length} tokens and {name} is {shorten(str(asked))}"
            raise _context_error(cause, context, field, f"lower {name} to {most}")
        return wanted

    def _model_max_tokens(self, prefill: int) -> int:
        """The model's default for `max_tokens`, or 0 if it has none that leaves room.

        As in transformers, its limits count forced tokens, and `max_length` counts the prefill.
        """
        defaults = self._defaults
        if defaults.max_new_tokens:
            return max(defaults.max_new_tokens - defaults.forces_start - defaults.forces_end, 1)
        return max((defaults.max_length or 0) - prefill - defaults.forces_end, 0)


class PromptTokenizer:
    """Turns any kind of prompt into token ids, and warns of characters that the model lacks."""

    def __init__(self, manifest: Manifest, tokenizer: Tokenizer, vocabulary: Vocabulary) -> None:
        self._manifest = manifest
        self._tokenizer = tokenizer
        self._chat = ChatTokenizer(manifest.chat, vocabulary) if manifest.chat else None
        self.vocabulary = vocabulary

    def encode(self, prompt: RawPrompt, warnings: Warnings) -> tuple[int, ...]:
        if isinstance(prompt, Conversation):
            assert self._chat is not None
            tokens = self._chat.encode(prompt.messages)
            unknown = self.vocabulary.unknown_in("".join(m["content"] for m in prompt.messages))
        elif not isinstance(prompt, str):
            tokens, unknown = list(prompt), ""
            _check_token_ids(tokens, self.vocabulary, "prompt")
        elif self._manifest.kind == "decoder":
            tokens = self.vocabulary.encode(prompt, marks=True)
            unknown = self.vocabulary.unknown_in(prompt)
        else:
            tokenized = self._tokenizer.encode(prompt)
            tokens, unknown = tokenized.ids, tokenized.unknown
        if unknown:
            characters = quote_all(list(dict.fromkeys(unknown)))
            warnings.add("unknown_characters", f"the model cannot read {characters}")
        # After an empty prompt, the model starts where a document has just ended.
        return tuple(tokens) or (self._manifest.end_token,)


class _Choice:
    """The state of one completion in progress. It turns the engine's outputs into deltas."""

    def __init__(
        self,
        request: GenerationRequest,
        manifest: Manifest,
        vocabulary: Vocabulary,
        prompt: DetokenizedPrompt,
        prompt_warnings: Warnings,
    ) -> None:
        is_decoder = manifest.kind == "decoder"
        self._detokenizer = IncrementalDetokenizer(
            vocabulary, request.stop, prompt, continues_prompt=is_decoder
        )
        self._token_bytes = vocabulary.spellings if request.wants_logprobs else None
        self._echo = prompt if request.echo else None
        self._min_tokens = request.min_tokens
        self._end_tokens = manifest.end_tokens
        # Decoder-only models can write any byte, and some name a token of another use `<unk>`.
        self._unknown_token = None if is_decoder else manifest.unknown_token
        self._warnings = Warnings(prompt_warnings)
        self.length = 0
        self.cached_tokens = 0
        self.finish_reason: FinishReason | None = None

    def update(self, output: SamplerOutput) -> ChoiceDelta:
        detokenizer, self.cached_tokens = self._detokenizer, output.cached_tokens
        for token in output.tokens:
            self.length += 1
            if token.id == self._unknown_token:
                self._warnings.add(
                    "unknown_characters", "the reply lacks a character that the model cannot write"
                )
            if not (output.ended and token.id in self._end_tokens):
                detokenizer.add(token, check_stop=self.length >= self._min_tokens)
            if detokenizer.stopped:
                break
        if detokenizer.stopped or output.is_last:
            self.finish_reason = "stop" if detokenizer.stopped or output.ended else "length"
        text, tokens = detokenizer.take(is_last=self.finish_reason is not None)
        if echo := self._echo:
            echoed = map(OutputToken, (SampledToken(echo.tokens[0]), *output.prompt), echo.offsets)
            text, tokens, self._echo = echo.text + text, [*echoed, *tokens], None
        warnings = self._warnings if self.finish_reason else ()
        token_bytes = self._bytes_of(tokens)
        return ChoiceDelta(output.index, text, tokens, self.finish_reason, warnings, token_bytes)

    def _bytes_of(self, tokens: Sequence[OutputToken]) -> dict[int, bytes]:
        if self._token_bytes is None:
            return {}
        ids = (i for each in tokens for i in (each.token.id, *dict(each.token.alternatives)))
        return {token: self._token_bytes[token] for token in ids}


def prompt_size(prompt: RawPrompt) -> int:
    """The prompt's length in characters, or in tokens if it is token ids."""
    if isinstance(prompt, Conversation):
        return sum(len(text) for message in prompt.messages for text in message.values())
    return len(prompt)


def _split_output(output: BeamSearchOutput | SamplerOutput, n: int) -> Iterator[SamplerOutput]:
    """One output for each of a beam search's `n` best hypotheses, or for each sampled token.

    A step of speculative decoding gives several tokens, which are streamed one by one.
    """
    if isinstance(output, SamplerOutput):
        for token in output.tokens[:-1]:
            yield SamplerOutput(output.index, [token], False, False, output.cached_tokens)
        yield replace(output, tokens=output.tokens[-1:])
        return
    for index, hypothesis in enumerate(output.hypotheses[:n], start=output.index * n):
        tokens = [SampledToken(token) for token in hypothesis.tokens]
        yield SamplerOutput(index, tokens, True, hypothesis.ended, output.cached_tokens)


def _check_token_ids(tokens: Sequence[int], vocabulary: Vocabulary, field: str) -> None:
    for token in (min(tokens, default=0), max(tokens, default=0)):
        if not 0 <= token < vocabulary.size:
            raise InvalidRequestError(
                f"{field} holds the token id {shorten(str(token))}; "
                f"the model's ids are 0 to {vocabulary.size - 1}",
                param=field,
            )


def _context_error(cause: str, context: int, field: str, remedy: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{cause}, but the model's context is {context} tokens; {remedy}",
        param=field,
        code="context_length_exceeded",
    )


def _names(name: str, config: ModelConfig, bundle: Bundle | EncoderBundle) -> list[str]:
    if not isinstance(bundle, Bundle):
        return []
    return ["completion", "chat"] if bundle.manifest.chat else ["completion"]


GENERATION = Task(GenerationRequest, _names, lambda model: Generator(model).generate)
