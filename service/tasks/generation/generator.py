"""The generation task: read the inputs, have the engine decode them, and spell the replies."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Iterator, Mapping
from dataclasses import replace

from attendant.core.errors import InvalidRequestError, shorten
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.generation_config import GenerationConfig
from attendant.runtime.bundle.transformer import Bundle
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
from attendant.service.tasks.generation.choice import Choice, Opening
from attendant.service.tasks.generation.inputs import (
    Conversation,
    Given,
    Input,
    InputReader,
    check_ids,
)
from attendant.service.tasks.generation.request import GenerationRequest, Lengths, Part, Summary
from attendant.service.tasks.model import (
    LoadedModel,
    Task,
)

INLINE_SIZE = 1000
"""In characters or ids. Up to here, reading takes about as long as handing it to a thread would."""


class Generator:
    def __init__(self, model: LoadedModel[Bundle, Engine]) -> None:
        bundle, tokenizer = model.bundle, model.shared(Tokenizer)
        defaults = bundle.manifest.generation or GenerationConfig()
        self.vocabulary = model.shared(Vocabulary)
        self._engine = model.engine
        self._manifest = bundle.manifest
        self._defaults = defaults
        self._start = bundle.manifest.start_tokens
        if defaults.forced_bos_token_id is not None:
            self._start = (self._start[0], defaults.forced_bos_token_id)
        self._is_decoder = bundle.manifest.kind == "decoder"
        has_two = bundle.manifest.target_tokenizer or bundle.manifest.shape.source_vocabulary
        self._prompt_vocabulary = Vocabulary(bundle, source=True) if has_two else self.vocabulary
        self._reader = InputReader(bundle.manifest, tokenizer, self._prompt_vocabulary)
        self._grammars: Grammars | None = None
        self._making_grammars = threading.Lock()

    async def generate(self, job: GenerationRequest) -> AsyncGenerator[Part]:
        """The replies' pieces as they come, then the summary. Closing the generator cancels."""
        with self._engine.queue.slot():
            options = await self._options(job)
            inputs, prompts, choices = await self._plan(job)
            with self._engine.submit(prompts, options, job.deadline) as outputs:
                unfinished = len(choices)
                while unfinished:
                    for written in _by_reply(await outputs.get(), job.replies):
                        if choices[written.index].finish_reason:
                            continue
                        piece = choices[written.index].add(written)
                        if piece.finish_reason:
                            unfinished -= 1
                            if options.sampling:
                                outputs.aborted.add(piece.index)
                        yield piece
        by_input = (choices[at : at + job.replies] for at in range(0, len(choices), job.replies))
        yield Summary(
            sum(len(each.tokens) for each in inputs),
            sum(min(choice.cached_tokens for choice in group) for group in by_input),
            sum(choice.length for choice in choices),
        )

    async def _options(self, job: GenerationRequest) -> SearchOptions:
        if (sampling := job.search.sampling) is None:
            return job.search
        check_ids(list(sampling.logit_bias), self.vocabulary, "logit_bias")
        if sampling.score_prompt and not self._is_decoder:
            raise InvalidRequestError(
                "an encoder-decoder does not score its prompt (echo with logprobs); use a decoder",
                param="echo",
            )
        if job.schema is None:
            return job.search
        grammar = await asyncio.to_thread(self._grammar, job.schema)
        return SearchOptions(sampling=replace(sampling, grammar=grammar))

    def _grammar(self, schema: Mapping[str, object]) -> Grammar:
        with self._making_grammars:
            self._grammars = self._grammars or Grammars(self.vocabulary, self._manifest.end_tokens)
        return self._grammars.compile(schema)

    async def _plan(self, job: GenerationRequest) -> tuple[list[Input], list[Prompt], list[Choice]]:
        def plan() -> tuple[list[Input], list[Prompt], list[Choice]]:
            inputs: list[Input] = []
            prompts: list[Prompt] = []
            choices: list[Choice] = []
            for given in job.inputs:
                inputs.append(read := self._reader.read(given))
                prompts += self._prompts(job, given, read.tokens)
                choices += self._choices(job, given, read)
            return inputs, prompts, choices

        is_short = sum(map(size_of, job.inputs)) + len(job.inputs) <= INLINE_SIZE
        return plan() if is_short else await asyncio.to_thread(plan)

    def _prompts(
        self, job: GenerationRequest, given: Given, tokens: tuple[int, ...]
    ) -> Iterator[Prompt]:
        """One beam search gives all replies. Sampled ones have a prompt and a seed each."""
        source, start = ((), tokens) if self._is_decoder else (tokens, self._start)
        field = "messages" if isinstance(given, Conversation) else "prompt"
        context = self._engine.context
        room, wanted = context - len(start), job.lengths.max_tokens
        name = "max_tokens"
        if wanted is None:
            fewest = max(job.lengths.min_tokens, job.lengths.min_length - len(start))
            wanted = max(min(self._usual_tokens(job.lengths, len(start)) or room, room), fewest, 1)
            name = "min_tokens" if wanted == job.lengths.min_tokens else "min_length"
        longest = self._manifest.shape.max_source_tokens or context - min(wanted, 1)
        if len(tokens) > longest:
            needs = f"the prompt has {len(tokens)} tokens"
            needs += " and leaves no room for a reply" if len(tokens) == context else ""
            raise _too_long(needs, max(longest, context), field, f"shorten the {field}")
        if wanted > room:
            asked, most = (
                (job.lengths.min_length, context) if name == "min_length" else (wanted, room)
            )
            needs = f"the prompt has {len(tokens)} tokens and {name} is {shorten(str(asked))}"
            raise _too_long(needs, context, field, f"lower {name} to {most}")
        for number in range(job.replies if job.search.sampling else 1):
            seed = None if job.seed is None else (job.seed % 2**64, number)
            yield Prompt(source, start, wanted, seed, job.tenant)

    def _usual_tokens(self, lengths: Lengths, start: int) -> int | None:
        """The model's limits count its forced tokens, and its `max_length` the `start` too."""
        defaults = self._defaults
        if defaults.max_new_tokens:
            return max(defaults.max_new_tokens - defaults.forces_start - defaults.forces_end, 1)
        left = (defaults.max_length or 0) - start - defaults.forces_end
        return left if left > 0 else lengths.usual_tokens

    def _choices(self, job: GenerationRequest, given: Given, read: Input) -> Iterator[Choice]:
        is_chat = isinstance(given, Conversation)
        text = given if isinstance(given, str) else None
        opening = Opening(self._prompt_vocabulary, () if is_chat else read.tokens, text)
        for _ in range(job.replies):
            yield Choice(job, self.vocabulary, self._manifest, opening, read.warnings)


