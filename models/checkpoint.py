"""Read a checkpoint folder, laid out as transformers saves one, into the Transformer."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors.torch import load_file
from torch import Tensor

from attendant.core.errors import CheckpointError, bad_config, first_line
from attendant.models.families import ENCODERS, FAMILIES
from attendant.models.families.blueprint import Blueprint
from attendant.models.sentence_modules import read_sentence_modules
from attendant.models.transformer.model import Transformer
from attendant.models.transformer.positions import sinusoid_table
from attendant.runtime.bundle.encoder_task import Header

WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
"""In order of preference. Each pattern also matches the shards of a large checkpoint."""


@dataclass(frozen=True)
class Checkpoint:
    family: str
    blueprint: Blueprint
    model: Transformer


def read_header(config_file: Path) -> Header:
    """Say what a checkpoint is, or refuse it."""
    try:
        header = Header.model_validate_json(config_file.read_bytes())
    except FileNotFoundError:
        raise CheckpointError(
            f"{config_file.parent} is not a checkpoint: it has no config.json"
        ) from None
    except ValidationError as error:
        raise bad_config(config_file, error) from None
    if header.model_type not in FAMILIES and not reads_only(header):
        raise CheckpointError(
            f"the architecture {header.model_type!r} is not supported; supported: "
            f"{', '.join([*FAMILIES, *ENCODERS])}, and any classifier of texts, tokens or images"
        )
    return header


def read_family(config_file: Path) -> str:
    return read_header(config_file).model_type


def reads_only(header: Header) -> bool:
    """Whether it is an encoder, or any other model with a head that scores its input."""
    return header.model_type in ENCODERS or header.task not in (None, "fill-mask")


def load_checkpoint(folder: Path) -> Checkpoint:
    config_file = folder / "config.json"
    if (family := read_family(config_file)) not in FAMILIES:
        raise CheckpointError(f"{folder} holds a {family}, which writes no text")
    read_sentence_modules(folder, read_header(config_file))  # Refuses one that is meant to embed.
    stored = read_weights(folder)
    try:
        blueprint = FAMILIES[family](config_file.read_text(encoding="utf-8"), stored)
    except ValidationError as error:
        raise bad_config(config_file, error) from None
    for token in (*blueprint.start_tokens, blueprint.end_token):
        if token is not None and token not in range(blueprint.config.output_vocabulary):
            raise CheckpointError(f"{config_file}: the token id {token} is outside the vocabulary")
    return Checkpoint(family, blueprint, assemble(blueprint, blueprint.adapt(stored), folder))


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


def assemble(blueprint: Blueprint, stored: Mapping[str, Tensor], folder: Path) -> Transformer:
    with torch.device("meta"):
        model = Transformer(blueprint.config)
    expected, widths = model.state_dict(), blueprint.config.query_key_value_widths
    state = {}
    for ours, theirs in blueprint.weights.items():
        is_transposed = ours in blueprint.transposed
        whole = expected[ours].T if is_transposed else expected[ours]
        is_grouped = len(theirs) > 1 and "query_key_value" in ours
        parts = whole.split(widths) if is_grouped else whole.chunk(len(theirs))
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
    if blueprint.config.decoder_layers and blueprint.config.tied_generator:
        state["generator.weight"] = state.get("target_embedding.weight", state["embedding.weight"])
    model.load_state_dict(state, assign=True)
    return model.eval()
