"""The translation task: plan the sentences, have the engine decode them, put the texts together."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from itertools import islice

from attendant.export.bundle import Manifest
from attendant.export.runtime.tokenizer import Tokenizer
from attendant.models.notices import Notice
from attendant.service.engine.engine import Engine
from attendant.service.engine.request import Hypothesis, SearchOptions
from attendant.service.translation.languages import Pair
from attendant.service.translation.notices import notices
from attendant.service.translation.plan import Planner, Sentence

INLINE_CHARACTERS = 1000
"""Up to here, planning takes about as long as handing it to a thread would."""
SLICE_SENTENCES = 200


@dataclass(frozen=True, kw_only=True)
class Job:
    texts: Sequence[str]
    pair: Pair
    search: SearchOptions
    alternatives: int
    split_sentences: bool
    deadline: float
    streamed: bool = False
    """Whether the user sees pieces as they come. If not, a lost replica's work can be redone."""


@dataclass(frozen=True, slots=True)
class Piece:
    """A sentence with what stands around it. A text's pieces join to its whole translation."""

    index: int
    versions: Sequence[str]
    """The best translation, then the alternatives."""
    notices: Sequence[Notice] = ()
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Translator:
    def __init__(
        self, engine: Engine, tokenizer: Tokenizer, manifest: Manifest, prompts: Mapping[Pair, str]
    ) -> None:
        self._engine = engine
        self._tokenizer = tokenizer
        self._unknown_token = manifest.unknown_token
        self._planners = {
            pair: Planner(tokenizer, manifest, pair.source, prefix)
            for pair, prefix in prompts.items()
        }
        self.pairs = list(prompts)

    async def translate(self, job: Job) -> AsyncGenerator[Piece]:
        """At least one piece for each text, in order. Closing the generator cancels the rest."""
        with self._engine.place():
            plans = await self._plan(job)
            prompts = [sentence.prompt for plan in plans for sentence in plan]
            async with aclosing(self._engine.decode(prompts, job.search, job.deadline)) as decoded:
                for index, (text, plan) in enumerate(zip(job.texts, plans, strict=True)):
                    if not plan:
                        yield Piece(index, [text])
                    done = 0
                    for sentence in plan:
                        until = len(text) if sentence is plan[-1] else sentence.span[1]
                        hypotheses = (await anext(decoded))[: 1 + job.alternatives]
                        yield self._piece(index, text, (done, until), sentence, hypotheses)
                        done = until

    async def _plan(self, job: Job) -> list[list[Sentence]]:
        """Each text's sentences. A long job goes in slices, so others get turns and it can stop."""
        planner = self._planners[job.pair]
        planned = (
            (index, sentence)
            for index, text in enumerate(job.texts)
            for sentence in (
                planner.split(text) if job.split_sentences else planner.whole(text, index)
            )
        )

        def next_slice() -> list[tuple[int, Sentence]]:
            return list(islice(planned, SLICE_SENTENCES))

        is_short = sum(map(len, job.texts)) <= INLINE_CHARACTERS
        plans: list[list[Sentence]] = [[] for _ in job.texts]
        while found := next_slice() if is_short else await asyncio.to_thread(next_slice):
            for index, sentence in found:
                plans[index].append(sentence)
        return plans

    def _piece(
        self,
        index: int,
        text: str,
        extent: tuple[int, int],
        sentence: Sentence,
        hypotheses: Sequence[Hypothesis],
    ) -> Piece:
        start, stop = sentence.span
        before, source, after = text[extent[0] : start], text[start:stop], text[stop : extent[1]]
        versions = [self._tokenizer.decode(hypothesis.tokens).strip() for hypothesis in hypotheses]
        return Piece(
            index,
            [before + (version or source) + after for version in versions],
            list(notices(sentence, source, hypotheses[0], versions[0], self._unknown_token)),
            len(sentence.prompt.source),
            len(hypotheses[0].tokens),
        )
