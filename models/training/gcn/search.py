"""Hyperparameter search: pick the best candidate, score it on the test set, and retrain it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Generic, Protocol

import numpy as np
import torch

from attendant.graphs.arrays import Indices
from attendant.models.training.gcn.loop import Hyperparameters, Run, RunResult, TrainedModel, train
from attendant.models.training.gcn.selection import FeatureSelection
from attendant.models.training.gcn.splits import Split
from attendant.runtime.gcn.card import Baselines, Scores, Validation

ENOUGH_TO_STOP = 200
"""Fewer validation cases stop too early by chance, so the final model trains for longer."""
ENOUGH_TO_COMPARE = 50
"""With fewer validation cases, the edges are given up only if that is clearly better."""
FOLDS_TO_LOSE = 2
"""A candidate that is clearly behind after so many folds is spared the rest."""


class Problem(Protocol[Run]):
    """A task's data and candidates, as the search needs them. Each GCN task implements it."""

    split: Split
    selection: FeatureSelection
    candidates: list[Hyperparameters]
    """Hyperparameters to try, likeliest first."""
    local_candidates: list[Hyperparameters]
    """Those that pass no messages, but read the columns of a node's own edges."""
    no_graph_candidates: list[Hyperparameters]
    tries_directions: bool
    """Whether the best candidate is also tried with messages that flow one way."""

    def start(self, hparams: Hyperparameters, items: Indices) -> Run: ...

    def score(self, runs: Sequence[Run]) -> Scores:
        """Score the runs' mean prediction on the test set."""

    def baselines(self) -> Baselines:
        """Score the baselines that need no training."""

    def card_fields(self) -> dict[str, object]:
        """Return what the model's `Card` says of its outputs."""


@dataclass(frozen=True)
class _Trial(Generic[Run]):
    hparams: Hyperparameters
    folds: list[RunResult[Run]]

    @property
    def cases(self) -> int:
        return sum(len(trained.losses) for trained in self.folds)


class _Trainer(Generic[Run]):
    def __init__(
        self, problem: Problem[Run], seed: int, planned: int, on_progress: Callable[[float], object]
    ) -> None:
        self._problem, self._seed = problem, seed
        self._planned, self._done, self._on_progress = planned, 0, on_progress

    def train(self, hparams: Hyperparameters, items: Indices, val: Indices) -> RunResult[Run]:
        torch.manual_seed(self._seed)
        trained = train(
            self._problem.start(hparams, items),
            hparams,
            val,
            lambda part: self._on_progress((self._done + part) / self._planned),
        )
        self._done += 1
        return trained

    def best_of(
        self, candidates: Sequence[Hyperparameters], best: _Trial[Run] | None = None
    ) -> _Trial[Run]:
        """Return the best candidate. To beat an earlier one, it must lead by a standard error."""
        folds = self._problem.split.folds
        for hparams in candidates:
            trial = _Trial[Run](hparams, [])
            for index, fold in enumerate(folds):
                if best and index >= FOLDS_TO_LOSE and _lead(trial, best) < -1:
                    self._done += len(folds) - index
                    break
                trial.folds.append(self.train(hparams, fold.train, fold.val))
            if best is None or _lead(trial, best) > 1:
                best = trial
        assert best is not None
        return best


def search(
    problem: Problem[Run], seed: int, on_progress: Callable[[float], object]
) -> tuple[TrainedModel, Validation | None]:
    split = problem.split
    can_choose = len(split.folds[0].val) > 0
    candidates = problem.candidates if can_choose else problem.candidates[:1]
    simpler = problem.no_graph_candidates if can_choose or len(split.test) else []
    local = problem.local_candidates if can_choose else []
    turns = can_choose and problem.tries_directions
    planned = (len(candidates) + len(local) + len(simpler) + 2 * turns) * len(split.folds) + 1
    trainer = _Trainer(problem, seed, planned, on_progress)

    best = trainer.best_of(candidates)
    if turns:
        along = trainer.best_of([replace(best.hparams, flow="source_to_target")])
        best = best if _lead(best, along) > 1 else along
        best = trainer.best_of([replace(best.hparams, flow="target_to_source")], best)
    no_graph = trainer.best_of(simpler) if simpler else None
    for plainer in (trainer.best_of(local) if local else None, no_graph):
        if plainer and _lead(plainer, best) > (0 if best.cases >= ENOUGH_TO_COMPARE else 1):
            best = plainer

    runs = [trained.run for trained in best.folds]
    final = runs[0]
    if len(split.final) > len(split.folds[0].train):
        epochs = round(median(trained.epochs for trained in best.folds))
        if best.cases < ENOUGH_TO_STOP:
            epochs = max(epochs, best.hparams.epochs // 2)
        hparams = replace(best.hparams, epochs=epochs)
        final = trainer.train(hparams, split.final, split.final[:0]).run
    if not len(split.test):
        return final.trained(), None
    scores = problem.score(runs if np.isin(split.test, split.final).any() else [final])
    baselines = problem.baselines()
    if no_graph:
        own = scores if no_graph is best else problem.score([each.run for each in no_graph.folds])
        baselines = baselines.model_copy(update={"no_graph": own})
    return final.trained(), Validation(**dict(scores), baselines=baselines)


def _lead(challenger: _Trial[Run], holder: _Trial[Run]) -> float:
    """Return by how many standard errors the challenger's loss is lower, on its folds so far."""
    pairs = zip(challenger.folds, holder.folds, strict=False)
    gains = torch.cat([old.losses - new.losses for new, old in pairs])
    if len(gains) < 2:
        return 0
    return float(gains.mean() / (gains.std() / len(gains) ** 0.5).clamp(min=1e-12))
