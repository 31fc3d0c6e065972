"""The encoder task: preprocess the inputs, run them in the batcher, postprocess its outputs."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from attendant.core.concurrency import is_short, offload
from attendant.core.warnings import Warnings
from attendant.runtime.backends.encoder import Floats, Input, tokens_in
from attendant.runtime.bundle.encoder import EncoderBundle, Texts
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.engine.encoder_batcher import EncoderBatcher
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.encoders.postprocess import (
    ACTIVATIONS,
    ScoredLabel,
    TextSpan,
    best_answer,
    detections,
    find_entities,
    softmax,
    top_labels,
)
from attendant.service.tasks.encoders.preprocess import WindowedText, load_preprocessor
from attendant.service.tasks.encoders.request import (
    EncoderRequest,
    EncoderResult,
    RawInput,
    input_size,
)
from attendant.service.tasks.encoders.windows import mean_vector, stitch_logits
from attendant.service.tasks.model import LoadedModel, Task


class EncoderHandler:
    """Answers one encoder's requests, whichever head it has."""

    def __init__(self, model: LoadedModel[EncoderBundle, EncoderBatcher]) -> None:
        self._manifest, self._batcher = model.bundle.manifest, model.engine
        takes_text = isinstance(self._manifest.inputs, Texts)
        self._preprocessor = model.shared(load_preprocessor) if takes_text else None

    async def run(self, request: EncoderRequest) -> AsyncGenerator[EncoderResult[Any]]:
        with self._batcher.queue.slot():
            texts = await self._preprocess(request, warnings := Warnings())
            inputs: list[Input] = [raw for raw in request.inputs if isinstance(raw, np.ndarray)]
            inputs += [window.passage for text in texts for window in text.windows]
            results = await self._batcher.run(inputs, self._postprocessor(request, texts))
            if len(results) > len(request.inputs):
                results = await asyncio.to_thread(self._merge_windows, request, texts, results)
        if request.task == "answer":
            ((_, answer),) = results
            results = [answer]
            if not answer.text:
                warnings.add("no_answer", "the model finds no answer in the context")
        tokens = sum(tokens_in(each, self._manifest) for each in inputs)
        yield EncoderResult(results, tokens, warnings)

    async def _preprocess(self, request: EncoderRequest, warnings: Warnings) -> list[WindowedText]:
        if self._preprocessor is None:  # Images arrive as pixels.
            return []
        inline = is_short(map(input_size, request.inputs))
        work = partial(self._preprocessor.read, request, warnings, hold_gil=inline)
        return await offload(work, inline=inline)

    def _postprocessor(
        self, request: EncoderRequest, texts: Sequence[WindowedText]
    ) -> Callable[[int, Floats], Any]:
        """The function that turns one window's index and model outputs into its result."""
        labels, activation = self._manifest.labels, ACTIVATIONS[self._manifest.scores]
        match request.task, request.inputs:
            case "embedding", _:
                return lambda _, vectors: vectors[0]
            case "rerank", _:
                return lambda _, logits: logits.item()
            case "detection", _:
                return lambda _, objects: detections(objects, labels, request.threshold)
            case "fill-mask", _:
                return lambda _, logits: [self._top_tokens(row, request.top_k) for row in logits]
            case "answer", [(_, str(context))]:
                return lambda at, logits: best_answer(context, texts[0].windows[at].passage, logits)
            case "entities", raw:
                if any(len(text.windows) > 1 for text in texts):
                    return lambda _, logits: logits  # `_merge_windows` finds the entities.
                return lambda at, logits: self._entities(raw[at], texts[at], [logits])
        return lambda _, logits: top_labels(
            activation(logits[0]), request.top_k, labels.__getitem__
        )

    def _merge_windows(
        self, request: EncoderRequest, texts: Sequence[WindowedText], results: Sequence[Any]
    ) -> list[Any]:
        """Merge the results of each input's windows into one result for the input."""

        def merge(raw: RawInput, text: WindowedText, parts: Sequence[Any]) -> Any:
            if request.task == "embedding":
                return mean_vector(text.windows, parts)
            if request.task == "entities":
                return self._entities(raw, text, parts)
            if request.task == "answer":
                return max(parts, key=lambda candidate: candidate[0])
            return max(parts)

        rest = iter(results)
        return [
            merge(raw, text, list(islice(rest, len(text.windows))))
            for raw, text in zip(request.inputs, texts, strict=True)
        ]

    def _entities(
        self, raw: RawInput, text: WindowedText, parts: Sequence[Floats]
    ) -> list[TextSpan]:
        logits = stitch_logits(text.whole, text.windows, parts) if len(parts) > 1 else parts[0]
        return find_entities(str(raw), text.whole, logits, self._manifest.labels)

    def _top_tokens(self, logits: Floats, count: int | None) -> list[ScoredLabel]:
        assert self._preprocessor is not None
        return top_labels(softmax(logits), count, self._preprocessor.tokenizer.decode_token)


def _names(name: str, config: ModelConfig, bundle: Bundle | EncoderBundle) -> list[str]:
    if not isinstance(bundle, EncoderBundle):
        return []
    reranks = bundle.manifest.task == "classification" and len(bundle.manifest.labels) == 1
    return [bundle.manifest.task, "rerank"] if reranks else [bundle.manifest.task]


ENCODING = Task(EncoderRequest, _names, lambda model: EncoderHandler(model).run)
