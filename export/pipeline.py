"""The export, from a source's name to a verified bundle."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from attendant.export.bundle import (
    MANIFEST,
    TARGET_TOKENIZER,
    TOKENIZER,
    Bundle,
    Device,
    Kind,
    Manifest,
    Precision,
    Shape,
    checksum,
    open_bundle,
    precision_on,
)
from attendant.export.encoders.bundle import EncoderBundle
from attendant.export.encoders.pipeline import EncoderExport
from attendant.export.hub import locate
from attendant.export.lowering.conditioning import calibration_text, condition
from attendant.export.lowering.open_attention import extent_of
from attendant.export.lowering.write import write_graphs
from attendant.export.original import Original
from attendant.export.staging import check_destination, disk_faults, staged
from attendant.export.twins import gets_native
from attendant.export.verify import verify
from attendant.models.checkpoint import Checkpoint, load_checkpoint, read_header, reads_only

STAGES = ("Fetching the checkpoint", "Loading it", "Writing ONNX", "Verifying")


@dataclass(frozen=True)
class Exported:
    bundle: Bundle | EncoderBundle
    error: float
    """As `verify` measured it."""


def export_bundle(
    source: str,
    out: Path,
    *,
    precision: Precision | None = None,
    device: Device = "cpu",
    revision: str | None = None,
    on_stage: Callable[[str], object] = lambda stage: None,
) -> Exported:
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
        if reads_only(read_header(located.folder / "config.json")):
            encoder = EncoderExport(located.folder, source, located.revision, device)
            with staged(out) as folder:
                on_stage(writing)
                made, error = encoder.write(folder, precision, lambda: on_stage(verifying))
            return Exported(EncoderBundle(out, made), error)
        checkpoint = load_checkpoint(located.folder)
        original = Original(located.folder)
        with staged(out) as folder:
            on_stage(writing)
            manifest = _write(
                checkpoint, original, folder, source, located.revision, precision, device
            )
            del checkpoint  # Verifying loads the original's weights.
            on_stage(verifying)
            error = verify(open_bundle(folder), original, torch.get_num_threads())
    return Exported(Bundle(out, manifest), error)


def _write(
    checkpoint: Checkpoint,
    original: Original,
    folder: Path,
    source: str,
    revision: str | None,
    precision: Precision,
    device: Device,
) -> Manifest:
    model, blueprint = checkpoint.model, checkpoint.blueprint
    kind: Kind = "encoder-decoder" if model.config.encoder_layers else "decoder"
    ends = original.end_tokens() if blueprint.end_token is None else [blueprint.end_token]
    languages, mixings = original.languages(), None
    if kind == "decoder" and precision == "int8":
        mixings = condition(model, original.encode(calibration_text()))
    write_graphs(model, precision, folder, mixings, device)
    (folder / TOKENIZER).write_text(original.tokenizer_json(), encoding="utf-8")
    if target_tokenizer := original.target_tokenizer_json():
        (folder / TARGET_TOKENIZER).write_text(target_tokenizer, encoding="utf-8")
    manifest = Manifest(
        kind=kind,
        family=checkpoint.family,
        source=source,
        revision=revision,
        precision=precision,
        device=device,
        created=int(time.time()),
        shape=_shape(checkpoint),
        start_tokens=blueprint.start_tokens + original.forced_tokens(),
        end_token=ends[0],
        other_end_tokens=tuple(ends[1:]),
        unknown_token=original.unknown_token,
        target_tokenizer=bool(target_tokenizer),
        prompts=dict(blueprint.prompts),
        languages=languages,
        banned_tokens=original.banned_tokens(),
        chat=original.chat() if kind == "decoder" else None,
        attention=extent_of(model.config),
        native=gets_native(precision),
        sha256={},
    )
    manifest.sha256.update({name: checksum(folder / name) for name in manifest.files})
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
    return manifest


def _shape(checkpoint: Checkpoint) -> Shape:
    config = checkpoint.model.config
    return Shape(
        layers=config.decoder_layers,
        heads=config.key_heads,
        head_size=config.head_size,
        vocabulary=config.output_vocabulary,
        source_vocabulary=config.vocabulary if config.target_vocabulary else None,
        max_source_tokens=config.max_positions if config.encoder_layers else 0,
        max_target_tokens=config.max_positions,
    )
