"""From an encoder's checkpoint to a verified bundle."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from attendant.core.errors import ExportError
from attendant.export.encoders.original import OriginalEncoder
from attendant.export.encoders.plain import stretched, write_plain
from attendant.export.encoders.preprocessing import images_of, tokenizer_json
from attendant.export.encoders.verify import (
    TOLERANCE,
    checked_inputs,
    error_of,
    expected_outputs,
    verify_attention,
)
from attendant.export.lowering.encoder import write_encoder
from attendant.export.lowering.graph import Graph
from attendant.export.lowering.open_attention import extent_of, write_attention
from attendant.export.lowering.smoothquant import mix_encoder
from attendant.export.lowering.tracing import Tracer, name_of
from attendant.export.lowering.write import native_writers, write_all
from attendant.models.encoder_checkpoint import load_encoder
from attendant.models.transformer.model import Transformer
from attendant.runtime.backends.encoder import Input
from attendant.runtime.backends.variants import gets_native
from attendant.runtime.bundle.encoder import (
    HEAD,
    EncoderBundle,
    EncoderManifest,
    Images,
    Plain,
    Texts,
)
from attendant.runtime.bundle.files import (
    ATTENTION,
    ENCODER,
    MANIFEST,
    TOKENIZER,
    Device,
    Precision,
    checksum,
    native_files,
)
from attendant.runtime.encoder_tokenizer import TokenizedText

USUAL_TOKENS = 512
"""For a model that states no limit."""


class EncoderExport:
    def __init__(self, checkpoint: Path, source: str, revision: str | None, device: Device) -> None:
        self._checkpoint = loaded = load_encoder(checkpoint)
        self._original = OriginalEncoder(loaded)
        header, model, is_image = loaded.header, loaded.model, loaded.task == "image-classification"
        labelled = is_image or loaded.task in ("classification", "entities")
        is_raw = len(header.labels) == 1 or header.problem_type == "regression"
        is_multiple = header.problem_type == "multi_label_classification"
        self._manifest = EncoderManifest(
            family=header.model_type,
            source=source,
            revision=revision,
            precision="fp32",
            device=device,
            created=int(time.time()),
            task=loaded.task,
            inputs=self._images() if is_image else self._texts(),
            labels=header.labels if labelled else (),
            scores="sigmoid" if is_multiple else "raw" if is_raw else "softmax",
            embedding=loaded.sentences.embedding if loaded.sentences else None,
            has_head=bool(model and model.config.head),
            plain=None if model else Plain(),
            attention=extent_of(model.config) if model and not is_image else None,
        )

    def write(
        self, folder: Path, wanted: Precision, on_verify: Callable[[], object]
    ) -> tuple[EncoderManifest, float]:
        """Gives the manifest and the error. Where `wanted` is too rough, the bundle is in fp32."""
        manifest, original, model = self._manifest, self._original, self._checkpoint.model
        if isinstance(manifest.inputs, Texts):
            sentences = self._checkpoint.sentences
            definition = tokenizer_json(
                original.tokenizer,
                reads_mask=manifest.task == "fill-mask",
                lower_case=bool(sentences and sentences.lower_case),
                has_segments=original.has_segments,
            )
            (folder / TOKENIZER).write_text(definition, encoding="utf-8")
        inputs = checked_inputs(folder, manifest, original)
        if model is None:
            manifest = write_plain(folder, manifest, original, inputs)
            inputs += _past_the_trace(inputs[-1], manifest)
        on_verify()
        expected = [expected_outputs(each, manifest, original, self._checkpoint) for each in inputs]
        for precision in _attempts(wanted, manifest):
            manifest = manifest.model_copy(
                update={"precision": precision, "native": gets_native(precision)}
            )
            if model:
                _write_graphs(model, manifest, folder)
            bundle = EncoderBundle(folder, manifest)
            if (error := error_of(bundle, inputs, expected)) <= TOLERANCE[precision]:
                verify_attention(bundle, inputs[-1], original)
                return _sealed(folder, manifest), error
        raise ExportError(
            f"the {manifest.precision} bundle disagrees with {manifest.source}: its outputs are "
            f"off by {error:.2g} of their spread, and {TOLERANCE[manifest.precision]} is allowed"
        )

    def _images(self) -> Images:
        model = self._checkpoint.model
        return images_of(self._original.processor, model.config.patch_size if model else None)

    def _texts(self) -> Texts:
        original, model, sentences = (
            self._original,
            self._checkpoint.model,
            self._checkpoint.sentences,
        )
        stated = (sentences and sentences.max_tokens) or original.most_tokens()
        positions = model.config.max_positions if model else original.positions()
        vocabulary = model.config.vocabulary if model else len(original.tokenizer)
        mask = original.tokenizer.mask_token_id if self._checkpoint.task == "fill-mask" else None
        most = min(filter(None, [stated, positions]), default=USUAL_TOKENS)
        return Texts(max_tokens=most, vocabulary=vocabulary, mask_token=mask)


def _attempts(wanted: Precision, manifest: EncoderManifest) -> Sequence[Precision]:
    """A GPU's attention takes only fp16."""
    if manifest.plain:
        return ["fp32"]
    return [wanted, "fp32"] if wanted == "int8" else [wanted]


def _past_the_trace(text: Input, manifest: EncoderManifest) -> list[Input]:
    if not (manifest.plain and manifest.plain.free_tokens and isinstance(text, TokenizedText)):
        return []
    return [stretched(text, manifest.plain.free_tokens + 1)]


def _write_graphs(model: Transformer, manifest: EncoderManifest, folder: Path) -> None:
    mixings = mix_encoder(model) if manifest.precision == "int8" else {}

    def tracer(graph: Graph) -> Tracer:
        return Tracer(graph, manifest.precision, mixings, manifest.device, many_rows=True)

    def write_head(graph: Graph) -> None:
        states = graph.input("states", np.float32, ["rows", model.config.head[0].inputs])
        scores = model.head(Tracer(graph, "fp32").tensor(states))
        graph.output("scores", np.float32, name_of(scores))

    writers: dict[str, Callable[[Graph], None]] = {
        ENCODER: lambda graph: write_encoder(tracer(graph), model),
        HEAD: write_head,
        ATTENTION: lambda graph: write_attention(tracer(graph), model),
    }
    wanted = {name: write for name, write in writers.items() if name in manifest.files}
    for name in native_files(wanted):  # Those of an attempt in int8.
        (folder / name).unlink(missing_ok=True)
    with native_writers(model, manifest.precision, folder, mixings) as twins:
        write_all(wanted | twins, folder)


def _sealed(folder: Path, manifest: EncoderManifest) -> EncoderManifest:
    sums = {name: checksum(folder / name) for name in manifest.files}
    manifest = manifest.model_copy(update={"sha256": sums})
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
    return manifest
