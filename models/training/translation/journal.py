"""A run's `training` folder: the state to resume from, and the last checkpoints to average."""

from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from tokenizers import Tokenizer
from torch import Tensor

from attendant.core.errors import TrainingError, first_line
from attendant.core.versions import TRAINING_JOURNAL, check_version
from attendant.models.training.translation.checkpoint import Trained, replacing
from attendant.models.training.translation.settings import ADJUSTABLE, Settings

FOLDER = "training"
LOCK = ".lock"


class RunPlan(BaseModel):
    """What has to stay the same when a run is resumed."""

    format_version: int = TRAINING_JOURNAL.current
    settings: Settings
    languages: Trained
    text: str
    """The SHA-256 of the training pairs."""


def is_for_training(folder: Path) -> bool:
    """Whether it is safe to train into this folder: it is empty, or holds a run to resume."""
    if (plan := folder / FOLDER / "plan.json").is_file():
        return b'"format_version"' in plan.read_bytes()
    held = [*folder.glob("*"), *folder.glob(f"{FOLDER}/*")]
    return not folder.is_file() and all(file.name in (FOLDER, LOCK) for file in held)


class Journal:
    def __init__(self, checkpoint: Path) -> None:
        self._checkpoint, self.folder = checkpoint, checkpoint / FOLDER
        self._plan, self._state = self.folder / "plan.json", self.folder / "state.pt"
        self._vocabulary = self.folder / "tokenizer.json"

    def begin(self, plan: RunPlan, tokenizer: Tokenizer) -> None:
        for stale in self.kept():
            stale.unlink()
        with replacing(self._plan) as file:
            file.write_text(plan.model_dump_json(indent=2), encoding="utf-8")
        tokenizer.save(str(self._vocabulary))

    def resume(self, plan: RunPlan) -> tuple[Tokenizer, dict[str, Any]] | None:
        """The vocabulary and the learner's state, if an earlier run saved any."""
        if not self._state.exists():
            if (self._checkpoint / "model.safetensors").exists():
                raise TrainingError(
                    f"{self._checkpoint} holds a model, but no {FOLDER}/state.pt to resume it "
                    "from; train into another folder"
                )
            return None
        try:
            text = self._plan.read_bytes()
            check_version(TRAINING_JOURNAL, text, str(self.folder), TrainingError)
            self._check_same(RunPlan.model_validate_json(text), plan)
            return Tokenizer.from_file(str(self._vocabulary)), _load(self._state)
        except TrainingError:
            raise
        except Exception as error:  # Neither torch nor tokenizers has a class for a damaged file.
            raise TrainingError(f"{self.folder} is damaged: {first_line(error)}") from None

    def save(self, state: dict[str, Any]) -> None:
        with replacing(self._state) as file:
            torch.save(state, file)

    def keep(self, step: int, weights: dict[str, Tensor], most: int) -> None:
        """Keep these weights for the average, and forget all but the last few."""
        with replacing(self.folder / f"step-{step:09}.pt") as file:
            torch.save(weights, file)
        for old in self.kept()[:-most]:
            old.unlink()

    def kept(self) -> list[Path]:
        return sorted(self.folder.glob("step-*.pt"))

    def average(self, most: int) -> dict[str, Tensor]:
        files = self.kept()[-most:]
        total: dict[str, Tensor] = {}
        for file in files:
            total = {name: total.get(name, 0) + weight for name, weight in _load(file).items()}
        return {name: weight / len(files) for name, weight in total.items()}

    def _check_same(self, earlier: RunPlan, plan: RunPlan) -> None:
        changes = [
            f"{name} {value}"
            for name, value in earlier.settings
            if name not in ADJUSTABLE and value != getattr(plan.settings, name)
        ]
        if earlier.languages != plan.languages:
            changes.append(f"the pair {earlier.languages.source}-{earlier.languages.target}")
        if earlier.text != plan.text:
            changes.append("other text")
        if changes:
            raise TrainingError(
                f"{self._checkpoint} holds a run with {', '.join(changes)}; "
                "resume it with the same, or train into another folder"
            )


def _load(file: Path) -> dict[str, Any]:
    saved: dict[str, Any] = torch.load(file, map_location="cpu", weights_only=True)
    return saved
