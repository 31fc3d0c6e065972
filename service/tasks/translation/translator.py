"""The translation task. A text goes through these stages:

    route    routing.py       detect the language; choose a model, or two that pivot via English
    protect  protection.py    set aside what must not be translated: URLs, tags, glossary terms
    segment  segmentation.py  split into sentences, and mask the protected spans (masking.py)
    decode   the engine       beam search, batched with all other requests
    align    alignment.py     project tags onto the translation, by cross-attention
    restore  restoration.py   put the protected spans back in place of their placeholders
    check    checks.py        look for invented, copied or omitted words, and changed numbers
    retry    retry.py         decode what failed again, in other ways

Routing runs in the replica that took the request. `Translator` runs the rest, where the model is.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from attendant.core.concurrency import is_short
from attendant.core.errors import InvalidRequestError
from attendant.core.languages import Pair
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.transformer import Bundle, Manifest
from attendant.runtime.engine.engine import Engine
from attendant.runtime.engine.request import Bans, SearchOptions
from attendant.runtime.tokenizer import Tokenizer
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.model import Handler, LoadedModel, Task, TaskRequest
from attendant.service.tasks.translation.checks import Checker, accept
from attendant.service.tasks.translation.prompts import PairModel, prompts_for
from attendant.service.tasks.translation.protection import Glossary, protect
from attendant.service.tasks.translation.restoration import restore
from attendant.service.tasks.translation.results import TranslationChunk
from attendant.service.tasks.translation.retry import UNREADABLE, Retrier, not_translated
from attendant.service.tasks.translation.segmentation import Segment, pass_through, segment_text
from attendant.service.tasks.translation.spans import ProtectedText

SEGMENTS_PER_SLICE = 200
RETRIES_AT_ONCE = 8

_Retry = Callable[[], Coroutine[Any, Any, TranslationChunk]]


@dataclass(frozen=True, kw_only=True)
class TranslationRequest(TaskRequest[TranslationChunk]):
    """Texts for one model to translate, all in one language pair."""

    texts: Sequence[str]
    pair: Pair
    search: SearchOptions
    alternatives: int
    split_sentences: bool
    glossary: Mapping[str, str] = field(default_factory=dict)
    tagged: bool = False
    """Whether the texts are a document's, with its markup as tags."""


class Translator:
    """Answers the translation requests of one loaded model. `prompts` has each pair's prefix."""

    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer,
        manifest: Manifest,
        prompts: Mapping[Pair, str],
        *,
        checks: bool,
    ) -> None:
        self._engine, self._pairs = engine, prompts.keys()
        self._bans = Bans(suppressed=manifest.banned_tokens)
        self._model = lru_cache(maxsize=1024)(
            lambda pair: PairModel(
                tokenizer, manifest, pair.source, prompts[pair], pair.target, checks
            )
        )

    async def translate(self, request: TranslationRequest) -> AsyncGenerator[TranslationChunk]:
        """At least one chunk for each text, in order. Closing the generator cancels the rest."""
        if request.pair not in self._pairs:  # During an update, the caller may know other pairs.
            fault = f"the model does not translate {request.pair}"
            raise InvalidRequestError(fault, param="source", code="unsupported_language")
        with self._engine.queue.slot():
            segments = await self._plan(request)
            async with aclosing(_in_order(self._decode(request, segments))) as chunks:
                async for chunk in chunks:
                    yield chunk

    def _segments(self, request: TranslationRequest) -> Iterator[Segment | TranslationChunk]:
        """Protect and segment. A text without words has no segment, and yields its result."""
        model, split = self._model(request.pair), request.split_sentences
        glossary = Glossary(request.glossary)
        for index, text in enumerate(request.texts):
            source = ProtectedText.of(text, tagged=request.tagged)
            source = protect(source, glossary, model, has_layout=split)
            segments = segment_text(model, source, index, split=split)
            yield next(segments, None) or _wordless(model, index, text, source)
            yield from segments

    async def _decode(
        self, request: TranslationRequest, segments: list[Segment | TranslationChunk]
    ) -> AsyncGenerator[TranslationChunk | _Retry]:
        """Decode, restore (which aligns) and check. A segment that fails yields its retry."""
        model, wanted = self._model(request.pair), request.alternatives + 1
        search = replace(request.search, bans=self._bans) if self._bans else request.search
        checker = Checker(self._engine, model, request.deadline, request.split_sentences)
        retrier = Retrier(checker, search, request.alternatives)
        prompts = [each.prompt for each in segments if isinstance(each, Segment)]
        async with aclosing(self._engine.decode(prompts, search, request.deadline)) as decoded:
            for segment in segments:
                if not isinstance(segment, Segment):
                    yield segment
                    continue
                hypotheses = await anext(decoded)
                candidates = (restore(model, segment, each) for each in hypotheses[:wanted])
                if verdicts := checker.screen(candidates):
                    yield accept(segment, verdicts)
                else:
                    yield partial(retrier.retry, segment, hypotheses)
                if segment.masked.anchors:
                    await asyncio.sleep(0)  # Aligning takes a while, and many may be ready.

    async def _plan(self, request: TranslationRequest) -> list[Segment | TranslationChunk]:
        """Run `_segments`: a long request in a thread and in slices, so that it can be stopped."""
        pending = self._segments(request)
        if is_short(map(len, [*request.texts, *request.glossary])):
            return list(pending)
        segments: list[Segment | TranslationChunk] = []
        while found := await asyncio.to_thread(list, islice(pending, SEGMENTS_PER_SLICE)):
            segments += found
        return segments


