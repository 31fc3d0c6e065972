"""The export, from a source's name to a verified bundle."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from attendant.core.errors import AccuracyError
from attendant.export.encoders.pipeline import EncoderExport
from attendant.export.hub import Located, locate
from attendant.export.lowering.open_attention import extent_of
from attendant.export.lowering.products import Mixing
from attendant.export.lowering.sensitivity import Batch, most_harmed
from attendant.export.lowering.smoothquant import calibration_text, condition, mix_all
from attendant.export.lowering.write import write_graphs
from attendant.export.original import Original
from attendant.export.staging import check_destination, disk_faults, staged
from attendant.export.verify import verify
from attendant.models.checkpoint import Checkpoint, load_checkpoint, read_header, reads_only
from attendant.models.transformer.model import Transformer
from attendant.runtime.backends.variants import gets_native
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.files import (
    MANIFEST,
    TARGET_TOKENIZER,
    TOKENIZER,
    Device,
    Precision,
    checksum,
    precision_on,
)
from attendant.runtime.bundle.generation_config import generation_config, not_followed, spelled
from attendant.runtime.bundle.transformer import Bundle, Manifest, Shape, open_bundle

STAGES = ("Fetching the checkpoint", "Loading it", "Writing ONNX", "Verifying")
CALIBRATION_LINES = 4
CALIBRATION_TOKENS = 24


@dataclass(frozen=True)
class Exported:
    bundle: Bundle | EncoderBundle
    error: float
    """As `verify` measured it."""
    notes: Sequence[str] = ()
    """What its user should know."""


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
        return _GeneratorExport(located, source, out, device, on_stage).run(precision)


@dataclass(frozen=True)
class _GeneratorExport:
    """Of a model that writes text."""

    located: Located
    source: str
    out: Path
    device: Device
    on_stage: Callable[[str], object]

    def run(self, precision: Precision) -> Exported:
        """Where int8 fails, the layers that it harms most are refined. After that comes fp32."""
        if precision != "int8":
            return self._attempt(precision)
        for refines in (False, True):
            with suppress(AccuracyError):
                return self._attempt("int8", refines=refines)
        return self._attempt("fp32")

    def _attempt(self, precision: Precision, *, refines: bool = False) -> Exported:
        *_, writing, verifying = STAGES
        checkpoint = load_checkpoint(self.located.folder)
        original = Original(self.located.folder)
        with staged(self.out) as folder:
            self.on_stage(writing)
            manifest, ignored = self._describe(checkpoint, original, precision)
            manifest = _write(checkpoint.model, original, folder, manifest, refines)
            notes = _notes(manifest, checkpoint.model, ignored)
            del checkpoint  # Verifying loads the original's weights.
            self.on_stage(verifying)
            error = verify(open_bundle(folder), original, torch.get_num_threads())
        return Exported(Bundle(self.out, manifest), error, notes)

    def _describe(
        self, checkpoint: Checkpoint, original: Original, precision: Precision
    ) -> tuple[Manifest, dict[str, object]]:
        """The manifest, and the generation settings that it leaves out."""
        config, blueprint = checkpoint.model.config, checkpoint.blueprint
        is_decoder, ends = not config.encoder_layers, original.end_tokens(blueprint.end_token)
        generation, ignored = generation_config(
            original.generation_settings,
            config.output_vocabulary,
            frozenset(ends),
            is_decoder=is_decoder,
        )
        manifest = Manifest(
            kind="decoder" if is_decoder else "encoder-decoder",
            family=checkpoint.family,
            source=self.source,
            revision=self.located.revision,
            precision=precision,
            device=self.device,
            created=int(time.time()),
            shape=_shape(checkpoint),
            start_tokens=original.start_tokens(
                blueprint.start_tokens, generation.forced_bos_token_id
            ),
            end_token=ends[0],
            other_end_tokens=tuple(ends[1:]),
            unknown_token=original.unknown_token,
            prompts=dict(blueprint.prompts),
            languages=original.languages(),
            banned_tokens=original.banned_tokens(),
            generation=generation,
            chat=original.chat() if is_decoder else None,
            attention=extent_of(config),
            native=gets_native(precision),
            sha256={},
        )
        return manifest, ignored


def _write(
    model: Transformer, original: Original, folder: Path, manifest: Manifest, refines: bool
) -> Manifest:
    mixings: Mapping[Tensor, Mixing] = {}
    refined: list[str] = []
    if manifest.kind == "decoder" and manifest.precision == "int8":
        mixings = condition(model, original.encode(calibration_text()))
    if refines:
        mixings = mixings or mix_all(model)
        refined = most_harmed(model, mixings, *_calibration(original, manifest))
    weights = [model.get_parameter(f"{name}.weight") for name in refined]
    write_graphs(model, manifest.precision, folder, mixings, manifest.device, weights)
    (folder / TOKENIZER).write_text(original.tokenizer_json(), encoding="utf-8")
    if target_tokenizer := original.target_tokenizer_json():
        (folder / TARGET_TOKENIZER).write_text(target_tokenizer, encoding="utf-8")
    manifest = manifest.model_copy(
        update={"target_tokenizer": bool(target_tokenizer), "refined_layers": tuple(refined)}
    )
    manifest.sha256.update({name: checksum(folder / name) for name in manifest.files})
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
    return manifest


def _calibration(original: Original, manifest: Manifest) -> tuple[Batch, Batch]:
    """Sources and targets, each cut to one length. They are not those that `verify` uses."""
    lines = sorted(calibration_text().splitlines(), key=len)[-CALIBRATION_LINES:]
    sources = [original.encode(line) for line in lines]
    targets = [[*manifest.start_tokens, *original.encode(line, target=True)] for line in lines]
    size = min(CALIBRATION_TOKENS, manifest.shape.max_target_tokens, *map(len, sources + targets))
    sources = [[*ids[: size - 1], ids[-1]] for ids in sources if manifest.kind != "decoder"]
    return sources, [ids[:size] for ids in targets]


def _notes(manifest: Manifest, model: Transformer, ignored: Mapping[str, object]) -> list[str]:
    notes = []
    if refined := manifest.refined_layers:
        linears = {k: v for k, v in model.named_modules() if isinstance(v, torch.nn.Linear)}
        sizes = {name: linear.weight.numel() for name, linear in linears.items()}
        notes.append(
            f"Plain int8 is too rough for this model, so {len(refined)} of its {len(sizes)} "
            f"matrices ({sum(sizes[name] for name in refined) / sum(sizes.values()):.0%} of their "
            f"weights) have twice the bits. It harms {refined[0]} the most."
        )
    if manifest.generation and (stated := manifest.generation.stated):
        notes.append(f"Completions and chats follow its generation settings: {spelled(stated)}.")
    return notes + [not_followed(manifest.source, ignored)] * bool(ignored)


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
