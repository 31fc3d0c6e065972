"""Loads a Hugging Face checkpoint folder into our Transformer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from attendant.core.errors import CheckpointError, bad_config
from attendant.models.families import DETECTORS, ENCODERS, FAMILIES
from attendant.models.families.blueprint import Blueprint, CheckpointHeader
from attendant.models.sentence_modules import LogitScore, SentenceModules, read_sentence_modules
from attendant.models.transformer.config import HeadLayer
from attendant.models.transformer.layers import SelfAttention
from attendant.models.transformer.model import Transformer
from attendant.models.transformer.positions import sinusoid_table
from attendant.models.weights import MappedWeights, StoredWeight, read_weights
from attendant.runtime.bundle.encoder import Embedding, EncoderTask, Pooling

UNTRACED = ("embedding", "fill-mask", "video-classification")
"""The tasks that cannot fall back to a trace of transformers' own model."""


@dataclass(frozen=True)
class GenerativeCheckpoint:
    family: str
    blueprint: Blueprint
    model: Transformer


def read_header(config_file: Path) -> CheckpointHeader:
    """Read a checkpoint's architecture from `config.json`, and refuse one that is unsupported."""
    try:
        header = CheckpointHeader.model_validate_json(config_file.read_bytes())
    except FileNotFoundError:
        raise CheckpointError(
            f"{config_file.parent} is not a checkpoint: it has no config.json"
        ) from None
    except ValidationError as error:
        raise bad_config(config_file, error) from None
    named = [*FAMILIES | ENCODERS, *DETECTORS]
    if header.model_type not in named and (
        not header.is_classifier or header.task in ("detection", "video-classification")
    ):
        raise CheckpointError(
            f"the architecture {header.model_type!r} is not supported; supported: "
            f"{', '.join(named)}, and any classifier of texts, tokens or images"
        )
    return header


def is_encoder_only(folder: Path) -> bool:
    """Whether the model generates no text: it is an encoder, or it embeds or classifies."""
    header = read_header(folder / "config.json")
    return (
        header.model_type not in FAMILIES
        or header.is_classifier
        or "T5EncoderModel" in (header.architectures or ())
        or (folder / "modules.json").exists()
    )


def load_checkpoint(folder: Path) -> GenerativeCheckpoint:
    """Load a model that has a decoder. For any other, see `load_encoder`."""
    header = read_header(config_file := folder / "config.json")
    if (family := header.model_type) not in FAMILIES:
        raise CheckpointError(f"{folder} holds a {family}, which writes no text")
    try:
        blueprint = FAMILIES[family](config_file.read_text(encoding="utf-8"), read_weights(folder))
    except ValidationError as error:
        raise bad_config(config_file, error) from None
    vocabulary = blueprint.config.target_vocabulary or blueprint.config.vocabulary
    for token in (*blueprint.start_tokens, blueprint.end_token):
        if token is not None and token not in range(vocabulary):
            raise CheckpointError(f"{config_file}: the token id {token} is outside the vocabulary")
    return GenerativeCheckpoint(family, blueprint, build_model(blueprint, folder))


def build_model(blueprint: Blueprint, folder: Path) -> Transformer:
    """Make the blueprint's model, checking each stored weight's shape.

    The matrices of its linear layers and its vocabulary stay in the checkpoint, as `StoredWeight`s.
    """
    source, config = MappedWeights(lambda: blueprint.adapt(read_weights(folder))), blueprint.config
    with torch.device("meta"):
        model = Transformer(config)
    modules = dict(model.named_modules())
    for ours, theirs in blueprint.weights.items():
        owner, _, part = ours.rpartition(".")
        module, is_transposed = modules[owner], ours in blueprint.transposed
        expected = getattr(module, part)
        whole = expected.T if is_transposed else expected
        sublayer = modules[owner.rpartition(".")[0]]
        is_grouped = len(theirs) > 1 and isinstance(sublayer, SelfAttention)
        pieces = whole.split(sublayer.widths) if is_grouped else whole.chunk(len(theirs))
        for name, piece in zip(theirs, pieces, strict=True):
            _check_shape(source.tensors, name, list(piece.shape), folder)
        weight = StoredWeight(source, theirs, expected.shape, is_transposed)
        is_large = part == "weight" and (
            isinstance(module, nn.Linear) or owner.endswith("embedding")
        )
        _assign(module, part, weight if is_large else nn.Parameter(weight.detach(), False))
    if (table := sinusoid_table(config)) is not None:
        for name in filter(lambda name: name.endswith(".positions"), modules):
            _assign(modules[name], "weight", nn.Parameter(table, requires_grad=False))
    if config.decoder and config.tied_generator:
        _assign(model.generator, "weight", model.decoder_embedding.weight)
    return model.eval()