def size_of(given: Given) -> int:
    """In characters, or in token ids."""
    if isinstance(given, Conversation):
        return sum(len(text) for message in given.messages for text in message.values())
    return len(given)


def _by_reply(outcome: BeamSearchOutput | SamplerOutput, replies: int) -> Iterator[SamplerOutput]:
    """A sampled reply comes a token at a time, though a step may have written several."""
    if isinstance(outcome, SamplerOutput):
        for token in outcome.tokens[:-1]:
            yield SamplerOutput(outcome.index, [token], False, False, outcome.cached_tokens)
        yield replace(outcome, tokens=outcome.tokens[-1:])
        return
    for rank, best in enumerate(outcome.hypotheses[:replies]):
        index, tokens = (
            outcome.index * replies + rank,
            [SampledToken(token) for token in best.tokens],
        )
        yield SamplerOutput(index, tokens, True, best.ended, outcome.cached_tokens)


def _too_long(needs: str, context: int, field: str, way_out: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{needs}, but the model's context is {context} tokens; {way_out}",
        param=field,
        code="context_length_exceeded",
    )


def _names(name: str, config: ModelConfig, bundle: Bundle | EncoderBundle) -> list[str]:
    if not isinstance(bundle, Bundle):
        return []
    return ["completion", "chat"] if bundle.manifest.chat else ["completion"]


GENERATION = Task(GenerationRequest, _names, lambda model: Generator(model).generate)
