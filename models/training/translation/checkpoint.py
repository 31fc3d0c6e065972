"""Saves a trained model as a Hugging Face checkpoint: Marian, or BART if positions are learned.

The exporter can then verify it against transformers, and it is usable without Attendant.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError
from safetensors.torch import save_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from attendant.core.errors import CheckpointError, bad_config
from attendant.core.validation import Frozen
from attendant.core.versions import TRAINED_CHECKPOINT, check_version
from attendant.models.families import FAMILIES
from attendant.models.families.bart import FIRST_POSITION
from attendant.models.training.translation.corpus import END, PAD, SPECIAL_TOKENS, START
from attendant.models.training.translation.settings import Settings

ARCHITECTURES = {
    "sinusoidal": ("marian", "MarianMTModel"),
    "learned": ("bart", "BartForConditionalGeneration"),
}
TRAINED_KEY = "attendant"


class Trained(Frozen):
    """The language pair that a model was trained for, kept in `config.json` under `TRAINED_KEY`."""

    format_version: int = TRAINED_CHECKPOINT.current
    source: str
    target: str


def read_trained(folder: Path) -> Trained | None:
    """The language pair of a checkpoint that Attendant trained. None for any other checkpoint."""
    file = folder / "config.json"
    if (section := json.loads(file.read_bytes()).get(TRAINED_KEY)) is None:
        return None
    try:
        check_version(TRAINED_CHECKPOINT, json.dumps(section), str(file), CheckpointError)
        return Trained.model_validate(section)
    except ValidationError as error:
        raise bad_config(file, error) from None


class CheckpointWriter:
    def __init__(self, settings: Settings, tokenizer: Tokenizer, trained: Trained) -> None:
        family, architecture = ARCHITECTURES[settings.positions]
        stack = {
            "layers": settings.layers,
            "attention_heads": settings.heads,
            "ffn_dim": settings.feed_forward,
        }
        config = {
            "model_type": family,
            "architectures": [architecture],
            "vocab_size": tokenizer.get_vocab_size(),
            "max_position_embeddings": settings.max_tokens,
            "d_model": settings.width,
            **{f"{side}_{key}": stack[key] for side in ("encoder", "decoder") for key in stack},
            "activation_function": "relu",
            "dropout": settings.dropout,
            "scale_embedding": True,
            "pad_token_id": PAD,
            "eos_token_id": END,
            "forced_eos_token_id": END,
            "decoder_start_token_id": START,
            TRAINED_KEY: trained.model_dump(),
        }
        loading = {"tokenizer_class": "TokenizersBackend", **SPECIAL_TOKENS}
        self._texts = {
            "tokenizer.json": tokenizer.to_str(),
            "tokenizer_config.json": json.dumps(loading, indent=2),
            "config.json": json.dumps(config, indent=2),  # Last: half a folder is no checkpoint.
        }
        self.blueprint = FAMILIES[family](self._texts["config.json"], {})

    def write(self, weights: Mapping[str, Tensor], folder: Path) -> None:
        stored = {}
        for ours, theirs in self.blueprint.weights.items():
            weight = weights[ours].cpu()
            if ours.endswith("positions.weight"):
                weight = functional.pad(weight, (0, 0, FIRST_POSITION, 0))
            for name, part in zip(theirs, weight.chunk(len(theirs)), strict=True):
                stored[f"model.{name}"] = part.clone()
        with replacing(folder / "model.safetensors") as file:
            save_file(stored, file, metadata={"format": "pt"})
        for name, text in self._texts.items():
            with replacing(folder / name) as file:
                file.write_text(text, encoding="utf-8")


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and then replace `file` with it atomically."""
    partial = file.with_name(f".{file.name}.partial")
    try:
        yield partial
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
