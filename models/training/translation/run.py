"""Trains a translation model: one optimizer step, and the loop that validates and saves."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from attendant.core.errors import TrainingError
from attendant.core.warnings import Warnings
from attendant.models.training.translation.checkpoint import CheckpointWriter, Trained
from attendant.models.training.translation.corpus import (
    PAD,
    START,
    Corpus,
    Rows,
    SentencePair,
    by_length,
    fingerprint,
    learn_vocabulary,
)
from attendant.models.training.translation.greedy import translate
from attendant.models.training.translation.journal import Journal, RunPlan
from attendant.models.training.translation.settings import Settings
from attendant.models.transformer.config import TransformerConfig
from attendant.models.transformer.model import Transformer

PASS_TOKENS = 4096
"""The tokens in a micro-batch. A larger batch accumulates gradients, which bounds the memory."""
MAX_GRADIENT_NORM = 1.0

Score = Callable[[Sequence[str], Sequence[str]], float]
"""BLEU, of translations against their references."""


def learning_rate(settings: Settings, step: int) -> float:
    """A linear warm-up, then decay by the inverse square root. Steps count from 1."""
    ahead = step / settings.warmup_steps
    return settings.learning_rate * float(min(ahead, ahead**-0.5))


class Learner:
    """A model and its Adam optimizer, which train on one batch at a time."""

    def __init__(self, config: TransformerConfig, settings: Settings) -> None:
        torch.manual_seed(settings.seed)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.in_bfloat16 = _multiplies_bfloat16(self.device)
        self.model = _initialised(Transformer(config)).to(self.device)
        self.steps = 0
        self._settings = settings
        self._optimiser = torch.optim.Adam(
            self.model.parameters(), betas=(0.9, 0.98), eps=1e-9, fused=True
        )

    def step(self, corpus: Corpus, batch: Rows) -> float:
        """Train on one batch. Returns its mean loss per target token."""
        self.steps += 1
        # Dropout depends on the step alone, so a resumed run goes on as an unbroken one would.
        torch.manual_seed(self._settings.seed + self.steps)
        self.model.train()
        tokens, total = int(corpus.targets.lengths[batch].sum()), 0.0
        for rows in by_length(batch, corpus.lengths, PASS_TOKENS):
            loss = self._loss(corpus.sources.padded(rows), corpus.targets.padded(rows)) / tokens
            loss.backward()
            total += loss.item()
        nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM)
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate(self._settings, self.steps)
        self._optimiser.step()
        self._optimiser.zero_grad()
        self.model.eval()
        return total

    def state(self) -> dict[str, Any]:
        parts = {"model": self.model.state_dict(), "optimiser": self._optimiser.state_dict()}
        return {"steps": self.steps, **parts}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self.model.load_state_dict(state["model"])
        self._optimiser.load_state_dict(state["optimiser"])

    def _loss(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        source, target = source.to(self.device), target.to(self.device)
        shifted = functional.pad(target[:, :-1], (1, 0), value=START)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.in_bfloat16):
            return functional.cross_entropy(
                self.model(source, source != PAD, shifted).flatten(0, 1),
                target.flatten(),
                ignore_index=PAD,
                reduction="sum",
                label_smoothing=self._settings.label_smoothing,
            )


def _initialised(model: Transformer) -> Transformer:
    """Xavier initialization, scaled down at each sublayer's output: post-norm is slow without."""
    small = (2 * len(model.config.decoder)) ** -0.5
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear) and module is not model.generator:
            nn.init.xavier_uniform_(module.weight, gain=small if name.endswith(".output") else 1)
            nn.init.zeros_(module.bias)
    nn.init.normal_(model.embedding.weight, std=model.config.width**-0.5)
    return model.eval()


