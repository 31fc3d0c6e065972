"""The attention task: check what is asked, read the texts, and run the graph that shows weights."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from attendant.core.errors import InvalidRequestError, TooLargeError
from attendant.runtime.backends.attention import AttentionViewer
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.files import AttentionShape, Side
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.tokenizer import Tokenizer
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.attention.encoders import read_for_encoder
from attendant.service.tasks.attention.generators import GeneratorReader
from attendant.service.tasks.attention.request import AttentionRequest, Map, Maps, Tokens
from attendant.service.tasks.encoders.tasks import reader_of
from attendant.service.tasks.model import (
    LoadedModel,
    Task,
)
from attendant.service.tasks.translation.prompts import prompts_for

Read = Callable[[AttentionRequest], Awaitable[tuple[Tokens, Tokens]]]
"""Gives the encoder's tokens and the decoder's."""


class Inspector:
    """It runs one request at a time, on one thread, which bounds what it takes from serving."""

    def __init__(self, model: LoadedModel[Any, Any]) -> None:
        bundle = model.bundle
        self._extent: AttentionShape = bundle.manifest.attention
        self._viewer = AttentionViewer(bundle.folder, self._extent, threads=1)
        self._queue, self._core_limiter = model.engine.queue, model.core_limiter
        self._read: Read
        if isinstance(bundle, Bundle):
            prompts = prompts_for(model.name, model.config, bundle.manifest)
            tokenizers = model.shared(Tokenizer), model.shared(Vocabulary)
            self._read = GeneratorReader(model.engine, bundle.manifest, *tokenizers, prompts).read
        else:
            self._read = partial(read_for_encoder, model.shared(reader_of))
        self._thread = ThreadPoolExecutor(1, "attention")

    async def attend(self, job: AttentionRequest) -> AsyncGenerator[Maps]:
        _check_range("layers", job.layers, min(self._extent.layers.values()))
        _check_range("heads", job.heads, self._extent.heads)
        with self._queue.slot():
            source, target = await self._read(job)
            ends: dict[Side, tuple[Tokens, Tokens]] = {
                "encoder": (source, source),
                "decoder": (target, target),
                "cross": (target, source),
            }
            self._check_size(job, {side: len(q.ids) * len(k.ids) for side, (q, k) in ends.items()})

            def run() -> Maps:
                with self._core_limiter.turn(1):
                    found = self._viewer.weights(
                        source.ids,
                        target.ids,
                        segments=source.segments,
                        layers=job.layers,
                        heads=job.heads,
                    )
                return {s: Map(ends[s][0].pieces, ends[s][1].pieces, found[s]) for s in found}

            yield await asyncio.get_running_loop().run_in_executor(self._thread, run)

    def _check_size(self, job: AttentionRequest, cells: dict[Side, int]) -> None:
        heads = len(job.heads or range(self._extent.heads))
        weights = sum(
            cells[side] * heads * len(job.layers or range(layers))
            for side, layers in self._extent.layers.items()
        )
        if weights > job.most_weights:
            raise TooLargeError(
                f"the answer would hold {weights:,} weights, and the limit is "
                f"{job.most_weights:,}; name fewer layers or heads, or shorten the input",
                code="too_many_weights",
            )


def _check_range(name: str, chosen: Sequence[int] | None, count: int) -> None:
    if any(not -count <= number < count for number in chosen or ()):
        raise InvalidRequestError(
            f"the model's {name} are 0 to {count - 1}, or -{count} to -1 from the last", param=name
        )


def _names(name: str, config: ModelConfig, bundle: Bundle | EncoderBundle) -> list[str]:
    return ["attention"] if bundle.manifest.attention else []


ATTENTION = Task(AttentionRequest, _names, lambda model: Inspector(model).attend)