def _wordless(model: PairModel, index: int, text: str, source: ProtectedText) -> TranslationChunk:
    """The result for a text with no segment. It may have had words that the model cannot read."""
    is_readable = all(map(model.tokenizer.reads, filter(str.isalpha, set(text))))
    warnings = [] if is_readable else [not_translated(source, UNREADABLE)]
    return TranslationChunk(index, [pass_through(model, source)], warnings)


async def _in_order(
    items: AsyncGenerator[TranslationChunk | _Retry],
) -> AsyncGenerator[TranslationChunk]:
    """Yield chunks in order while a few retries run at once. Closing the generator cancels them."""
    waiting: deque[TranslationChunk | asyncio.Task[TranslationChunk]] = deque()
    tasks: set[asyncio.Task[TranslationChunk]] = set()

    async def first() -> TranslationChunk:
        head = waiting.popleft()
        if isinstance(head, TranslationChunk):
            return head
        chunk = await head
        tasks.remove(head)
        return chunk

    try:
        async with aclosing(items):
            async for item in items:
                if isinstance(item, TranslationChunk):
                    waiting.append(item)
                else:
                    tasks.add(task := asyncio.create_task(item()))
                    waiting.append(task)
                while waiting and (len(tasks) >= RETRIES_AT_ONCE or _is_ready(waiting[0])):
                    yield await first()
        while waiting:
            yield await first()
    finally:
        for task in tasks:
            if not task.cancel() and not task.cancelled():
                task.exception()  # Otherwise asyncio logs it, and it may quote the user's text.


def _is_ready(item: TranslationChunk | asyncio.Task[TranslationChunk]) -> bool:
    return isinstance(item, TranslationChunk) or item.done()


def _names(name: str, config: ModelConfig, bundle: Bundle | EncoderBundle) -> list[str]:
    translates = isinstance(bundle, Bundle) and prompts_for(name, config, bundle.manifest)
    return ["translation"] if translates else []


def _load(model: LoadedModel[Bundle, Engine]) -> Handler:
    manifest, checks = model.bundle.manifest, model.config.quality_checks
    prompts = prompts_for(model.name, model.config, manifest)
    translator = Translator(model.engine, model.shared(Tokenizer), manifest, prompts, checks=checks)
    return translator.translate


TRANSLATION = Task(TranslationRequest, _names, _load)
