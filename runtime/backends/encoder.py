"""Run an encoder's bundle."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from attendant.runtime.backends.packing import packed_attention_inputs, packed_inputs
from attendant.runtime.backends.session import Session
from attendant.runtime.backends.variants import graph_file
from attendant.runtime.bundle.encoder import (
    HEAD,
    PACKED_ENCODER,
    PADDED,
    PLAIN,
    Embedding,
    EncoderBundle,
    EncoderManifest,
    Pooling,
    Texts,
)
from attendant.runtime.bundle.files import ENCODER
from attendant.runtime.bundle.media import Images
from attendant.runtime.encoder_tokenizer import TokenizedText
from attendant.runtime.pixels import Pixels, channels, patches

Floats = NDArray[np.float32]
Input = TokenizedText | Pixels

POOLINGS: dict[Pooling, Callable[[Floats, int], Floats]] = {
    "cls": lambda states, _: states[0],
    "max": lambda states, _: states.max(axis=0),
    "mean": lambda states, _: states.sum(axis=0) / len(states),
    "mean_sqrt_len_tokens": lambda states, _: states.sum(axis=0) / len(states) ** 0.5,
    "weightedmean": lambda states, first: np.average(
        states, axis=0, weights=first + np.arange(1, len(states) + 1, dtype=np.float32)
    ),
    "lasttoken": lambda states, _: states[-1],
}
"""Each takes the hidden states to pool, and the position of the first of them."""


class EncoderRunner(Protocol):
    """The back end of an encoder-only model, which needs no KV cache."""

    threads: int

    def run(self, inputs: Sequence[Input]) -> list[Floats]:
        """For each input, a row of outputs: one in all, or one for each token, mask or object.

        Several threads may call this at once.
        """


def load_runner(bundle: EncoderBundle, threads: int) -> EncoderRunner:
    return (PlainRunner if bundle.manifest.plain else PackedRunner)(bundle, threads)


def tokens_in(given: Input, manifest: EncoderManifest) -> int:
    """An input's length in tokens. For an image that is not cut into patches, an estimate."""
    if isinstance(given, TokenizedText):
        return len(given)
    images = manifest.inputs
    assert isinstance(images, Images)
    return 1 + given[..., 0].size // (images.patch_frames * (images.patch_size or 16) ** 2)


def outputs_of(given: Input) -> int | None:
    """The most rows of a traced model's outputs that belong to an input, and not to its padding."""
    return len(given) if isinstance(given, TokenizedText) else None


def unit_length(vectors: Floats) -> Floats:
    lengths: Floats = np.sqrt(np.square(vectors).sum(axis=-1, keepdims=True))
    return np.asarray(vectors / np.maximum(lengths, 1e-12), np.float32)


def pooled(states: Floats, embedding: Embedding, unpooled: int = 0) -> Floats:
    first = min(unpooled, len(states) - 1)
    parts = [POOLINGS[mode](states[first:], first) for mode in embedding.pooling]
    return np.concatenate(parts)[None]


def finished(vectors: Floats, embedding: Embedding) -> Floats:
    return (unit_length(vectors) if embedding.normalize else vectors)[:, : embedding.dimensions]


class PackedRunner:
    """Runs a batch packed, without padding.

    The head runs for each input by itself, as an fp32 product's last bits vary with its rows.
    """

    def __init__(self, bundle: EncoderBundle, threads: int) -> None:
        self.threads = threads
        self._manifest = manifest = bundle.manifest
        is_packed = manifest.packed and bundle.device == "cuda"
        graph = bundle.folder / PACKED_ENCODER if is_packed else graph_file(bundle, ENCODER)
        self._encoder = Session(graph, threads, device=bundle.device)
        self._head = None
        if manifest.has_head:
            # Packed, the head that fills masks would be a second copy of the embeddings.
            seldom = manifest.task == "fill-mask"
            self._head = Session(bundle.folder / HEAD, 1, seldom=seldom, device=bundle.device)

    def run(self, inputs: Sequence[Input]) -> list[Floats]:
        passages = [given for given in inputs if isinstance(given, TokenizedText)]
        tokens = [self._tokens(given) for given in inputs]
        lengths = np.array(list(map(len, tokens)))
        offered = {"tokens": np.concatenate(tokens), **packed_inputs(lengths)}
        if "token_offset" in self._encoder.inputs:
            offered |= packed_attention_inputs(lengths)
        if passages:
            offered["segments"] = np.concatenate([passage.segments for passage in passages])
        (states,) = self._encoder.pick(["states"], offered)
        ends = pairwise([0, *lengths.cumsum().tolist()])
        return [
            self._outputs(states[start:stop], given)
            for (start, stop), given in zip(ends, inputs, strict=True)
        ]

    def _tokens(self, given: Input) -> NDArray[np.number]:
        if isinstance(given, TokenizedText):
            return given.ids
        assert isinstance(self._manifest.inputs, Images)
        return patches(given, self._manifest.inputs)

    def _outputs(self, states: Floats, given: Input) -> Floats:
        manifest = self._manifest
        if not isinstance(given, TokenizedText):
            states = states[:1]
        elif manifest.embedding:
            states = pooled(states, manifest.embedding, given.unpooled)
        elif manifest.task == "fill-mask":
            assert isinstance(manifest.inputs, Texts)
            states = states[given.ids == manifest.inputs.mask_token]
        elif manifest.task not in ("entities", "answer"):
            assert isinstance(manifest.inputs, Texts)
            kept = np.flatnonzero(given.ids != manifest.inputs.unpooled_token)
            states = POOLINGS[manifest.pooling](states[: kept.max(initial=0) + 1], 0)[None]
        if self._head:
            (states,) = self._head.run(states=states)
        return finished(states, manifest.embedding) if manifest.embedding else states


class PlainRunner:
    """Runs a model that was traced from transformers, one input at a time."""

    def __init__(self, bundle: EncoderBundle, threads: int) -> None:
        self.threads = threads
        self._manifest = manifest = bundle.manifest
        self._sessions = {
            name: Session(bundle.folder / name, threads, device=bundle.device)
            for name in (PLAIN, PADDED)
            if name in manifest.files
        }

    def run(self, inputs: Sequence[Input]) -> list[Floats]:
        return [self._run(given) for given in inputs]

    def _run(self, given: Input) -> Floats:
        offered = plain_inputs(given, self._manifest)
        name = PADDED if is_padded(given, self._manifest) else PLAIN
        logits: Floats = self._sessions[name].pick(["logits"], offered)[0]
        return logits.reshape(-1, logits.shape[-1])[: outputs_of(given)]


def is_padded(given: Input, manifest: EncoderManifest) -> bool:
    free = manifest.plain.free_tokens if manifest.plain else None
    return free is not None and len(given) > free


def plain_inputs(given: Input, manifest: EncoderManifest) -> dict[str, NDArray[np.number]]:
    """An input as a batch of one, under the names that transformers gives it."""
    if not isinstance(given, TokenizedText):
        assert isinstance(manifest.inputs, Images)
        return {"pixel_values": channels(given, manifest.inputs)[None]}
    assert isinstance(manifest.inputs, Texts)
    padding = manifest.inputs.max_tokens - len(given) if is_padded(given, manifest) else 0
    arrays = {
        "input_ids": (given.ids, manifest.plain.pad_token if manifest.plain else 0),
        "attention_mask": (np.ones_like(given.ids), 0),
        "token_type_ids": (given.segments, 0),
    }
    return {
        name: np.pad(values, (0, padding), constant_values=filler).astype(np.int64)[None]
        for name, (values, filler) in arrays.items()
    }
