"""The generation task: tokenize the prompts, submit them to the engine, detokenize its outputs."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass, field, replace

from attendant.core.concurrency import is_short, offload
from attendant.core.errors import InvalidRequestError, shorten
from attendant.core.warnings import Warnings
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.chat.reply_format import ReplyFormat
from attendant.runtime.chat_template import Conversation
from attendant.runtime.detokenizer import DetokenizedPrompt
from attendant.runtime.engine.engine import Engine
from attendant.runtime.engine.request import (
    BeamSearchOutput,
    Prompt,
    SampledToken,
    SamplerOutput,
    SearchOptions,
)
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.generation.choice import Choice
from attendant.service.tasks.generation.constraints import Constraint, ConstraintCompiler
from attendant.service.tasks.generation.defaults import generation_defaults
from attendant.service.tasks.generation.prompts import PromptTokenizer, check_token_ids
from attendant.service.tasks.generation.request import (
    GenerationOutput,
    GenerationRequest,
    RawPrompt,
    TokenCounts,
    prompt_size,
)
from attendant.service.tasks.model import LoadedModel, Task


@dataclass
class _Batch:
    """A request's prompts for the engine, and the state of each of its choices."""

    prompts: list[Prompt] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    prompt_tokens: int = 0
    form: ReplyFormat | None = None
    """For a chat whose reply may have reasoning or tool calls."""

    def counts(self, n: int) -> TokenCounts:
        by_prompt = (self.choices[at : at + n] for at in range(0, len(self.choices), n))
        return TokenCounts(
            self.prompt_tokens,
            sum(min(choice.cached_tokens for choice in group) for group in by_prompt),
            sum(choice.length for choice in self.choices),
            sum(choice.reasoning_length for choice in self.choices),
        )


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
        self._vocabulary = model.shared(Vocabulary)
        self._tokenizer = PromptTokenizer.of(model)
        self._constraints = ConstraintCompiler(self._vocabulary, manifest.end_tokens)

    async def generate(self, request: GenerationRequest) -> AsyncGenerator[GenerationOutput]:
        """Yields the choices' deltas as they come, then the token counts."""
        with self._engine.queue.slot():
            self._check(request)
            batch = await offload(
                lambda: self._preprocess(request),
                inline=is_short(map(prompt_size, request.prompts)),
            )
            constraint = await self._constraint(request, batch.form)
            options = self._search_options(request, constraint)
            with self._engine.submit(batch.prompts, options, request.deadline) as outputs:
                unfinished = len(batch.choices)
                while unfinished:
                    for output in _split_output(await outputs.get(), request.n):
                        if (choice := batch.choices[output.index]).finish_reason:
                            continue
                        delta = choice.update(output)
                        if delta.finish_reason:
                            unfinished -= 1
                            if options.sampling:  # The engine knows nothing of stop strings.
                                outputs.aborted.add(delta.index)
                        if delta.finish_reason and constraint.arguments:
                            delta = await asyncio.to_thread(
                                choice.check_calls, delta, constraint, self._constraints
                            )
                        yield delta
        yield batch.counts(request.n)

    def _check(self, request: GenerationRequest) -> None:
        check_token_ids(request.stop_tokens, self._vocabulary.size, "stop_token_ids")
        if sampling := request.search.sampling:
            check_token_ids(sampling.logit_bias, self._vocabulary.size, "logit_bias")
        if sampling and sampling.score_prompt and not self._is_decoder:
            raise InvalidRequestError(
                "an encoder-decoder does not score its prompt (echo with logprobs); use a decoder",
                param="echo",
            )

    async def _constraint(self, request: GenerationRequest, form: ReplyFormat | None) -> Constraint:
        if request.json_schema is None and not request.tool_choice.names:
            return Constraint()
        tools = request.prompts[0].tools if isinstance(request.prompts[0], Conversation) else ()
        return await asyncio.to_thread(self._constraints.compile, request.json_schema, form, tools)

    def _search_options(self, request: GenerationRequest, constraint: Constraint) -> SearchOptions:
        if constraint.grammar is None or request.search.sampling is None:
            return request.search
        ends = self._vocabulary.special.keys() & request.stop_tokens
        grammar = constraint.grammar.stopping_at(ends)
        return SearchOptions(sampling=replace(request.search.sampling, grammar=grammar))

    def _preprocess(self, request: GenerationRequest) -> _Batch:
        batch = _Batch()
        for raw in request.prompts:
            is_chat = isinstance(raw, Conversation)
            tokens, batch.form = self._encode(request, raw, warnings := Warnings())
            batch.prompt_tokens += len(tokens)
            source, start = ((), tokens) if self._is_decoder else (tokens, self._start_tokens)
            field = "messages" if is_chat else "prompt"
            max_tokens = self._max_tokens(request, len(tokens), len(start), field)
            # One beam search gives all `n` choices. Sampled ones need a sequence and a seed each.
            for number in range(request.n if request.search.sampling else 1):
                seed = None if request.seed is None else (request.seed % 2**64, number)
                batch.prompts.append(Prompt(source, start, max_tokens, seed, request.tenant))
            text = raw if isinstance(raw, str) else None
            prompt = DetokenizedPrompt(self._tokenizer.vocabulary, () if is_chat else tokens, text)
            batch.choices += [
                Choice(request, self._manifest, self._vocabulary, prompt, warnings, batch.form)
                for _ in range(request.n)
            ]
        return batch

    def _encode(
        self, request: GenerationRequest, raw: RawPrompt, warnings: Warnings
    ) -> tuple[tuple[int, ...], ReplyFormat | None]:
        if not isinstance(raw, Conversation):
            return self._tokenizer.encode(raw, warnings), None
        chat, form = self._tokenizer.encode_chat(raw, warnings), None
        if chat.reasoning_tags or request.tool_choice.names:
            is_json = request.json_schema is not None
            form = ReplyFormat.after(chat, request.tool_choice, is_json, self._vocabulary.special)
        return tuple(chat.tokens), form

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


def _context_error(cause: str, context: int, field: str, remedy: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{cause}, but the model's context is {context} tokens; {remedy}",
        param=field,
        code="context_length_exceeded",
    )


def _names(name: str, config: ModelConfig, bundle: Bundle | EncoderBundle) -> list[str]:
    if not (isinstance(bundle, Bundle) and bundle.manifest.reads_text):
        return []
    return ["completion", "chat"] if bundle.manifest.chat else ["completion"]


GENERATION = Task(GenerationRequest, _names, lambda model: Generator(model).generate)
