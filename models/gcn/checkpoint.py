"""A trained graph model, and its folder: `config.json` and `model.safetensors`."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from attendant.core.errors import CheckpointError, first_line
from attendant.graphs.arrays import Floats
from attendant.models.gcn.model import GCN
from attendant.runtime.gcn.card import CHECKPOINT_TYPE, PLACEMENT, TEXT_MODEL, Card, ColumnUse

FORMAT_VERSION: Final = 3
"""Format 2 only adds a text model to format 1, and format 3 only adds fields to the card."""
CONFIG = "config.json"
WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class GraphCheckpoint:
    model: GCN
    card: Card
    placement: Floats | None = None
    text_model: Path | None = None
    columns: tuple[ColumnUse, ...] = ()
    """What the fit made of each column. It is not saved."""


class _Version(BaseModel):
    format_version: int = FORMAT_VERSION


class _Config(_Version):
    model_type: Literal["attendant-gcn"] = CHECKPOINT_TYPE
    card: Card


def save_graph_checkpoint(checkpoint: GraphCheckpoint, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # The config is written last, so that half a folder is no checkpoint.
    (folder / CONFIG).unlink(missing_ok=True)
    save_file(checkpoint.model.state_dict(), folder / WEIGHTS)
    if checkpoint.placement is not None:
        np.save(folder / PLACEMENT, checkpoint.placement)
    if checkpoint.text_model is not None:
        shutil.copyfile(checkpoint.text_model, folder / TEXT_MODEL)
    (folder / CONFIG).write_text(_Config(card=checkpoint.card).model_dump_json(), encoding="utf-8")


def load_graph_checkpoint(folder: Path) -> GraphCheckpoint:
    try:
        text = (folder / CONFIG).read_bytes()
        if (version := _Version.model_validate_json(text).format_version) > FORMAT_VERSION:
            raise CheckpointError(
                f"the checkpoint {folder} has format {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade Attendant"
            )
        card = _Config.model_validate_json(text).card
        model = GCN(card.config)
        model.load_state_dict(load_file(folder / WEIGHTS))
        placement = np.load(folder / PLACEMENT) if card.recipe.placement else None
        text_model = (folder / TEXT_MODEL).resolve(strict=True) if card.recipe.embedded else None
    except (OSError, ValidationError, SafetensorError, RuntimeError, ValueError) as error:
        raise CheckpointError(f"the checkpoint {folder} is damaged: {first_line(error)}") from None
    return GraphCheckpoint(model.eval(), card, placement, text_model)
