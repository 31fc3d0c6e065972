"""Save and load a trained GCN, as a folder with `config.json` and `model.safetensors`."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from attendant.core.errors import CheckpointError, first_line
from attendant.core.versions import GRAPH_CHECKPOINT, check_version
from attendant.graphs.arrays import Floats
from attendant.models.gcn.model import GCN
from attendant.runtime.gcn.card import CHECKPOINT_TYPE, PLACEMENT, TEXT_MODEL, Card, ColumnUse

CONFIG = "config.json"
WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class GraphCheckpoint:
    model: GCN
    card: Card
    placement: Floats | None = None
    text_model: Path | None = None
    columns: tuple[ColumnUse, ...] = ()
    """How training used each column of the node table. This is reported, but not saved."""


class _Config(BaseModel):
    format_version: int = GRAPH_CHECKPOINT.current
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
        check_version(GRAPH_CHECKPOINT, text, f"the checkpoint {folder}", CheckpointError)
        card = _Config.model_validate_json(text).card
        model = GCN(card.config)
        model.load_state_dict(load_file(folder / WEIGHTS))
        placement = np.load(folder / PLACEMENT) if card.recipe.placement else None
        text_model = (folder / TEXT_MODEL).resolve(strict=True) if card.recipe.embedded else None
    except (OSError, ValidationError, SafetensorError, RuntimeError, ValueError) as error:
        raise CheckpointError(f"the checkpoint {folder} is damaged: {first_line(error)}") from None
    return GraphCheckpoint(model.eval(), card, placement, text_model)
