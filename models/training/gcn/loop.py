"""The training loop for one GCN, with early stopping."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import torch
from torch import Tensor

from attendant.graphs.arrays import Floats, Indices
from attendant.graphs.features.schema import FeatureSchema
from attendant.graphs.graph import Flow
from attendant.models.gcn.model import GCN
from attendant.models.training.gcn.selection import Inputs
from attendant.runtime.gcn.config import Aggregation, AttentionHeads, GcnConfig, GraphTask

HEADS = 8


@dataclass(frozen=True)
class Hyperparameters:
    hidden: tuple[int, ...] = (64,)
    aggregation: Aggregation = "symmetric"
    self_weight: bool = False
    flow: Flow = "source_to_target"
    inputs: Inputs = "all"
    structure: bool = False
    """Whether the inputs include a positional encoding and propagated labels."""
    structure_only: bool = False
    """Whether the only inputs are the propagated labels, or for links, learnt embeddings."""
    dropout: float = 0.5
    input_dropout: float = 0.0
    consistency: float = 0.0
    """The weight of a loss that holds unlabelled nodes to the model's own sharpened predictions."""
    weight_decay: float = 5e-4
    learning_rate: float = 0.01
    anneal: bool = False
    """Whether the learning rate falls to zero along a cosine, as mini-batches need."""
    epochs: int = 200
    patience: int = 40
    check_every: int = 4


def build_model(
    task: GraphTask, hparams: Hyperparameters, inputs: int, outputs: int, directed: bool
) -> GCN:
    pooled = task == "graph"
    config = GcnConfig(
        task=task,
        widths=(inputs, *hparams.hidden) + (() if pooled else (outputs,)),
        head_widths=(hparams.hidden[-1], outputs) if pooled else (),
        aggregation=hparams.aggregation,
        attention=(*[AttentionHeads(count=HEADS)] * len(hparams.hidden), AttentionHeads())
        if hparams.aggregation == "attention"
        else (),
        self_loops=not hparams.self_weight,
        self_weight=hparams.self_weight,
        directed=directed,
        flow=hparams.flow,
    )
    return GCN(config, hparams.dropout, hparams.input_dropout)


@dataclass(frozen=True)
class TrainedModel:
    model: GCN
    schema: FeatureSchema
    positional_encoding: Floats | None = None


class TrainingRun(Protocol):
    """A newly initialised model with its training items: nodes, edges or graphs."""

    @property
    def model(self) -> torch.nn.Module: ...

    def losses(self) -> Iterator[Tensor]:
        """Yield the loss of each optimiser step in one epoch."""

    def validation_losses(self, items: Indices) -> Tensor:
        """Return the loss of each held-out item."""

    def trained(self) -> TrainedModel: ...


Run = TypeVar("Run", bound=TrainingRun)


@dataclass(frozen=True)
class RunResult(Generic[Run]):
    run: Run
    epochs: int
    losses: Tensor
    """The loss of each validation case, at the best epoch."""


def train(
    run: Run, hparams: Hyperparameters, val: Indices, on_progress: Callable[[float], object]
) -> RunResult[Run]:
    """Train the run's model, and leave it at its best epoch on `val`, or without any, its last."""
    model = run.model
    optimizer = _Adam(list(model.parameters()), hparams)
    best, best_state = RunResult(run, hparams.epochs, torch.zeros(0)), None
    for epoch in range(1, hparams.epochs + 1):
        model.train()
        share = (1 + math.cos(math.pi * (epoch - 1) / hparams.epochs)) / 2 if hparams.anneal else 1
        for loss in run.losses():
            optimizer.step(loss, share)
        model.eval()
        on_progress(epoch / hparams.epochs)
        if not len(val) or epoch % hparams.check_every:
            continue
        with torch.no_grad():
            losses = run.validation_losses(val)
        if best_state is None or losses.mean() < best.losses.mean():
            best, best_state = RunResult(run, epoch, losses), deepcopy(model.state_dict())
        elif epoch - best.epochs >= hparams.patience:
            break
    if best_state is not None:
        model.load_state_dict(best_state)
    return best


class _Adam:
    """Adam with L2 decay of matrices. Importing `torch.optim` would add a second to every fit."""

    def __init__(self, parameters: list[torch.nn.Parameter], hparams: Hyperparameters) -> None:
        self._parameters, self._hparams, self._steps = parameters, hparams, 0
        self._moments = [(torch.zeros_like(p), torch.zeros_like(p)) for p in parameters]

    def step(self, loss: Tensor, share: float = 1) -> None:
        """Take a step, at this share of the learning rate."""
        gradients = torch.autograd.grad(loss, self._parameters)
        self._steps += 1
        rate = (
            self._hparams.learning_rate * (1 - 0.999**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        )
        with torch.no_grad():
            for parameter, gradient, (mean, square) in zip(
                self._parameters, gradients, self._moments, strict=True
            ):
                if parameter.ndim == 2:
                    gradient = gradient.add(parameter, alpha=self._hparams.weight_decay)
                mean.lerp_(gradient, 0.1)
                square.lerp_(gradient.square(), 0.001)
                parameter.addcdiv_(mean, square.sqrt().add_(1e-8), value=-rate * share)
