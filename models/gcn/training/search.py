"""Try a few settings, score the best on labels that played no part, and train the final model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import median
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from attendant.models.gcn.card import Validation
from attendant.models.gcn.training.loop import Run, Settings, Trained, train
from attendant.models.gcn.training.scores import validate
from attendant.models.gcn.training.splits import Split
from attendant.models.graphs.arrays import Indices

ENOUGH_TO_STOP = 200
"""Fewer validation cases stop too early by chance, so the final model trains for longer."""


class Problem(Protocol):
    classes: tuple[str, ...]
    class_weights: Tensor
    split: Split
    candidates: list[Settings]
    """The likeliest first."""

    def start(self, settings: Settings, items: Indices) -> Run: ...


@dataclass(frozen=True)
class Outcome:
    run: Run
    validation: Validation | None


def search(problem: Problem, seed: int, on_progress: Callable[[float], object]) -> Outcome:
    split = problem.split
    can_choose = len(split.folds[0].val) > 0
    candidates = problem.candidates if can_choose else problem.candidates[:1]
    planned, done = len(candidates) * len(split.folds) + 1, 0

    def attempt(settings: Settings, items: Indices, val: Indices) -> Trained:
        nonlocal done
        torch.manual_seed(seed)
        run = problem.start(settings, items)
        trained = train(
            run,
            settings,
            val,
            problem.class_weights,
            lambda part: on_progress((done + part) / planned),
        )
        done += 1
        return trained

    chosen, best = candidates[0], []  # type: Settings, list[Trained]
    for settings in candidates:
        tried = [attempt(settings, fold.train, fold.val) for fold in split.folds]
        if not best or _clearly_better(tried, best):
            chosen, best = settings, tried
        del tried

    runs = [trained.run for trained in best]
    final = runs[0]
    if len(split.final) > len(split.folds[0].train):
        epochs = round(median(trained.epochs for trained in best))
        if sum(len(trained.losses) for trained in best) < ENOUGH_TO_STOP:
            epochs = max(epochs, chosen.epochs // 2)
        final = attempt(replace(chosen, epochs=epochs), split.final, split.final[:0]).run
    unseen = not np.isin(split.test, split.final).any()
    return Outcome(final, _score([final] if unseen else runs, problem))


def _clearly_better(challenger: list[Trained], holder: list[Trained]) -> bool:
    """By more than the standard error of the difference, since few labels favour any at random."""
    gains = torch.cat(
        [old.losses - new.losses for new, old in zip(challenger, holder, strict=True)]
    )
    return len(gains) > 1 and bool(gains.mean() > gains.std() / len(gains) ** 0.5)


@torch.no_grad()
def _score(runs: list[Run], problem: Problem) -> Validation | None:
    if not len(problem.split.test):
        return None
    judged = [run.judge(problem.split.test) for run in runs]
    probabilities = torch.stack([logits.softmax(1) for logits, _ in judged]).mean(0)
    return validate(probabilities.numpy(), judged[0][1].numpy(), problem.classes)
