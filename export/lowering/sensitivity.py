"""Find the matrix products whose rounding to int8 moves a model's logits the most.

To first order, a product's harm is its rounding error times the gradient of the logits with respect
to its output. A few backward passes thus measure all products at once.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from attendant.export.lowering.products import ACTIVATION_LEVELS, Mixing, dequantised
from attendant.export.lowering.tracing import floats
from attendant.models.transformer.model import Transformer

PROBES = 3
"""Random directions among the logits, along which the gradient is taken."""
OUTLIER = 4
"""A layer is refined if, weight for weight, it does so many times the harm of those below it."""

Batch = Sequence[Sequence[int]]


def most_harmed(
    model: Transformer, mixings: Mapping[Tensor, Mixing], sources: Batch, targets: Batch
) -> list[str]:
    """The linear layers that are worth refining, the worst first.

    The rows of a batch have one length. A decoder has no `sources`.
    """
    harms = _harms(model, mixings, sources, targets)
    sizes = {name: model.get_parameter(f"{name}.weight").numel() for name in harms}
    harm, size, chosen = sum(harms.values()), sum(sizes.values()), []
    for name in sorted(harms, key=lambda name: -harms[name] / sizes[name]):
        harm, size = harm - harms[name], size - sizes[name]
        if harms[name] * size <= OUTLIER * harm * sizes[name]:
            break
        chosen.append(name)
    return chosen


def _harms(
    model: Transformer, mixings: Mapping[Tensor, Mixing], sources: Batch, targets: Batch
) -> dict[str, float]:
    """What each linear layer adds to the variance of the logits, up to a common factor."""
    names = {each: name for name, each in model.named_modules() if isinstance(each, nn.Linear)}
    outputs: dict[str, Tensor] = {}
    errors: dict[str, Tensor] = {}

    def measure(linear: nn.Linear, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        outputs[names[linear]] = output
        rounded = _int8_product(inputs[0], linear, mixings.get(linear.weight))
        errors[names[linear]] = (rounded - output.detach()).square_()

    hooks = [linear.register_forward_hook(measure) for linear in names]
    source, target = torch.tensor(sources), torch.tensor(targets)
    harms = dict.fromkeys(names.values(), 0.0)
    chance = torch.Generator().manual_seed(0)
    with torch.enable_grad():
        logits = model(source, source >= 0, target) if sources else model.predict(target)
        for _ in range(PROBES):
            probe = torch.randn(logits.shape, generator=chance)
            slopes = torch.autograd.grad(logits, list(outputs.values()), probe, retain_graph=True)
            for name, slope in zip(outputs, slopes, strict=True):
                harms[name] += float((slope.square() * errors[name]).sum())
    for hook in hooks:
        hook.remove()
    return harms


@torch.no_grad()
def _int8_product(inputs: Tensor, linear: nn.Linear, mixing: Mixing | None) -> Tensor:
    x, weight = floats(inputs), floats(linear.weight)
    if mixing:
        x, weight = mixing.inputs(x), mixing.weights(weight)
    steps = np.abs(x).max(axis=-1, keepdims=True).clip(min=1e-30) / ACTIVATION_LEVELS
    rounded = torch.from_numpy(np.rint(x / steps) * steps)
    return nn.functional.linear(rounded, torch.from_numpy(dequantised(weight)), linear.bias)
