"""Try a few settings, score the best on labels that played no part, and train the final model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from attendant.graphs.arrays import Indices
from attendant.models.training.gcn.loop import Run, Settings, Trained, train
from attendant.models.training.gcn.scores import validate
from attendant.models.training.gcn.selection import Selection
from attendant.models.training.gcn.splits import Split
from attendant.runtime.gcn.card import Baselines, Scores, Validation

ENOUGH_TO_STOP = 200
"""Fewer validation cases stop too early by chance, so the final model trains for longer."""
ENOUGH_TO_COMPARE = 50
"""With fewer validation cases, the edges are given up only if that is clearly better."""
FOLDS_TO_LOSE = 2
"""A candidate that is clearly behind after so many folds is spared the rest."""


class Problem(Protocol):
    classes: tuple[str, ...]
    class_weights: Tensor
    split: Split
    selection: Selection
    candidates: list[Settings]
    """The likeliest first. If their `flow` is `both`, the best is tried in each direction too."""
    without_graph: list[Settings]

    def start(self, settings: Settings, items: Indices) -> Run: ...

    def baselines(self) -> Baselines:
        """Those that take no training."""


@dataclass(frozen=True)
class Outcome:
    run: Run
    validation: Validation | None


@dataclass(frozen=True)
class _Tried:
    settings: Settings
    folds: list[Trained]

    @property
    def cases(self) -> int:
        return sum(len(trained.losses) for trained in self.folds)


class _Trainer:
    def __init__(
        self, problem: Problem, seed: int, planned: int, on_progress: Callable[[float], object]
    ) -> None:
        self._problem, self._seed = problem, seed
        self._planned, self._done, self._on_progress = planned, 0, on_progress

    def train(self, settings: Settings, items: Indices, val: Indices) -> Trained:
        torch.manual_seed(self._seed)
        trained = train(
            self._problem.start(settings, items),
            settings,
            val,
            self._problem.class_weights,
            lambda part: self._on_progress((self._done + part) / self._planned),
        )
        self._done += 1
        return trained

    def best_of(self, candidates: Sequence[Settings], best: _Tried | None = None) -> _Tried:
        """A later one has to win by more than a standard error: few labels favour any at random."""
        folds = self._problem.split.folds
        for settings in candidates:
            tried = _Tried(settings, [])
            for index, fold in enumerate(folds):
                if best and index >= FOLDS_TO_LOSE and _lead(tried, best) < -1:
                    self._done += len(folds) - index
                    break
                tried.folds.append(self.train(settings, fold.train, fold.val))
            if best is None or _lead(tried, best) > 1:
                best = tried
        assert best is not None
        return best


def search(problem: Problem, seed: int, on_progress: Callable[[float], object]) -> Outcome:
    split = problem.split
    can_choose = len(split.folds[0].val) > 0
    candidates = problem.candidates if can_choose else problem.candidates[:1]
    simpler = problem.without_graph if can_choose or len(split.test) else []
    turns = can_choose and candidates[0].flow == "both"
    planned = (len(candidates) + len(simpler) + 2 * turns) * len(split.folds) + 1
    trainer = _Trainer(problem, seed, planned, on_progress)

    best = trainer.best_of(candidates)
    if turns:
        along = trainer.best_of([replace(best.settings, flow="source_to_target")])
        best = best if _lead(best, along) > 1 else along
        best = trainer.best_of([replace(best.settings, flow="target_to_source")], best)
    plain = trainer.best_of(simpler) if simpler else None
    if plain and _lead(plain, best) > (0 if best.cases >= ENOUGH_TO_COMPARE else 1):
        best = plain

    runs = [trained.run for trained in best.folds]
    final = runs[0]
    if len(split.final) > len(split.folds[0].train):
        epochs = round(median(trained.epochs for trained in best.folds))
        if best.cases < ENOUGH_TO_STOP:
            epochs = max(epochs, best.settings.epochs // 2)
        settings = replace(best.settings, epochs=epochs)
        final = trainer.train(settings, split.final, split.final[:0]).run
    if not len(split.test):
        return Outcome(final, None)
    scores = _score(runs if np.isin(split.test, split.final).any() else [final], problem)
    baselines = problem.baselines()
    if plain:
        own = scores if plain is best else _score([each.run for each in plain.folds], problem)
        baselines = baselines.model_copy(update={"no_graph": own})
    return Outcome(final, Validation(**dict(scores), baselines=baselines))


def _lead(challenger: _Tried, holder: _Tried) -> float:
    """How much lower its loss is, in standard errors, on the folds that it has been tried on."""
    pairs = zip(challenger.folds, holder.folds, strict=False)
    gains = torch.cat([old.losses - new.losses for new, old in pairs])
    if len(gains) < 2:
        return 0
    return float(gains.mean() / (gains.std() / len(gains) ** 0.5).clamp(min=1e-12))


@torch.no_grad()
def _score(runs: list[Run], problem: Problem) -> Scores:
    judged = [run.judge(problem.split.test) for run in runs]
    probabilities = torch.stack([logits.softmax(1) for logits, _ in judged]).mean(0)
    return validate(probabilities.numpy(), judged[0][1].numpy(), problem.classes)
