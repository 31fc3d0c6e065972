"""Train one network, and stop when it no longer improves."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from attendant.graphs.arrays import Floats, Indices
from attendant.graphs.features.recipe import Recipe
from attendant.graphs.graph import Flow
from attendant.models.gcn.model import GCN
from attendant.runtime.gcn.config import Aggregation

SHARPNESS = (0.5, 0.7, 1.0, 1.4, 2.0, 2.8)
"""Factors for the logits. Weight decay makes a model timid, which should not count against it."""


@dataclass(frozen=True)
class Settings:
    hidden: tuple[int, ...] = (64,)
    aggregation: Aggregation = "symmetric"
    self_weight: bool = False
    flow: Flow = "source_to_target"
    structure: bool = False
    labels_alone: bool = False
    """Of the structure, only the labels around a node are inputs, and no column is."""
    dropout: float = 0.5
    input_dropout: float = 0.0
    weight_decay: float = 5e-4
    learning_rate: float = 0.01
    epochs: int = 200
    patience: int = 40
    check_every: int = 4


class Run(Protocol):
    """A fresh network, with the items (nodes, edges or graphs) that it learns from."""

    model: GCN
    recipe: Recipe
    placement: Floats | None

    def losses(self) -> Iterator[Tensor]:
        """One for each step of an epoch."""

    def judge(self, items: Indices) -> tuple[Tensor, Tensor]:
        """The logits [cases, classes] and the right classes, for items that it has not seen."""


@dataclass(frozen=True)
class Trained:
    run: Run
    epochs: int
    losses: Tensor
    """Of each validation case, at the best epoch."""


def train(
    run: Run,
    settings: Settings,
    val: Indices,
    weights: Tensor,
    on_progress: Callable[[float], object],
) -> Trained:
    """Leaves the model as it was at its best epoch, or without `val`, at its last."""
    model = run.model
    optimizer = _Adam(list(model.parameters()), settings)
    best, best_state = Trained(run, settings.epochs, torch.zeros(0)), None
    for epoch in range(1, settings.epochs + 1):
        model.train()
        for loss in run.losses():
            optimizer.step(loss)
        model.eval()
        on_progress(epoch / settings.epochs)
        if not len(val) or epoch % settings.check_every:
            continue
        with torch.no_grad():
            losses = _case_losses(*run.judge(val), weights)
        if best_state is None or losses.mean() < best.losses.mean():
            best, best_state = Trained(run, epoch, losses), deepcopy(model.state_dict())
        elif epoch - best.epochs >= settings.patience:
            break
    if best_state is not None:
        model.load_state_dict(best_state)
    return best


def _case_losses(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The cross-entropy of each case at the best of `SHARPNESS`."""
    tried = (
        functional.cross_entropy(logits * factor, labels, weights, reduction="none")
        for factor in SHARPNESS
    )
    return min(tried, key=lambda losses: float(losses.mean()))


class _Adam:
    """`torch.optim` imports the compiler, which would add a second to every fit."""

    def __init__(self, parameters: list[torch.nn.Parameter], settings: Settings) -> None:
        self._parameters, self._settings, self._steps = parameters, settings, 0
        self._moments = [(torch.zeros_like(p), torch.zeros_like(p)) for p in parameters]

    def step(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self._parameters)
        self._steps += 1
        rate = (
            self._settings.learning_rate * (1 - 0.999**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        )
        with torch.no_grad():
            for parameter, gradient, (mean, square) in zip(
                self._parameters, gradients, self._moments, strict=True
            ):
                if parameter.ndim == 2:
                    gradient = gradient.add(parameter, alpha=self._settings.weight_decay)
                mean.lerp_(gradient, 0.1)
                square.lerp_(gradient.square(), 0.001)
                parameter.addcdiv_(mean, square.sqrt().add_(1e-8), value=-rate)
