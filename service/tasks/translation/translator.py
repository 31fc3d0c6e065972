"""The translation task. A text goes through these stages:

    route    routing.py       detect the language; choose a model, or two that pivot via English
    recall   memory.py        take exact matches from the translation memory
    protect  protection.py    set aside what must not be translated: URLs, tags, glossary terms
    segment  segmentation.py  split into sentences, and mask the protected spans (masking.py)
    decode   the engine       beam search, batched with all other requests
    align    alignment.py     project tags onto the translation, by cross-attention
    restore  restoration.py   put the protected spans back in place of their placeholders
    check    checks.py        look for invented, copied or omitted words, and changed numbers
    retry    retry.py         decode what failed again, in other ways

The first two run in the replica that took the request, and `Translator` runs the rest at the model.
The stages see the model as a `PairModel`. A chat model is one too (chat_model.py), and makes up for
its lack of cross-attention by forced decoding (chat_checks.py).
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from attendant.core.concurrency import current_tenant, is_short
from attendant.core.errors import InvalidRequestError, StartupError, TooLargeError
from attendant.core.languages import Pair
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.transformer import Bundle, Manifest
from attendant.runtime.chat_prompt import ChatPrompter
from attendant.runtime.engine.engine import Engine
from attendant.runtime.engine.request import Bans, SearchOptions
from attendant.runtime.tokenizer import Tokenizer
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.model import Handler, LoadedModel, Task, TaskRequest
from attendant.service.tasks.translation.chat_checks import ChatChecker
from attendant.service.tasks.translation.chat_model import LEAST_ROOM, ChatModel
from attendant.service.tasks.translation.checks import Checker, accept
from attendant.service.tasks.translation.formality import Formality
from attendant.service.tasks.translation.prompts import PairModel, prompts_for
from attendant.service.tasks.translation.protection import Glossary, protect
from attendant.service.tasks.translation.restoration import restore
from attendant.service.tasks.translation.results import TranslationChunk
from attendant.service.tasks.translation.retry import UNREADABLE, Retrier, not_translated
from attendant.service.tasks.translation.segmentation import Segment, pass_through, segment_text
from attendant.service.tasks.translation.spans import ProtectedText

SEGMENTS_PER_SLICE = 200
RETRIES_AT_ONCE = 8
MOST_PREFILL_TOKENS = 2**24
"""Bounds a request's memory: a chat model's prompt repeats the context for every sentence."""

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
    context: str = ""
    formality: Formality = "default"


class Translator:
    """Answers the translation requests of one loaded model.

    `prompts` has each pair's prefix, and a chat model comes with its `chat`.
    """

    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer,
        manifest: Manifest,
        prompts: Mapping[Pair, str],
        *,
        checks: bool,
        chat: ChatPrompter | None = None,
    ) -> None:
        self._engine, self._pairs = engine, prompts.keys()
        kind = partial(ChatModel, chat=chat, window=engine.context) if chat else PairModel
        self._bans = Bans(suppressed=manifest.banned_tokens)
        self.model: Callable[[Pair], PairModel] = lru_cache(maxsize=1024)(
            lambda pair: kind(tokenizer, manifest, pair.source, prompts[pair], pair.target, checks)
        )

    async def translate(self, request: TranslationRequest) -> AsyncGenerator[TranslationChunk]:
        """At least one chunk for each text, in order. Closing the generator cancels the rest."""
        if request.pair not in self._pairs:  # During an update, the caller may know other pairs.
            fault = f"the model does not translate {request.pair}"
            raise InvalidRequestError(fault, param="source", code="unsupported_language")
        with self._engine.queue.slot():
            model = self.model(request.pair)
            if isinstance(model, ChatModel):
                model = model.told(request.context, request.formality, current_tenant.get() or "")
            segments = await self._plan(model, request)
            async with aclosing(_in_order(self._decode(model, request, segments))) as chunks:
                async for chunk in chunks:
                    yield chunk

    def _segments(
        self, model: PairModel, request: TranslationRequest
    ) -> Iterator[Segment | TranslationChunk]:
        """Protect and segment. A text without words has no segment, and yields its result."""
        split, glossary = request.split_sentences, Glossary(request.glossary)
        for index, text in enumerate(request.texts):
            source = ProtectedText.of(text, tagged=request.tagged)
            source = protect(source, glossary, model, has_layout=split)
            segments = segment_text(model, source, index, split=split)
            yield next(segments, None) or _wordless(model, index, text, source)
            yield from segments

    async def _decode(
        self,
        model: PairModel,
        request: TranslationRequest,
        segments: list[Segment | TranslationChunk],
    ) -> AsyncGenerator[TranslationChunk | _Retry]:
        """Decode, restore (which aligns) and check. A segment that fails yields its retry."""
        wanted = request.alternatives + 1
        search = replace(request.search, bans=self._bans) if self._bans else request.search
        checker = self._checker(model, request)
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

    def _checker(self, model: PairModel, request: TranslationRequest) -> Checker:
        if isinstance(model, ChatModel):
            return ChatChecker(self._engine, model, request.deadline, request.split_sentences)
        return Checker(self._engine, model, request.deadline, request.split_sentences)

    async def _plan(
        self, model: PairModel, request: TranslationRequest
    ) -> list[Segment | TranslationChunk]:
        """Run `_segments`: a long request in a thread and in slices, so that it can be stopped."""
        pending = self._segments(model, request)
        if is_short(map(len, [*request.texts, *request.glossary, request.context])):
            return list(pending)
        segments: list[Segment | TranslationChunk] = []
        prefill = 0
        while found := await asyncio.to_thread(list, islice(pending, SEGMENTS_PER_SLICE)):
            segments += found
            prefill += sum(len(each.prompt.start) for each in found if isinstance(each, Segment))
            if prefill > MOST_PREFILL_TOKENS:
                raise TooLargeError(
                    f"the prompts for these sentences have over {MOST_PREFILL_TOKENS:,} tokens; "
                    "send the text in parts, or with a shorter context",
                    code="too_many_tokens",
                )
        return segments


def _wordless(model: PairModel, index: int, text: str, source: ProtectedText) -> TranslationChunk:
    """The result for a text with no segment. It may have had words that the model cannot read."""
    is_readable = all(map(model.reads, filter(str.isalpha, set(text))))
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
    tokenizer, chat = model.shared(Tokenizer), None
    if manifest.kind == "decoder" and manifest.chat:
        chat = ChatPrompter(manifest.chat, tokenizer, model.shared(Vocabulary))
    translator = Translator(model.engine, tokenizer, manifest, prompts, checks=checks, chat=chat)
    if chat and (
        pair := next(
            (p for p in prompts if translator.model(p).max_source_tokens < LEAST_ROOM), None
        )
    ):
        raise StartupError(
            f"the context of {model.name}, {model.engine.context} tokens, has no room for a "
            f"sentence after the prompt for {pair}; raise its context, or shorten its prompt"
        )
    return translator.translate


TRANSLATION = Task(TranslationRequest, _names, _load)
