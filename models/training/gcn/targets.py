"""What a node or graph model learns: the loss and the metrics of each type of label."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from attendant.graphs.arrays import Floats, Indices
from attendant.models.training.gcn.labels import Labels
from attendant.models.training.gcn.scores import (
    compute_scores,
    multi_label_scores,
    regression_scores,
)
from attendant.runtime.gcn.card import LabelType, Scores

LOGIT_SCALES = (0.5, 0.7, 1.0, 1.4, 2.0, 2.8)
"""Inverse temperatures tried in validation, so that underconfidence from decay costs nothing."""
MANY_CASES = 4000
"""So many are compared by the Brier score, which follows accuracy better than cross-entropy."""
HUBER_DELTA = 2.0
"""In standard deviations. Larger errors count in proportion, so that outliers do not rule."""


class Target(ABC):
    """`items` are nodes or graphs, and `logits` has a row for each."""

    center, scale = 0.0, 1.0
    """A number is learnt as `(value - center) / scale`."""

    def __init__(self, labels: Labels, weights: Floats, trained_on: Indices) -> None:
        self.labels, self.outputs = labels, len(labels.classes) or 1
        self._weights = torch.from_numpy(weights)

    def loss(self, logits: Tensor, items: Indices) -> Tensor:
        return self.case_losses(logits, items).mean()

    def validation_losses(self, logits: Tensor, items: Indices) -> Tensor:
        return self.case_losses(logits, items)

    @abstractmethod
    def case_losses(self, logits: Tensor, items: Indices) -> Tensor: ...

    @abstractmethod
    def prior(self, items: Indices, weighted: bool = True) -> Tensor:
        """Return the best logits for a model that has no inputs."""

    @abstractmethod
    def score(self, logits: Tensor, items: Indices) -> Scores:
        """Score the mean prediction of several models, from logits [models, items, outputs]."""


class ClassTarget(Target):
    def loss(self, logits: Tensor, items: Indices) -> Tensor:
        return functional.cross_entropy(logits, self._actual(items), self._weights)

    def validation_losses(self, logits: Tensor, items: Indices) -> Tensor:
        measure = self._brier_scores if len(items) >= MANY_CASES else self.case_losses
        tried = (measure(logits * factor, items) for factor in LOGIT_SCALES)
        return min(tried, key=lambda losses: float(losses.mean()))

    def case_losses(self, logits: Tensor, items: Indices) -> Tensor:
        return functional.cross_entropy(
            logits, self._actual(items), self._weights, reduction="none"
        )

    def prior(self, items: Indices, weighted: bool = True) -> Tensor:
        counts = self._actual(items).bincount(minlength=self.outputs)
        logits = (counts * (self._weights if weighted else 1) + 1).log()
        return logits - logits.mean()

    def score(self, logits: Tensor, items: Indices) -> Scores:
        probabilities = logits.softmax(2).mean(0).numpy()
        return compute_scores(probabilities, self.labels.values[items], self.labels.classes)

    def _actual(self, items: Indices) -> Tensor:
        return torch.from_numpy(self.labels.values[items].astype(np.int64))

    def _brier_scores(self, logits: Tensor, items: Indices) -> Tensor:
        errors = logits.softmax(1) - functional.one_hot(actual := self._actual(items), self.outputs)
        return errors.square().sum(1) * self._weights[actual]


class NumberTarget(Target):
    def __init__(self, labels: Labels, weights: Floats, trained_on: Indices) -> None:
        super().__init__(labels, weights, trained_on)
        assert labels.targets is not None
        self._values = labels.targets.astype(np.float64, copy=False)
        known = self._values[trained_on]
        self.center, self.scale = float(known.mean()), float(known.std()) or 1.0

    def case_losses(self, logits: Tensor, items: Indices) -> Tensor:
        losses = functional.huber_loss(logits, self._actual(items), "none", HUBER_DELTA)
        return losses[:, 0]

    def prior(self, items: Indices, weighted: bool = True) -> Tensor:
        return self._actual(items).mean(0)

    def score(self, logits: Tensor, items: Indices) -> Scores:
        predicted = self.center + self.scale * logits.mean(0).double().numpy()
        return regression_scores(predicted, self._values[items])

    def _actual(self, items: Indices) -> Tensor:
        return torch.from_numpy((self._values[items] - self.center) / self.scale).float()


class ListTarget(Target):
    """Several labels: each class is a yes or no of its own."""

    def case_losses(self, logits: Tensor, items: Indices) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            logits, self._actual(items).float(), reduction="none", pos_weight=self._weights
        ).sum(1)

    def prior(self, items: Indices, weighted: bool = True) -> Tensor:
        counts = self._actual(items).sum(0)
        return ((counts * (self._weights if weighted else 1) + 1) / (len(items) - counts + 1)).log()

    def score(self, logits: Tensor, items: Indices) -> Scores:
        probabilities = logits.sigmoid().mean(0).numpy()
        return multi_label_scores(probabilities, self._actual(items).numpy(), self.labels.classes)

    def _actual(self, items: Indices) -> Tensor:
        assert self.labels.targets is not None
        return torch.from_numpy(self.labels.targets[items])


TARGETS: dict[LabelType, type[Target]] = {
    "class": ClassTarget,
    "number": NumberTarget,
    "list": ListTarget,
}
