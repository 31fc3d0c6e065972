"""The export of an encoder-only model, from its checkpoint to a verified bundle."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from attendant.core.errors import ExportError
from attendant.export.encoders.plain import stretched, write_plain
from attendant.export.encoders.preprocessing import tokenizer_json, with_pair_template
from attendant.export.encoders.reference import ReferenceEncoder
from attendant.export.encoders.verify import (
    TOLERANCE,
    checked_inputs,
    error_of,
    expected_outputs,
    verify_attention,
)
from attendant.export.hub import LocatedCheckpoint
from attendant.export.images import images_of
from attendant.export.lowering.attention_weights import attention_shape
from attendant.export.lowering.matrices import Quantization
from attendant.export.lowering.portable import gets_packed_encoder
from attendant.export.lowering.quantization import (
    calibration_text,
    hadamard_rotations,
    smooth_quant,
)
from attendant.export.lowering.write import write_graphs
from attendant.export.staging import write_manifest
from attendant.models.checkpoint import load_encoder
from attendant.runtime.backends.encoder import Input
from attendant.runtime.backends.variants import gets_native
from attendant.runtime.bundle.encoder import (
    VISION_TASKS,
    EncoderBundle,
    EncoderManifest,
    Texts,
    TracedModel,
)
from attendant.runtime.bundle.files import (
    ENCODER,
    QUANTIZED,
    TOKENIZER,
    Device,
    Precision,
    native_files,
)
from attendant.runtime.bundle.media import Images
from attendant.runtime.encoder_tokenizer import TokenizedText

USUAL_TOKENS = 512
"""The context length of a model that states none."""


class EncoderExport:
    def __init__(
        self, located: LocatedCheckpoint, source: str, device: Device, scratch: Path
    ) -> None:
        self._checkpoint = loaded = load_encoder(located.folder)
        self._reference = ReferenceEncoder(loaded, scratch)
        self._tokenizer = ""
        header, model, is_image = loaded.header, loaded.model, loaded.task in VISION_TASKS
        labelled = is_image or loaded.task in ("classification", "entities")
        labels = ("relevance",) if loaded.logit_score else header.labels
        is_raw = len(labels) == 1 or header.problem_type == "regression"
        is_multiple = header.problem_type == "multi_label_classification"
        self._manifest = EncoderManifest(
            family=header.model_type,
            source=source,
            revision=located.revision,
            precision="fp32",
            device=device,
            created=int(time.time()),
            task=loaded.task,
            inputs=self._images() if is_image else self._texts(),
            labels=labels if labelled else (),
            scores="sigmoid" if is_multiple else "raw" if is_raw else "softmax",
            embedding=loaded.sentences.embedding if loaded.sentences else None,
            pooling=loaded.pooling,
            has_head=bool(model and model.config.head),
            plain=None if model else TracedModel(),
            attention=attention_shape(model.config) if model else None,
            packed=bool(model and gets_packed_encoder(model.config, device)),
        )

    def write(
        self, folder: Path, wanted: Precision, on_verify: Callable[[], object]
    ) -> tuple[EncoderManifest, float]:
        """Returns the manifest and the measured error. What fails verification gets more bits."""
        manifest, reference, model = self._manifest, self._reference, self._checkpoint.model
        if isinstance(manifest.inputs, Texts):
            (folder / TOKENIZER).write_text(self._tokenizer, encoding="utf-8")
        inputs = checked_inputs(folder, manifest, reference)
        if model is None:
            manifest = write_plain(folder, manifest, reference, inputs)
            inputs += _past_the_trace(inputs[-1], manifest)
        on_verify()
        expected = [
            expected_outputs(each, manifest, reference, self._checkpoint) for each in inputs
        ]
        for precision in _attempts(wanted, manifest):
            manifest = manifest.model_copy(
                update={"precision": precision, "native": gets_native(precision)}
            )
            if model:
                self._write_graphs(manifest, folder)
            bundle = EncoderBundle(folder, manifest)
            if (error := error_of(bundle, inputs, expected)) <= TOLERANCE[precision]:
                verify_attention(bundle, inputs[-1], reference)
                return write_manifest(folder, manifest), error
        raise ExportError(
            f"the {manifest.precision} bundle disagrees with {manifest.source}: its outputs are "
            f"off by {error:.2g} of their spread, and {TOLERANCE[manifest.precision]} is allowed"
        )

    def _images(self) -> Images:
        model, task = self._checkpoint.model, self._checkpoint.task
        images = images_of(self._reference.processor, any_size=task == "detection")
        if model is None:
            return images
        patches = {"patch_size": model.config.patch_size, "patch_frames": model.config.patch_frames}
        frames = self._reference.model.config.num_frames if task == "video-classification" else None
        return images.model_copy(update={**patches, "frames": frames})

    def _texts(self) -> Texts:
        """Describe the model's inputs, and make the tokenizer that reads them."""
        reference, checkpoint = self._reference, self._checkpoint
        model, sentences, score = checkpoint.model, checkpoint.sentences, checkpoint.logit_score
        self._tokenizer = tokenizer_json(
            reference.tokenizer,
            reads_mask=checkpoint.task == "fill-mask",
            lower_case=bool(sentences and sentences.lower_case),
            has_segments=reference.has_segments,
        )
        template = None
        if score:
            self._tokenizer, template = with_pair_template(self._tokenizer, reference.rendered)
        modules = sentences or score
        stated = (modules and modules.max_tokens) or reference.most_tokens()
        positions = model.config.max_positions if model else reference.positions()
        skips_padding = checkpoint.pooling == "lasttoken" and not modules
        return Texts(
            max_tokens=min(filter(None, [stated, positions]), default=USUAL_TOKENS),
            vocabulary=model.config.vocabulary if model else len(reference.tokenizer),
            mask_token=reference.tokenizer.mask_token_id
            if checkpoint.task == "fill-mask"
            else None,
            unpooled_token=checkpoint.header.pad_token_id if skips_padding else None,
            pair_template=template,
        )

    def _write_graphs(self, manifest: EncoderManifest, folder: Path) -> None:
        for name in native_files([ENCODER]):  # Left by a failed attempt.
            (folder / name).unlink(missing_ok=True)
        model, precision, rotations = self._checkpoint.model, manifest.precision, {}
        assert model is not None
        if (
            precision in QUANTIZED
            and model.config.norm_first
            and isinstance(manifest.inputs, Texts)
        ):
            tokens = self._reference.tokenizer(calibration_text()).input_ids
            rotations = smooth_quant(model, tokens, precision)
        elif precision in QUANTIZED:
            rotations = hadamard_rotations(model.encoder, precision)
        write_graphs(model, Quantization(precision, rotations), folder, manifest.device)


def _attempts(wanted: Precision, manifest: EncoderManifest) -> Sequence[Precision]:
    """The precisions to try, in order. fp16 has no fallback: a GPU's attention takes no other."""
    if manifest.plain:
        return ["fp32"]
    fallbacks: list[Precision] = ["int4", "int8", "fp32"]
    return fallbacks[fallbacks.index(wanted) :] if wanted in fallbacks else [wanted]


def _past_the_trace(text: Input, manifest: EncoderManifest) -> list[Input]:
    """A sample that is just long enough to run in a traced model's padded graph, if it has one."""
    if not (manifest.plain and manifest.plain.free_tokens and isinstance(text, TokenizedText)):
        return []
    return [stretched(text, manifest.plain.free_tokens + 1)]
