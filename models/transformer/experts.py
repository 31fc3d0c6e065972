"""The three steps of a mixture of experts that treat tokens together, on [tokens, width].

Each is a PyTorch function of its own, so that the exporter can lower it as a whole.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import wrap_torch_function

from attendant.models.transformer.config import Experts

lowered_whole: Callable[[Callable[..., Any]], Callable[..., Any]]
lowered_whole = wrap_torch_function(lambda *arguments: arguments[:1])


class Routing(NamedTuple):
    counts: Tensor
    """How many tokens each expert has."""
    places: Tensor
    """[tokens, per_token]: where each token's copies are among those sorted by expert."""
    weights: Tensor
    """[tokens, per_token]: what each copy's result counts."""


@lowered_whole
def dispatch(x: Tensor, router: Tensor, experts: Experts) -> tuple[Tensor, Routing]:
    """Copy each token for each of its likeliest experts, and sort the copies by expert."""
    weights, chosen = functional.linear(x, router).softmax(dim=-1).topk(experts.per_token)
    if experts.normalize:
        weights = weights / weights.sum(dim=-1, keepdim=True)
    order = chosen.flatten().argsort(stable=True)
    counts = chosen.flatten().bincount(minlength=experts.count)
    copies = x.flatten(0, -2)[order // experts.per_token]
    return copies, Routing(counts, order.argsort().view_as(chosen), weights)


@lowered_whole
def grouped_linear(x: Tensor, counts: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """Multiply the first `counts[0]` rows by the first matrix, the next by the second, etc."""
    groups = zip(x.split(counts.tolist()), weights, strict=True)
    return torch.cat([functional.linear(rows, weight) for rows, weight in groups if len(rows)])


@lowered_whole
def combine(results: Tensor, routing: Routing) -> Tensor:
    """Each token's weighted sum of its copies' results."""
    return (results[routing.places] * routing.weights[..., None]).sum(dim=-2)


class GroupedLinear(nn.ModuleList):
    """A linear layer for each expert."""

    def __init__(self, inputs: int, outputs: int, experts: int) -> None:
        super().__init__(nn.Linear(inputs, outputs, bias=False) for _ in range(experts))

    def forward(self, x: Tensor, routing: Routing) -> Tensor:
        output: Tensor = grouped_linear(x, routing.counts, [each.weight for each in self])
        return output