def _multiplies_bfloat16(device: torch.device) -> bool:
    """Whether the device has bfloat16 instructions. Emulated, bfloat16 is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@dataclass(frozen=True)
class TrainingProgress:
    step: int
    loss: float
    """The mean loss since the last checkpoint."""
    bleu: float | None
    """The validation BLEU, if this step saved a checkpoint."""


@dataclass(frozen=True)
class TrainingResult:
    bleu: float
    averaged: int
    """How many checkpoints were averaged: 1 if the last alone scored better than their average."""


class Run:
    """Trains a model into `out`, or resumes the run there. Any checkpoint of it can be served."""

    def __init__(
        self,
        pairs: Sequence[SentencePair],
        validation: Sequence[SentencePair],
        languages: Trained,
        settings: Settings,
        out: Path,
        score: Score,
    ) -> None:
        self._settings, self._out, self._score = settings, out, score
        self._journal, self.warnings = Journal(out), Warnings()
        plan = RunPlan(settings=settings, languages=languages, text=fingerprint(pairs))
        earlier = self._journal.resume(plan)
        self._tokenizer = (
            earlier[0] if earlier else learn_vocabulary(chain(*pairs), settings.vocabulary)
        )
        self._corpus = Corpus.of(self._tokenizer, pairs)
        self.rows = self._usable(self._corpus, "training")
        held_out = self._usable(Corpus.of(self._tokenizer, validation), "validation")
        self._validation = self._unseen([validation[row] for row in held_out], pairs)
        self._writer = CheckpointWriter(settings, self._tokenizer, languages)
        self.learner = Learner(self._writer.blueprint.config, settings)
        if earlier:
            self.learner.restore(earlier[1])
            if self.learner.steps > settings.steps:
                raise TrainingError(f"{out} is past that already, at step {self.learner.steps:,}")
        else:
            self._journal.begin(plan, self._tokenizer)

    def steps(self) -> Iterator[TrainingProgress]:
        """Take the steps that are left. Between any two, the caller may `save` and stop."""
        settings, learner, losses = self._settings, self.learner, []
        batches = self._corpus.batches(self.rows, settings.batch_tokens, settings.seed)
        for batch in islice(batches, learner.steps, settings.steps):
            losses.append(learner.step(self._corpus, batch))
            if not math.isfinite(losses[-1]):
                raise TrainingError(
                    f"the training diverged at step {learner.steps:,}; "
                    "lower the learning rate, or lengthen the warm-up"
                )
            loss, bleu = statistics.fmean(losses), None
            if learner.steps % settings.checkpoint_steps == 0 or learner.steps == settings.steps:
                self._journal.keep(learner.steps, learner.model.state_dict(), settings.average)
                self.save()
                losses, bleu = [], self._validate()
            yield TrainingProgress(learner.steps, loss, bleu)

    def save(self) -> None:
        self._journal.save(self.learner.state())
        self._writer.write(self.learner.model.state_dict(), self._out)

    def finish(self) -> TrainingResult:
        """Write the average of the last checkpoints, unless the last alone scores better."""
        model, most = self.learner.model, self._settings.average
        last = TrainingResult(self._validate(), 1)
        self._writer.write(model.state_dict(), self._out)
        if (count := len(self._journal.kept()[-most:])) < 2:
            return last
        model.load_state_dict(self._journal.average(most))
        if (bleu := self._validate()) < last.bleu:
            return last
        self._writer.write(model.state_dict(), self._out)
        return TrainingResult(bleu, count)

    def _validate(self) -> float:
        sources, references = zip(*self._validation, strict=True)
        return self._score(translate(self.learner.model, self._tokenizer, sources), references)

    def _unseen(
        self, validation: list[SentencePair], pairs: Sequence[SentencePair]
    ) -> list[SentencePair]:
        """The validation pairs that are not in the training set. The others would inflate BLEU."""
        seen = set(validation).intersection(pairs)
        unseen = [pair for pair in validation if pair not in seen]
        if seen:
            count = len(validation) - len(unseen)
            fate = "they are not scored" if unseen else "so BLEU says nothing of new text"
            message = f"{count:,} of the {len(validation):,} pairs for validation are trained on"
            self.warnings.add("pairs_seen", f"{message}; {fate}")
        return unseen or validation

    def _usable(self, corpus: Corpus, use: str) -> Rows:
        most = self._settings.max_tokens
        is_empty = np.minimum(corpus.sources.lengths, corpus.targets.lengths) == 1
        is_long = ~is_empty & (corpus.lengths > most)
        faults = {"have an empty side": is_empty, f"are longer than {most} tokens": is_long}
        counted = [f"{mask.sum():,} {fault}" for fault, mask in faults.items() if mask.any()]
        rows = np.flatnonzero(~is_empty & ~is_long)
        if not len(rows):
            raise TrainingError(f"no pair is left for {use}: {' and '.join(counted)}")
        if counted:
            message = f"of the pairs for {use}, {' and '.join(counted)}; they are left out"
            self.warnings.add("pairs_left_out", message)
        return rows
