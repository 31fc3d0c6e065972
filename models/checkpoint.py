"""Loads a Hugging Face checkpoint folder into our Transformer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors.torch import load_file
from torch import Tensor

from attendant.core.errors import CheckpointError, bad_config, first_line
from attendant.models.families import ENCODERS, FAMILIES
from attendant.models.families.blueprint import Blueprint, CheckpointHeader
from attendant.models.sentence_modules import SentenceModules, read_sentence_modules
from attendant.models.transformer.config import HEAD_MULTIPLE, HeadLayer
from attendant.models.transformer.layers import SelfAttention
from attendant.models.transformer.model import Transformer
from attendant.models.transformer.positions import sinusoid_table
from attendant.runtime.bundle.encoder import Embedding, EncoderTask

WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
"""In order of preference. Each pattern also matches the shards of a large checkpoint."""

UNTRACED = ("embedding", "fill-mask")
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
    if header.model_type not in FAMILIES and not is_encoder_only(header):
        raise CheckpointError(
            f"the architecture {header.model_type!r} is not supported; supported: "
            f"{', '.join([*FAMILIES, *ENCODERS])}, and any classifier of texts, tokens or images"
        )
    return header


def is_encoder_only(header: CheckpointHeader) -> bool:
    """Whether the model generates no text: it is an encoder, or a classifier of any family."""
    return header.model_type in ENCODERS or header.task not in (None, "fill-mask")


def load_checkpoint(folder: Path) -> GenerativeCheckpoint:
    """Load a model that generates text. For any other, see `load_encoder`."""
    header = read_header(config_file := folder / "config.json")
    if (family := header.model_type) not in FAMILIES:
        raise CheckpointError(f"{folder} holds a {family}, which writes no text")
    read_sentence_modules(folder, header)  # Refuses a decoder that is meant to embed.
    stored = read_weights(folder)
    try:
        blueprint = FAMILIES[family](config_file.read_text(encoding="utf-8"), stored)
    except ValidationError as error:
        raise bad_config(config_file, error) from None
    for token in (*blueprint.start_tokens, blueprint.end_token):
        if token is not None and token not in range(blueprint.config.output_vocabulary):
            raise CheckpointError(f"{config_file}: the token id {token} is outside the vocabulary")
    return GenerativeCheckpoint(family, blueprint, build_model(blueprint, stored, folder))


def read_weights(folder: Path) -> dict[str, Tensor]:
    files = next(filter(None, (sorted(folder.glob(pattern)) for pattern in WEIGHT_FILES)), None)
    if files is None:
        raise CheckpointError(f"{folder} has no model.safetensors or pytorch_model.bin")
    stored: dict[str, Tensor] = {}
    for file in files:
        try:
            if file.suffix == ".safetensors":
                stored |= load_file(file)
            else:
                stored |= torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # Neither reader has a base class for a damaged file.
            raise CheckpointError(f"{file} is not a file of weights: {first_line(error)}") from None
    return stored


def build_model(blueprint: Blueprint, stored: Mapping[str, Tensor], folder: Path) -> Transformer:
    """Make the blueprint's model from the stored weights, checking each one's shape."""
    stored = blueprint.adapt(stored)
    with torch.device("meta"):
        model = Transformer(blueprint.config)
    expected, modules, state = model.state_dict(), dict(model.named_modules()), {}
    for ours, theirs in blueprint.weights.items():
        is_transposed = ours in blueprint.transposed
        whole = expected[ours].T if is_transposed else expected[ours]
        sublayer = modules[ours.rpartition(".")[0].rpartition(".")[0]]
        is_grouped = len(theirs) > 1 and isinstance(sublayer, SelfAttention)
        parts = whole.split(sublayer.widths) if is_grouped else whole.chunk(len(theirs))
        for name, part in zip(theirs, parts, strict=True):
            shape = list(part.shape)
            if name not in stored:
                raise CheckpointError(f"{folder} lacks the weight {name}")
            if list(stored[name].shape) != shape:
                raise CheckpointError(
                    f"{folder}: {name} has the shape {list(stored[name].shape)}, "
                    f"but config.json calls for {shape}"
                )
        joined = torch.cat([stored[name] for name in theirs]).float()
        state[ours] = torch.nn.Parameter(joined.T.contiguous() if is_transposed else joined)
    if (table := sinusoid_table(blueprint.config)) is not None:
        fixed = torch.nn.Parameter(table, requires_grad=False)
        state |= {name: fixed for name in expected if name.endswith(".positions.weight")}
    if blueprint.config.decoder and blueprint.config.tied_generator:
        state["generator.weight"] = state.get("target_embedding.weight", state["embedding.weight"])
    model.load_state_dict(state, assign=True)
    return model.eval()


@dataclass(frozen=True)
class EncoderCheckpoint:
    folder: Path
    header: CheckpointHeader
    task: EncoderTask
    sentences: SentenceModules | None
    """The sentence-transformers settings of an embedding model."""
    model: Transformer | None
    """None for a classifier that only transformers can load."""


def load_encoder(folder: Path) -> EncoderCheckpoint:
    """Load an encoder. With no task head and no pooling config, it embeds by mean pooling."""
    config_file = folder / "config.json"
    header = read_header(config_file)
    sentences = read_sentence_modules(folder, header)
    task = "embedding" if sentences else header.task or "embedding"
    if task == "embedding":
        sentences = sentences or SentenceModules(Embedding(prompts={}), {})
    plain = EncoderCheckpoint(folder, header, task, sentences, None)
    if header.model_type not in ENCODERS:
        return plain
    try:
        blueprint = ENCODERS[header.model_type](config_file.read_text("utf-8"), task)
    except ValidationError as error:
        if task in UNTRACED:
            raise bad_config(config_file, error) from None
        return plain
    if blueprint.config.encoder[0].head_size % HEAD_MULTIPLE and task not in UNTRACED:
        return plain
    stored = read_weights(folder)
    if sentences and sentences.dense:
        blueprint = _with_dense(blueprint, sentences.dense)
        for path in sentences.dense:
            stored |= {f"{path}/{k}": weight for k, weight in read_weights(folder / path).items()}
    return replace(plain, model=build_model(blueprint, stored, folder))


def _with_dense(blueprint: Blueprint, dense: Mapping[str, HeadLayer]) -> Blueprint:
    weights = {
        f"head.{index}.linear.{part}": (f"{path}/linear.{part}",)
        for index, (path, layer) in enumerate(dense.items())
        for part in ("weight", "bias")[: 1 + layer.bias]
    }
    config = replace(blueprint.config, head=tuple(dense.values()))
    return replace(blueprint, config=config, weights={**blueprint.weights, **weights})
