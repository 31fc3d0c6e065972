"""The task of a decoder over pixels: sample a picture, or the rest of one after its top rows."""

import asyncio
import math
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from attendant.core.errors import InvalidRequestError
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.engine.engine import Engine
from attendant.runtime.engine.request import Prompt, SamplerOutput, SamplingParams, SearchOptions
from attendant.runtime.pixels import Pixels, colour_tokens, painted
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.model import LoadedModel, Task, TaskRequest


@dataclass(frozen=True, kw_only=True)
class PictureRequest(TaskRequest[Pixels]):
    top: Pixels | None
    """The rows to start from, as wide as the model's pictures."""
    sampling: SamplingParams
    seed: int | None
    tenant: str


class Completer:
    def __init__(self, model: LoadedModel[Bundle, Engine]) -> None:
        manifest = model.bundle.manifest
        assert manifest.palette is not None
        self._engine, self._palette, self._start = (
            model.engine,
            manifest.palette,
            manifest.start_tokens,
        )

    async def run(self, request: PictureRequest) -> AsyncGenerator[Pixels]:
        pixels, tokens = math.prod(self._palette.size), []
        if pixels > self._engine.context:
            fault = "a whole picture does not fit the model's KV cache; raise its cache_mb"
            raise InvalidRequestError(fault, code="cache_budget_exceeded")
        with self._engine.queue.slot():
            if request.top is not None:
                tokens = await asyncio.to_thread(colour_tokens, request.top, self._palette)
            seed = None if request.seed is None else (request.seed % 2**64,)
            prompt = Prompt((), (*self._start, *tokens), pixels - len(tokens), seed, request.tenant)
            options = SearchOptions(sampling=request.sampling)
            with self._engine.submit([prompt], options, request.deadline) as outputs:
                while len(tokens) < pixels:
                    output = await outputs.get()
                    assert isinstance(output, SamplerOutput)
                    tokens += (token.id for token in output.tokens)
        yield painted(tokens, self._palette)


def _names(name: str, config: ModelConfig, bundle: Bundle | EncoderBundle) -> list[str]:
    return ["image-completion"] if isinstance(bundle, Bundle) and bundle.manifest.palette else []


PICTURES = Task(PictureRequest, _names, lambda model: Completer(model).run)
