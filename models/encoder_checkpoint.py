"""Read an encoder's checkpoint into the Transformer, with the head for its task."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from attendant.core.errors import bad_config
from attendant.models.checkpoint import assemble, read_header, read_weights
from attendant.models.families import ENCODERS
from attendant.models.families.blueprint import Blueprint
from attendant.models.sentence_modules import SentenceModules, read_sentence_modules
from attendant.models.transformer.config import HEAD_MULTIPLE, HeadLayer
from attendant.models.transformer.model import Transformer
from attendant.runtime.bundle.encoder_task import Embedding, Header, Task

UNTRACED = ("embedding", "fill-mask")
"""These tasks are served by our own Transformer, or not at all."""


@dataclass(frozen=True)
class EncoderCheckpoint:
    folder: Path
    header: Header
    task: Task
    sentences: SentenceModules | None
    """For the task `embedding`."""
    model: Transformer | None
    """None for a classifier that only transformers can load."""


def load_encoder(folder: Path) -> EncoderCheckpoint:
    """One without a head, or files of sentence-transformers, embeds by the mean of its states."""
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
    if blueprint.config.head_size % HEAD_MULTIPLE and task not in UNTRACED:
        return plain
    stored = read_weights(folder)
    if sentences and sentences.dense:
        blueprint = _with_dense(blueprint, sentences.dense)
        for path in sentences.dense:
            stored |= {f"{path}/{k}": weight for k, weight in read_weights(folder / path).items()}
    return replace(plain, model=assemble(blueprint, blueprint.adapt(stored), folder))


def _with_dense(blueprint: Blueprint, dense: Mapping[str, HeadLayer]) -> Blueprint:
    weights = {
        f"head.{index}.linear.{part}": (f"{path}/linear.{part}",)
        for index, (path, layer) in enumerate(dense.items())
        for part in ("weight", "bias")[: 1 + layer.bias]
    }
    config = replace(blueprint.config, head=tuple(dense.values()))
    return replace(blueprint, config=config, weights={**blueprint.weights, **weights})
