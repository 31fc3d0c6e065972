"""The attention task: tokenize a text, and run the ONNX graph that returns attention weights."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from attendant.core.errors import ContextLengthError, InvalidRequestError, TooLargeError
from attendant.core.languages import Pair, among, listing, pair_among, tag_of
from attendant.runtime.backends.attention import AttentionViewer, Weights
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.files import AttentionShape, Side
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.engine.engine import Engine
from attendant.runtime.engine.request import Bans, Prompt, SearchOptions
from attendant.runtime.tokenizer import Tokenizer
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.encoders.preprocess import load_preprocessor
from attendant.service.tasks.model import LoadedModel, Task, TaskRequest
from attendant.service.tasks.translation.prompts import PairModel, prompts_for


@dataclass(frozen=True)
class AttentionWeights:
    """The weights of one kind of attention, with the tokens that label their rows and columns."""

    query_tokens: Sequence[str]
    key_tokens: Sequence[str]
    weights: Weights


AttentionResult = dict[Side, AttentionWeights]


@dataclass(frozen=True, kw_only=True)
class AttentionRequest(TaskRequest[AttentionResult]):
    text: str
    target: str | None
    pair: Pair | None
    layers: Sequence[int] | None
    heads: Sequence[int] | None
    max_weights: int


@dataclass(frozen=True)
class _Tokens:
    """The input of a model's encoder or of its decoder. It is empty if the model has none."""

    ids: Sequence[int] = ()
    pieces: Sequence[str] = ()
    segments: Sequence[int] = ()


class AttentionHandler:
    """Computes one model's attention weights on one thread, so that they barely slow serving."""

    def __init__(self, model: LoadedModel[Any, Any]) -> None:
        self._shape: AttentionShape = model.bundle.manifest.attention
        self._viewer = AttentionViewer(model.bundle.folder, self._shape, threads=1)
        self._queue, self._core_limiter = model.engine.queue, model.core_limiter
        generates = isinstance(model.bundle, Bundle)
        self._inputs = _GeneratorInputs(model) if generates else _EncoderInputs(model)
        self._thread = ThreadPoolExecutor(1, "attention")

    async def run(self, request: AttentionRequest) -> AsyncGenerator[AttentionResult]:
        _check_range("layers", request.layers, min(self._shape.layers.values()))
        _check_range("heads", request.heads, self._shape.heads)
        with self._queue.slot():
            if request.pair and not self._inputs.prompts:
                raise InvalidRequestError(
                    "the model does not translate; leave pair out", param="pair"
                )
            source, target = await self._inputs.tokenize(request)
            queries = {"encoder": source, "decoder": target, "cross": target}
            keys = {"encoder": source, "decoder": target, "cross": source}
            self._check_size(request, {s: len(queries[s].ids) * len(keys[s].ids) for s in keys})
            weights = await asyncio.get_running_loop().run_in_executor(
                self._thread, self._compute, request, source, target
            )
            yield {
                side: AttentionWeights(queries[side].pieces, keys[side].pieces, weights[side])
                for side in weights
            }

    def _compute(
        self, request: AttentionRequest, source: _Tokens, target: _Tokens
    ) -> Mapping[Side, Weights]:
        layers, heads = request.layers, request.heads
        with self._core_limiter.turn(1):
            return self._viewer.weights(
                source.ids, target.ids, segments=source.segments, layers=layers, heads=heads
            )

    def _check_size(self, request: AttentionRequest, weights_per_head: Mapping[str, int]) -> None:
        heads = len(request.heads or range(self._shape.heads))
        weights = sum(
            weights_per_head[side] * heads * len(request.layers or range(layers))
            for side, layers in self._shape.layers.items()
        )
        if weights > request.max_weights:
            raise TooLargeError(
                f"the answer would hold {weights:,} weights, and the limit is "
                f"{request.max_weights:,}; name fewer layers or heads, or shorten the input",
                code="too_many_weights",
            )


class _EncoderInputs:
    """Tokenizes a request for an encoder-only model. A target is the second text of a pair."""

    def __init__(self, model: LoadedModel[EncoderBundle, Any]) -> None:
        self._preprocessor = model.shared(load_preprocessor)
        self.prompts: Mapping[Pair, str] = {}

    async def tokenize(self, request: AttentionRequest) -> tuple[_Tokens, _Tokens]:
        text = request.text if request.target is None else (request.text, request.target)
        tokens = await asyncio.to_thread(self._preprocessor.tokenize_whole, text)
        ids, segments = tokens.ids.tolist(), tokens.segments.tolist()
        return _Tokens(ids, self._preprocessor.tokenizer.pieces(ids), segments), _Tokens()