def _check_shape(stored: Mapping[str, Tensor], name: str, shape: list[int], folder: Path) -> None:
    if name not in stored:
        raise CheckpointError(f"{folder} lacks the weight {name}")
    if list(stored[name].shape) != shape:
        raise CheckpointError(
            f"{folder}: {name} has the shape {list(stored[name].shape)}, "
            f"but config.json calls for {shape}"
        )


def _assign(module: nn.Module, name: str, weight: object) -> None:
    delattr(module, name)  # Or only a parameter could take a parameter's place.
    setattr(module, name, weight)


@dataclass(frozen=True)
class EncoderCheckpoint:
    folder: Path
    header: CheckpointHeader
    task: EncoderTask
    sentences: SentenceModules | None
    """The sentence-transformers settings of an embedding model."""
    logit_score: LogitScore | None
    """Those of a decoder that reranks."""
    model: Transformer | None = None
    """None for a classifier that only transformers can load."""
    pooling: Pooling = "cls"


def load_encoder(folder: Path) -> EncoderCheckpoint:
    """Load an encoder. With no task head and no pooling config, it embeds by mean pooling."""
    header = read_header(folder / "config.json")
    modules = read_sentence_modules(folder, header)
    if isinstance(modules, LogitScore):
        checkpoint = EncoderCheckpoint(folder, header, "classification", None, modules)
    elif modules or not header.task:
        modules = modules or SentenceModules(Embedding(prompts={}), {})
        checkpoint = EncoderCheckpoint(folder, header, "embedding", modules, None)
    else:
        checkpoint = EncoderCheckpoint(folder, header, header.task, None, None)
    task = "embedding" if checkpoint.logit_score else checkpoint.task
    if (blueprint := _encoder_blueprint(folder, header, task)) is None:
        return checkpoint
    if isinstance(modules, LogitScore):
        blueprint = _with_logit_score(blueprint, modules)
    elif modules and modules.dense:
        blueprint = _with_dense(blueprint, modules.dense, folder)
    return replace(checkpoint, model=build_model(blueprint, folder), pooling=blueprint.pooling)


def _encoder_blueprint(
    folder: Path, header: CheckpointHeader, task: EncoderTask
) -> Blueprint | None:
    """None for a classifier that is not one of ours, and so has to be traced."""
    config_file, family = folder / "config.json", ENCODERS.get(header.model_type)
    try:
        blueprint = family(config_file.read_text("utf-8"), task) if family else None
    except ValidationError as error:
        if task in UNTRACED:
            raise bad_config(config_file, error) from None
        return None
    if task not in UNTRACED:
        return blueprint if blueprint and blueprint.config.encoder[0].is_servable else None
    if blueprint is None:
        raise CheckpointError(f"{folder}: a {header.model_type} cannot be served for {task}")
    return blueprint


def _with_dense(blueprint: Blueprint, dense: Mapping[str, HeadLayer], folder: Path) -> Blueprint:
    weights = {
        f"head.{index}.linear.{part}": (f"{path}/linear.{part}",)
        for index, (path, layer) in enumerate(dense.items())
        for part in ("weight", "bias")[: 1 + layer.bias]
    }
    own = {
        f"{path}/{k}": weight for path in dense for k, weight in read_weights(folder / path).items()
    }
    return _with_head(blueprint, tuple(dense.values()), weights, lambda _: own)


def _with_logit_score(blueprint: Blueprint, score: LogitScore) -> Blueprint:
    """A head of one output: the logit of the token for yes, less that of the token for no."""

    def difference(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
        (embedding,) = blueprint.weights["embedding.weight"]
        generator = stored.get("lm_head.weight", stored.get(embedding, torch.empty(0)))
        if max(score.tokens) >= len(generator):
            raise CheckpointError("a token of the LogitScore module is outside the vocabulary")
        yes, *no = generator[list(score.tokens)].float()
        return {"score": (yes - sum(no))[None]}

    head = HeadLayer(blueprint.config.width, 1, bias=False)
    return _with_head(blueprint, (head,), {"head.0.linear.weight": ("score",)}, difference)


def _with_head(
    blueprint: Blueprint,
    head: tuple[HeadLayer, ...],
    weights: Mapping[str, tuple[str, ...]],
    tensors: Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]],
) -> Blueprint:
    def adapt(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {**(adapted := blueprint.adapt(stored)), **tensors(adapted)}

    config = replace(blueprint.config, head=head)
    return replace(blueprint, config=config, weights={**blueprint.weights, **weights}, adapt=adapt)
