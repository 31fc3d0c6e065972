"""For a detector, or a classifier outside our families: `torch.onnx.export` of it, in fp32."""

import warnings
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from attendant.core.errors import ExportError, first_line
from attendant.export.encoders.reference import ReferenceEncoder
from attendant.export.encoders.verify import TOLERANCE, relative_error
from attendant.export.lowering.graph import INLINE_BYTES, WeightFile
from attendant.runtime.backends.encoder import Input, PlainRunner, is_padded, plain_inputs
from attendant.runtime.bundle.encoder import (
    PADDED,
    PLAIN,
    EncoderBundle,
    EncoderManifest,
    Texts,
    TracedModel,
)
from attendant.runtime.bundle.files import WEIGHTS
from attendant.runtime.bundle.media import Images
from attendant.runtime.encoder_tokenizer import TokenizedText

OPSET = 18


def write_plain(
    folder: Path, manifest: EncoderManifest, reference: ReferenceEncoder, inputs: Sequence[Input]
) -> EncoderManifest:
    """Trace the model, and return the manifest with what the trace turned out to support.

    A trace follows one branch of the model's code, and BigBird takes another for a long text. So
    from the length at which the trace fails, texts are padded and run in a second, fixed-size one.
    """
    with (folder / WEIGHTS).open("wb") as stream:
        weights = WeightFile(stream)
        _trace(reference, inputs[1], manifest, weights, folder / PLAIN)
        stream.flush()
        if not isinstance(text := inputs[-1], TokenizedText):
            return manifest
        assert isinstance(manifest.inputs, Texts)
        longest = manifest.inputs.max_tokens
        free = _free_tokens(EncoderBundle(folder, manifest), reference, inputs, longest)
        if free == longest:
            return manifest
        if not free:
            (folder / PLAIN).unlink()
        plain = TracedModel(free_tokens=free, pad_token=reference.tokenizer.pad_token_id or 0)
        manifest = manifest.model_copy(update={"plain": plain})
        # Traced on a text with padding, or a model may leave out its mask.
        padded = stretched(text, max(free + 1, longest - 1))
        _trace(reference, padded, manifest, weights, folder / PADDED)
        return manifest


def stretched(passage: TokenizedText, length: int) -> TokenizedText:
    """The same special tokens, with the last text repeated or cut to make `length` tokens."""
    sides = passage.sides
    last = np.flatnonzero(sides == sides.max())
    before, after = np.arange(last[0]), np.arange(last[-1] + 1, len(sides))
    filler = np.resize(last, max(length - len(before) - len(after), 0))
    places = np.concatenate([before[: length - len(after)], filler, after])
    return TokenizedText(passage.ids[places], passage.segments[places])


def _free_tokens(
    bundle: EncoderBundle, reference: ReferenceEncoder, inputs: Sequence[Input], longest: int
) -> int:
    """The greatest length at which the trace is right, or 0 if it fails on a shorter sample too."""
    runner, text = PlainRunner(bundle, torch.get_num_threads()), inputs[-1]
    assert isinstance(text, TokenizedText)

    def fails(given: Input) -> bool:
        expected = reference.scores(plain_inputs(given, bundle.manifest))
        try:
            return not relative_error(runner.run([given])[0], expected) <= TOLERANCE["fp32"]
        except Exception:  # A shape that was traced as a constant.
            return True

    free, lengths = longest, range(len(inputs[1]), longest + 1)
    if fails(stretched(text, longest)):
        free = lengths[0] + bisect_left(lengths, True, key=lambda n: fails(stretched(text, n))) - 1
    return 0 if any(fails(given) for given in inputs if len(given) <= free) else free


def _trace(
    reference: ReferenceEncoder,
    given: Input,
    manifest: EncoderManifest,
    weights: WeightFile,
    file: Path,
) -> None:
    scoring = reference.scoring()
    varies = isinstance(given, TokenizedText) and not is_padded(given, manifest)
    axes = {name: {1: "tokens"} for name in scoring.names if varies}
    if isinstance(manifest.inputs, Images) and not manifest.inputs.crop:
        axes = {"pixel_values": {2: "height", 3: "width"}}
    with TemporaryDirectory(dir=file.parent) as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Verification catches what the tracer warns of.
        try:
            # `torch.export` fails on Swin, and on BigBird's sparse attention.
            torch.onnx.export(
                scoring,
                reference.tensors(plain_inputs(given, manifest)),
                traced := str(Path(scratch, file.name)),
                input_names=scoring.names,
                output_names=["logits"],
                dynamic_axes=axes,
                opset_version=OPSET,
                dynamo=False,
            )
        except OSError:
            raise
        except Exception as error:
            raise ExportError(
                f"{manifest.source} cannot be traced to ONNX: {first_line(error)}"
            ) from None
        model = onnx.load(traced)
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) > INLINE_BYTES:
            tensor.CopyFrom(weights.store(numpy_helper.to_array(tensor)).tensor(tensor.name))
    file.write_bytes(model.SerializeToString())
