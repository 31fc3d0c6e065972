"""The stages of an export, in order: fetch a checkpoint, load it, write ONNX graphs, verify."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

import torch

from attendant.core.errors import AccuracyError
from attendant.export.encoders.pipeline import EncoderExport
from attendant.export.hub import LocatedCheckpoint, locate
from attendant.export.lowering.attention_weights import attention_shape
from attendant.export.lowering.common import head_layout
from attendant.export.lowering.matrices import Quantization
from attendant.export.lowering.quantization import (
    hadamard_rotations,
    smooth_quant,
)
from attendant.export.lowering.sensitivity import refined_in_int4, refined_in_int8
from attendant.export.lowering.write import write_graphs
from attendant.export.modalities.base import Modality
from attendant.export.modalities.pixels import PixelModality
from attendant.export.modalities.speech import SpeechModality
from attendant.export.modalities.text import CALIBRATION_TOKENS, TextModality
from attendant.export.staging import check_destination, disk_faults, staged, write_manifest
from attendant.export.verify import verify
from attendant.models.checkpoint import (
    GenerativeCheckpoint,
    is_encoder_only,
    load_checkpoint,
)
from attendant.models.families.blueprint import Blueprint
from attendant.models.transformer.model import Transformer
from attendant.runtime.backends.cuda import half_precision, precision_on
from attendant.runtime.backends.variants import gets_native
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.files import (
    QUANTIZED,
    WEIGHTS,
    Device,
    HalfPrecision,
    Precision,
)
from attendant.runtime.bundle.generation_config import (
    GenerationConfig,
)
from attendant.runtime.bundle.transformer import Bundle, Manifest, Shape, open_bundle

STAGES = ("Fetching the checkpoint", "Loading it", "Writing ONNX", "Verifying")
ATTEMPTS: list[tuple[Precision, bool]] = [("int4", True), ("int8", False), ("int8", True)]
"""In order: a precision, and whether its most sensitive layers are refined."""
MODALITIES: dict[str, Callable[[Blueprint, Path, Path], Modality]] = {
    "whisper": SpeechModality,
    "imagegpt": PixelModality,
}
"""By family, where it is not text."""
FP16_STATE = 2**15
"""Half of fp16's range."""


@dataclass(frozen=True)
class ExportResult:
    bundle: Bundle | EncoderBundle
    error: float
    """The error that verification measured, relative to the spread of the reference's outputs."""
    notes: Sequence[str] = ()
    """Sentences to show to the user."""


def export_bundle(
    source: str,
    out: Path,
    *,
    precision: Precision | None = None,
    device: Device = "cpu",
    revision: str | None = None,
    on_stage: Callable[[str], object] = lambda stage: None,
) -> ExportResult:
    """Export a hub id or a checkpoint folder. `out` ends up whole and verified, or untouched.

    It is verified on the CPU, whatever device it is for.
    """
    precision = precision_on(device, precision)
    fetching, loading, writing, verifying = STAGES
    with disk_faults(source, out):
        check_destination(out)
        on_stage(fetching)
        located = locate(source, revision)
        on_stage(loading)
        if is_encoder_only(located.folder):
            with staged(out) as folder:
                encoder = EncoderExport(located, source, device, folder.parent)
                on_stage(writing)
                made, error = encoder.write(
                    folder, _in_rows(precision, device), lambda: on_stage(verifying)
                )
            return ExportResult(EncoderBundle(out, made), error)
        return _GenerativeExport(located, source, out, device, on_stage).run(precision)


