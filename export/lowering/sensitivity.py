"""Finds the linear layers whose rounding harms a model most, which then get more bits.

To first order, the harm is a layer's rounding error times the gradient of the logits with respect
to its output. A few backward passes thus measure all layers at once.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from attendant.export.lowering.matrices import (
    ACTIVATION_LEVELS,
    HadamardRotation,
    fake_quantize,
    row_chunks,
)
from attendant.export.lowering.quantization import Rotations
from attendant.models.transformer.model import Transformer
from attendant.runtime.backends.base import EncoderInput
from attendant.runtime.backends.kernels import BLOCK

PROBES = 3
"""The number of random projections of the logits whose gradients estimate a sensitivity in int8."""
OUTLIER = 4
"""In int8, a layer is refined if its error per weight is this many times that of the rest."""
INT8_SHARE, INT8_WEIGHTS = 1 / 3, 2**28
"""In int4, this share of the weights stays in int8, up to so many. A small model loses the most."""
KEPT_VALUES = 2**28
"""About the most activations that a backward pass keeps. A large model reads fewer tokens."""

Batch = Sequence[EncoderInput]
"""Rows of one length. A decoder-only model has no sources."""
SquaredError = Callable[[Tensor, nn.Linear, HadamardRotation], Tensor]
"""What rounding adds to each output of a layer for these inputs, squared."""


def refined_in_int8(
    model: Transformer, rotations: Rotations, sources: Batch, targets: Batch
) -> list[str]:
    """The names of the layers that are far more sensitive than the others, the worst first."""
    harm = _sensitivities(model, rotations, sources, targets, _int8_error, [_random_probe] * PROBES)
    total, size, chosen = (
        sum(each for each, _ in harm.values()),
        sum(n for _, n in harm.values()),
        [],
    )
    for name, (own, own_size) in harm.items():
        total, size = total - own, size - own_size
        if own * size <= OUTLIER * total * own_size:
            break
        chosen.append(name)
    return chosen


def refined_in_int4(
    model: Transformer, rotations: Rotations, sources: Batch, targets: Batch
) -> list[str]:
    """The names of the layers that stay in int8: the generator, and the most sensitive."""
    harm = _sensitivities(model, rotations, sources, targets, _int4_error, [_fisher_probe])
    harm.pop("generator")
    room, chosen = min(sum(size for _, size in harm.values()) * INT8_SHARE, INT8_WEIGHTS), []
    for name, (_, size) in harm.items():
        if (room := room - size) < 0:
            break
        chosen.append(name)
    return [*chosen, "generator"]


def _sensitivities(
    model: Transformer,
    rotations: Rotations,
    sources: Batch,
    targets: Batch,
    error: SquaredError,
    probes: Sequence[Callable[[Tensor, Tensor], Tensor]],
) -> dict[str, tuple[float, int]]:
    """Each layer's harm, up to a common factor, and its size. The most for a weight comes first."""
    names = {each: name for name, each in model.named_modules() if isinstance(each, nn.Linear)}
    harm: dict[nn.Linear, float] = {}

    def watch(linear: nn.Linear, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        output.requires_grad_().register_hook(partial(weigh, linear, inputs[0].detach()))

    @torch.no_grad()
    def weigh(linear: nn.Linear, x: Tensor, gradient: Tensor) -> None:
        squared = error(x, linear, rotations.get(linear.weight, HadamardRotation(1)))
        harm[linear] = harm.get(linear, 0) + float((gradient.square() * squared).sum())

    config, hooks = model.config, [linear.register_forward_hook(watch) for linear in names]
    per_token = len(config.encoder + config.decoder) * (10 * config.width + 5 * config.feed_forward)
    source, target = (torch.from_numpy(np.array(rows)) for rows in (sources, targets))
    target, is_real = target[:, : KEPT_VALUES // per_token], torch.ones(source.shape[:2]).bool()
    random = torch.Generator().manual_seed(0)
    with torch.enable_grad():
        logits = model(source, is_real, target) if sources else model.forward_decoder(target)
        for left, probe in reversed(list(enumerate(probes))):
            noise = torch.randn(logits.shape, generator=random)
            logits.backward(probe(logits.detach(), noise), retain_graph=left > 0)
    for hook in hooks:
        hook.remove()
    ranked = sorted(harm, key=lambda linear: -harm[linear] / linear.weight.numel())
    return {names[linear]: (harm[linear], linear.weight.numel()) for linear in ranked}


def _random_probe(logits: Tensor, noise: Tensor) -> Tensor:
    """Measures the variance of the logits, which is what verification bounds."""
    return noise


def _fisher_probe(logits: Tensor, noise: Tensor) -> Tensor:
    """Measures the KL divergence from the true probabilities, and so the rise in perplexity."""
    probabilities = logits.softmax(dim=-1)
    weighted = probabilities.sqrt() * noise
    return weighted - probabilities * weighted.sum(dim=-1, keepdim=True)


def _int8_error(x: Tensor, linear: nn.Linear, rotation: HadamardRotation) -> Tensor:
    x = rotation.inputs(x)
    steps = x.abs().amax(dim=-1, keepdim=True).clamp(min=1e-30) / ACTIVATION_LEVELS
    rounded = (x / steps).round() * steps
    chunks = map(rotation.weights, row_chunks(linear.weight))
    return torch.cat([rounded @ fake_quantize(w).T - x @ w.T for w in chunks], dim=-1).square_()


def _int4_error(x: Tensor, linear: nn.Linear, rotation: HadamardRotation) -> Tensor:
    """Its expected value, since the noise in a block of weights is in proportion to their size."""

    def by_block(values: Tensor) -> Tensor:
        padded = functional.pad(values, (0, -values.shape[-1] % BLOCK))
        return torch.unflatten(padded.square(), -1, (-1, BLOCK)).sum(dim=-1)

    scales = 1 if rotation.scales is None else rotation.scales
    weights = torch.cat([by_block(rows * scales) for rows in row_chunks(linear.weight)])
    return by_block(x / scales) @ weights.T
