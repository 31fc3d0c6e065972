"""Verifies an encoder's bundle against the reference model, and against its preprocessing."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from attendant.core.errors import ExportError
from attendant.export.encoders.reference import ReferenceEncoder
from attendant.export.images import sample_images
from attendant.export.lowering.quantization import calibration_text
from attendant.export.modalities.text import SAMPLES
from attendant.export.verify import check_attention
from attendant.models.checkpoint import EncoderCheckpoint
from attendant.runtime.backends.attention import AttentionViewer
from attendant.runtime.backends.encoder import (
    Floats,
    Input,
    finished,
    load_runner,
    outputs_of,
    plain_inputs,
    pooled,
)
from attendant.runtime.backends.variants import variants_of
from attendant.runtime.bundle.encoder import EncoderBundle, EncoderManifest, Texts
from attendant.runtime.bundle.files import Precision
from attendant.runtime.bundle.media import Images
from attendant.runtime.encoder_tokenizer import EncoderTokenizer, Text, TokenizedText
from attendant.runtime.pixels import channels, fitted

SHORT = ("ok", "A cat sat on the mat.", "I did not enjoy this film at all.", "Anna flew to Oslo.")
TOLERANCE: dict[Precision, float] = {"fp32": 1e-3, "fp16": 0.03, "int8": 0.1, "int4": 0.25}
"""The most that `relative_error` may be. For an embedding, 0.1 is a cosine of 0.995."""
PIXEL_LEVELS = 0.1


def checked_inputs(
    folder: Path, manifest: EncoderManifest, reference: ReferenceEncoder
) -> list[Input]:
    """Preprocess the samples as a server would, and check that transformers gives the same."""
    if isinstance(manifest.inputs, Images):
        return _checked_images(manifest.inputs, reference)
    tokenizer, reader = reference.tokenizer, EncoderTokenizer(folder)
    texts = sample_texts(manifest, tokenizer.mask_token)
    normalizer = reader.tokenizer.normalizer
    folds_case = normalizer is not None and normalizer.normalize_str("A") == "a"
    if manifest.inputs.pair_template:
        return _checked_pairs(texts, reader, manifest.inputs, reference)
    passages = reader.read(texts)
    for text, passage in zip(texts, passages, strict=True):
        parts = [text] if isinstance(text, str) else text
        theirs = tokenizer(*(p.lower() if folds_case and manifest.embedding else p for p in parts))
        segments = theirs["token_type_ids"] if reference.has_segments else [0] * len(passage)
        if (passage.ids.tolist(), passage.segments.tolist()) != (theirs["input_ids"], segments):
            raise ExportError(f"the bundle's tokenizer disagrees with the original on {text!r:.40}")
    return [passage.truncated(manifest.inputs.max_tokens) for passage in passages]


def _checked_pairs(
    texts: Sequence[Text], reader: EncoderTokenizer, inputs: Texts, reference: ReferenceEncoder
) -> list[Input]:
    assert inputs.pair_template is not None
    pairs = [("Who is late?", text) for text in texts if isinstance(text, str)]
    passages = reader.read([inputs.pair_template.filled(*pair) for pair in pairs])
    for pair, passage in zip(pairs, passages, strict=True):
        theirs = reference.tokenizer(reference.rendered(*pair), add_special_tokens=False)
        if passage.ids.tolist() != theirs["input_ids"]:
            raise ExportError(f"the bundle's template disagrees with the original on {pair!r:.40}")
    return [passage.truncated(inputs.max_tokens) for passage in passages]


def expected_outputs(
    given: Input, manifest: EncoderManifest, reference: ReferenceEncoder, ours: EncoderCheckpoint
) -> Floats:
    """The reference outputs. transformers does no pooling, so an embedding is finished by ours."""
    scores = reference.scores(plain_inputs(given, manifest))
    if manifest.embedding and ours.model:
        with torch.no_grad():
            vector = ours.model.head(torch.from_numpy(pooled(scores, manifest.embedding)))
        return finished(vector.numpy(), manifest.embedding)
    if manifest.task == "fill-mask":
        assert isinstance(given, TokenizedText) and isinstance(manifest.inputs, Texts)  # noqa: PT018
        return np.asarray(scores[given.ids == manifest.inputs.mask_token])
    return scores[: outputs_of(given)]


def error_of(bundle: EncoderBundle, inputs: Sequence[Input], expected: Sequence[Floats]) -> float:
    """The bundle's `relative_error` on these inputs, in the worse of its graph variants."""
    found = (load_runner(each, torch.get_num_threads()).run(inputs) for each in variants_of(bundle))
    return float(np.max([relative_error(*map(np.concatenate, (each, expected))) for each in found]))


def relative_error(found: Floats, expected: Floats) -> float:
    """The root mean square error, divided by the standard deviation of the expected values."""
    if found.shape != expected.shape:
        return np.inf
    spread = expected.std() if expected.size > 1 else np.abs(expected).max()
    return float(np.sqrt(np.square(found - expected).mean()) / max(spread, 1e-6))


def verify_attention(bundle: EncoderBundle, given: Input, reference: ReferenceEncoder) -> None:
    manifest = bundle.manifest
    if manifest.attention and isinstance(given, TokenizedText):
        viewer = AttentionViewer(bundle.folder, manifest.attention, torch.get_num_threads())
        found = viewer.weights(given.ids.tolist(), segments=given.segments.tolist())
        expected = reference.attention(plain_inputs(given, manifest))
        check_attention(found, {"encoder": expected}, manifest.precision)


def _checked_images(images: Images, reference: ReferenceEncoder) -> list[Input]:
    inputs: list[Input] = []
    for sample in _sample_videos(images.frames) if images.frames else sample_images():
        if isinstance(sample, list):
            pixels = np.stack([fitted(frame, images) for frame in sample])
        else:
            pixels = fitted(sample, images)
        inputs.append(pixels)
        theirs = reference.processor(sample, return_tensors="np")["pixel_values"][0]
        ours, allowed = channels(pixels, images), PIXEL_LEVELS * max(images.scales)
        if ours.shape != theirs.shape or np.abs(ours - theirs).max() > allowed:
            raise ExportError(
                f"{type(reference.processor).__name__} does more than resize, crop and normalise, "
                "which is all that a bundle can do"
            )
    return inputs


def _sample_videos(frames: int) -> list[list[Image.Image]]:
    """Two sample images that turn."""
    return [[image.rotate(3 * n) for n in range(frames)] for image in sample_images()[:2]]


def sample_texts(manifest: EncoderManifest, mask: str) -> list[Text]:
    """Texts or pairs that suit the model's task, of several lengths, with the longest last."""
    texts = [*SHORT, *(source for source, _ in SAMPLES[1:3]), calibration_text()[:600]]
    if manifest.task == "fill-mask":
        return [f"A {mask} said: {text}" for text in texts]
    pairs: list[Text] = [("Who is late?", text) for text in texts[2:]]
    if manifest.task == "answer":
        return pairs
    return [*texts, *pairs[-3:]] if manifest.task == "classification" else [*texts]