@dataclass(frozen=True)
class _GenerativeExport:
    """The export of an encoder-decoder or a decoder-only model."""

    located: LocatedCheckpoint
    source: str
    out: Path
    device: Device
    on_stage: Callable[[str], object]

    def run(self, precision: Precision) -> ExportResult:
        """A quantized model that fails verification is tried with more bits, up to fp32."""
        if self.device == "cuda":
            with suppress(AccuracyError):
                if precision == "int4":
                    return self._attempt(precision, refines=True)
            return self._attempt(half_precision() if precision == "int4" else precision)
        if precision not in QUANTIZED:
            return self._attempt(precision)
        for each, refines in ATTEMPTS[precision == "int8" :]:
            with suppress(AccuracyError):
                return self._attempt(each, refines=refines)
        return self._attempt("fp32")

    def _attempt(self, precision: Precision, *, refines: bool = False) -> ExportResult:
        *_, writing, verifying = STAGES
        checkpoint = load_checkpoint(self.located.folder)
        model, modality_of = checkpoint.model, MODALITIES.get(checkpoint.family, TextModality)
        with staged(self.out) as folder:
            modality = modality_of(checkpoint.blueprint, self.located.folder, folder.parent)
            self.on_stage(writing)
            bare = self._bare_manifest(checkpoint, modality, precision)
            manifest, notes = modality.describe(bare, folder)
            refines &= manifest.precision == precision
            manifest = _write(model, modality, folder, manifest, refines)
            self.on_stage(verifying)
            samples = modality.checked_samples(bundle := open_bundle(folder))
            error = verify(bundle, modality.reference, *samples, torch.get_num_threads())
        return ExportResult(Bundle(self.out, manifest), error, _refined(manifest, model) + notes)

    def _bare_manifest(
        self, checkpoint: GenerativeCheckpoint, modality: Modality, precision: Precision
    ) -> Manifest:
        """The manifest, without what the modality adds."""
        config, blueprint, paged = checkpoint.model.config, checkpoint.blueprint, None
        if self.device == "cuda" and not config.encoder and not config.experts:
            paged = _paged_precision(precision, modality)
        return Manifest(
            kind="encoder-decoder" if config.encoder else "decoder",
            family=checkpoint.family,
            source=self.source,
            revision=self.located.revision,
            precision=precision if paged else _in_rows(precision, self.device),
            paged=paged,
            device=self.device,
            created=int(time.time()),
            shape=_shape(checkpoint),
            start_tokens=blueprint.start_tokens,
            end_token=blueprint.end_token or 0,
            other_end_tokens=(),
            unknown_token=None,
            prompts={},
            languages=None,
            banned_tokens=(),
            generation=GenerationConfig(),
            chat=None,
            attention=attention_shape(config),
            native=gets_native(precision) and self.device == "cpu",
            sha256={},
        )


def _paged_precision(precision: Precision, modality: Modality) -> HalfPrecision | None:
    """None if the residual stream may overflow fp16, as Gemma's does. In rows, that is in fp32."""
    half = precision if precision in ("bf16", "fp16") else half_precision()
    sample = modality.calibration_tokens()[:CALIBRATION_TOKENS]
    overflows = half == "fp16" and modality.reference.largest_state(sample) > FP16_STATE
    return None if overflows else half


def _in_rows(precision: Precision, device: Device) -> Precision:
    """The precision of a model without a paged cache. On a GPU, its graphs take only fp16."""
    return "fp16" if device == "cuda" else precision


def _write(
    model: Transformer, modality: Modality, folder: Path, manifest: Manifest, refines: bool
) -> Manifest:
    precision, rotations, refined = manifest.precision, {}, []
    if manifest.kind == "decoder" and precision in QUANTIZED:
        rotations = smooth_quant(model, modality.calibration_tokens(), precision)
    elif refines or (manifest.speech and precision in QUANTIZED):
        rotations = hadamard_rotations(model, precision)
    if refines:
        choose = refined_in_int4 if precision == "int4" else refined_in_int8
        refined = choose(model, rotations, *modality.calibration(manifest))
    weights = {attrgetter(f"{name}.weight")(model) for name in refined}
    write_graphs(
        model, Quantization(precision, rotations, weights, manifest.paged), folder, manifest.device
    )
    update = {
        "refined_layers": tuple(refined),
        "weight_bytes": (folder / WEIGHTS).stat().st_size,
    }
    return write_manifest(folder, manifest.model_copy(update=update))


def _refined(manifest: Manifest, model: Transformer) -> list[str]:
    """A note on the layers that have more bits, if there are any."""
    if not (refined := manifest.refined_layers):
        return []
    linears = {k: v for k, v in model.named_modules() if isinstance(v, torch.nn.Linear)}
    sizes = {name: linear.weight.numel() for name, linear in linears.items()}
    share = sum(sizes[name] for name in refined) / sum(sizes.values())
    some = f"{len(refined)} of its {len(sizes)} matrices ({share:.0%} of their weights)"
    return [
        f"The most sensitive {some} stay in {manifest.paged or 'int8'}."
        if manifest.precision == "int4"
        else f"Plain int8 is too rough for this model, so {some} have twice the bits. "
        f"It harms {refined[0]} the most."
    ]


def _shape(checkpoint: GenerativeCheckpoint) -> Shape:
    config, layout = checkpoint.model.config, head_layout(checkpoint.model.config)
    windows = tuple(spec.window for spec in config.decoder)
    return Shape(
        layers=len(config.decoder),
        heads=layout.kv_heads,
        head_size=layout.head_size,
        vocabulary=config.output_vocabulary,
        source_vocabulary=config.vocabulary if config.target_vocabulary else None,
        source_features=config.input_features,
        max_source_tokens=config.source_positions if config.encoder else 0,
        max_target_tokens=config.max_positions,
        windows=windows if any(windows) else (),
        short_context=layout.short_context,
    )