class _GeneratorInputs:
    """Tokenizes a request for a decoder-only or an encoder-decoder model."""

    def __init__(self, model: LoadedModel[Bundle, Engine]) -> None:
        self._engine, self._manifest = model.engine, model.bundle.manifest
        self._tokenizer, self._vocabulary = model.shared(Tokenizer), model.shared(Vocabulary)
        is_decoder = self._manifest.kind == "decoder"  # It reads its text as it is.
        self.prompts = {} if is_decoder else prompts_for(model.name, model.config, self._manifest)

    async def tokenize(self, request: AttentionRequest) -> tuple[_Tokens, _Tokens]:
        """Without a target, an encoder-decoder generates one by greedy decoding."""
        shape = self._manifest.shape
        if self._manifest.kind == "decoder":
            text = request.text + (request.target or "")
            ids = await asyncio.to_thread(self._vocabulary.encode, text, marks=True)
            return _Tokens(), self._tokens(ids, "input", shape.max_target_tokens)
        prompt, target = await asyncio.to_thread(self._prompt_and_target, request)
        source = self._tokens(prompt.source_ids, "input", shape.max_source_tokens)
        if target is not None:
            output = await asyncio.to_thread(self._encode_target, target)
        else:
            search = SearchOptions(bans=Bans(suppressed=self._manifest.banned_tokens))
            async with aclosing(self._engine.decode([prompt], search, request.deadline)) as decoded:
                output = (await anext(decoded))[0].tokens[:-1]
        return source, self._tokens([*prompt.start, *output], "target", shape.max_target_tokens)

    def _prompt_and_target(self, request: AttentionRequest) -> tuple[Prompt, str | None]:
        """The prompt that `/v1/translate` would use, and the target unless it names a language."""
        pairs, target = list(self.prompts), request.target
        if request.pair:
            wanted = pair_among(request.pair, pairs)
            if wanted not in pairs:
                raise InvalidRequestError(
                    f"the model has no pair {request.pair}; it has {listing(pairs) or 'none'}",
                    param="pair",
                    code="unsupported_language",
                )
            pairs = [wanted]
        elif into := _pairs_into(target, pairs):
            pairs, target = into, None
        has_prefix = request.text.startswith(tuple(filter(None, self.prompts.values())))
        source_language, target_language = pairs[0] if pairs else ("", "")
        prefix = "" if has_prefix or not pairs else self.prompts[pairs[0]]
        model = PairModel(self._tokenizer, self._manifest, source_language, prefix, target_language)
        return model.encode(request.text), target

    def _encode_target(self, text: str) -> Sequence[int]:
        """The ids that the decoder would generate for a text, without any special token."""
        special = self._tokenizer.target.encode("").ids
        return [token for token in self._tokenizer.target.encode(text).ids if token not in special]

    def _tokens(self, ids: Sequence[int], field: str, max_tokens: int) -> _Tokens:
        if len(ids) > max_tokens:
            raise ContextLengthError(field, len(ids), max_tokens)
        if not ids:
            raise InvalidRequestError(f"{field} holds no token", param=field)
        tokenizer = self._tokenizer.target if field == "target" else self._tokenizer
        return _Tokens(list(ids), tokenizer.pieces(ids))


def _pairs_into(target: str | None, pairs: Sequence[Pair]) -> list[Pair]:
    """If `target` is a language code, the pairs that translate into that language."""
    with suppress(ValueError):
        language = among(tag_of(target or ""), dict.fromkeys(pair.target for pair in pairs))
        return [pair for pair in pairs if pair.target == language]
    return []


def _check_range(name: str, indices: Sequence[int] | None, count: int) -> None:
    if any(not -count <= index < count for index in indices or ()):
        raise InvalidRequestError(
            f"the model's {name} are 0 to {count - 1}, or -{count} to -1 from the last", param=name
        )


def _names(name: str, config: ModelConfig, bundle: Bundle | EncoderBundle) -> list[str]:
    return ["attention"] if bundle.manifest.attention else []


ATTENTION = Task(AttentionRequest, _names, lambda model: AttentionHandler(model).run)
