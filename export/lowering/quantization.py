"""Prepares a model for int8 quantization, without changing what it computes.

A few outlier channels set a token's scale, and leave the other channels a handful of levels.
There are three remedies:

- *SmoothQuant* divides each channel by a scale, measured on a calibration text, and multiplies the
  weights by it. It costs nothing where the scale folds into the norm or the layer before.
- *Hadamard rotation* spreads an outlier over a block of channels, and is undone in the weights.
  It is for inputs whose outliers change place from token to token.
- *Refining* computes the most sensitive layers with more bits (`RefinedLinear`).
"""

import math
from collections.abc import Mapping, Sequence
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor, nn

from attendant.export.lowering.linear import ACTIVATION_LEVELS, HadamardRotation, fake_quantize
from attendant.export.lowering.tracing import floats
from attendant.models.transformer.layers import FeedForward, SelfAttention
from attendant.models.transformer.model import Transformer

FEED_FORWARD_BLOCK = 16
"""Wider blocks cost more, and measured no better."""
GENERATOR_BLOCK = 64

PROBES = 3
"""The number of random projections of the logits whose gradients estimate a sensitivity."""
OUTLIER = 4
"""A layer is refined if its error per weight is this many times that of the less sensitive."""

Batch = Sequence[Sequence[int]]


def calibration_text() -> str:
    return files(__package__).joinpath("calibration.txt").read_text(encoding="utf-8")


@torch.no_grad()
def smooth_quant(model: Transformer, tokens: Sequence[int]) -> dict[Tensor, HadamardRotation]:
    """Apply SmoothQuant to a pre-norm decoder, in place. Returns the rotations to add to it."""
    sizes = _input_sizes(model, tokens[: model.config.max_positions])
    rotations = {}
    for sublayer in model.decoder.modules():
        if isinstance(sublayer, SelfAttention):
            _smooth(sublayer.norm, [sublayer.query_key_value], sizes)
        elif isinstance(sublayer, FeedForward):
            readers = [linear for linear in (sublayer.hidden, sublayer.gated) if linear is not None]
            _smooth(sublayer.norm, readers, sizes)
            output, scales = sublayer.output, None
            if sublayer.gated is None:
                scales = floats(_scales([output], sizes))
            else:
                _smooth(sublayer.gated, [output], sizes)
            rotations[output.weight] = HadamardRotation(
                math.gcd(output.in_features, FEED_FORWARD_BLOCK), scales
            )
    block = math.gcd(model.config.width, GENERATOR_BLOCK)
    rotations[model.generator.weight] = HadamardRotation(
        block, floats(_scales([model.generator], sizes))
    )
    return rotations


def hadamard_rotations(part: nn.Module) -> dict[Tensor, HadamardRotation]:
    """A rotation for each linear layer but attention's output, whose input has no outliers.

    It needs no calibration data, so encoders of any language or of images get only this. It takes
    MiniLM's worst cosine to fp32 from 0.98 to 0.995, and SmoothQuant adds almost nothing to that.
    """
    linears = [
        module
        for name, module in part.named_modules()
        if isinstance(module, nn.Linear) and not name.endswith("attention.output")
    ]
    return {
        each.weight: HadamardRotation(math.gcd(each.in_features, FEED_FORWARD_BLOCK))
        for each in linears
    }


def _input_sizes(model: Transformer, tokens: Sequence[int]) -> dict[nn.Module, Tensor]:
    sizes = {}

    def measure(linear: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        sizes[linear] = _channel_sizes(inputs[0][0])

    linears = [module for module in model.modules() if isinstance(module, nn.Linear)]
    hooks = [linear.register_forward_pre_hook(measure) for linear in linears]
    model.forward_decoder(torch.tensor([tokens]))
    for hook in hooks:
        hook.remove()
    return sizes


def _channel_sizes(rows: Tensor) -> Tensor:
    """Each channel's size relative to its row's peak, as a fourth-power mean over the rows."""
    # That measured better than the root mean square or the maximum.
    relative = rows / rows.abs().amax(dim=1, keepdim=True).clamp(min=1e-30)
    return relative.square_().square_().mean(dim=0).pow(0.25).clamp(min=1e-4)


def _scales(readers: Sequence[nn.Linear], sizes: dict[nn.Module, Tensor]) -> Tensor:
    weights = _channel_sizes(torch.cat([linear.weight for linear in readers]))
    return (sizes[readers[0]] / weights).sqrt()


def _smooth(
    writer: nn.Module, readers: Sequence[nn.Linear], sizes: dict[nn.Module, Tensor]
) -> None:
    """Divide the outputs of `writer` by the scales, and multiply the weights that read them."""
    scales = _scales(readers, sizes)
    for parameter in writer.parameters():
        parameter.transpose(0, -1).div_(scales)
    for linear in readers:
        linear.weight.mul_(scales)


def sensitive_layers(
    model: Transformer, rotations: Mapping[Tensor, HadamardRotation], sources: Batch, targets: Batch
) -> list[str]:
    """The names of the linear layers that are worth refining, the most sensitive first.

    The rows of a batch have one length. A decoder-only model has no `sources`.
    """
    variances = _sensitivities(model, rotations, sources, targets)
    sizes = {name: model.get_parameter(f"{name}.weight").numel() for name in variances}
    variance, size, chosen = sum(variances.values()), sum(sizes.values()), []
    for name in sorted(variances, key=lambda name: -variances[name] / sizes[name]):
        variance, size = variance - variances[name], size - sizes[name]
        if variances[name] * size <= OUTLIER * variance * sizes[name]:
            break
        chosen.append(name)
    return chosen


def _sensitivities(
    model: Transformer, rotations: Mapping[Tensor, HadamardRotation], sources: Batch, targets: Batch
) -> dict[str, float]:
    """What quantizing each linear layer adds to the logits' variance, up to a common factor.

    To first order, that is its rounding error times the gradient of the logits with respect to its
    output. A few backward passes thus measure all layers at once.
    """
    names = {each: name for name, each in model.named_modules() if isinstance(each, nn.Linear)}
    outputs: dict[str, Tensor] = {}
    errors: dict[str, Tensor] = {}

    def measure(linear: nn.Linear, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        outputs[names[linear]] = output
        rounded = _int8_product(inputs[0], linear, rotations.get(linear.weight))
        errors[names[linear]] = (rounded - output.detach()).square_()

    hooks = [linear.register_forward_hook(measure) for linear in names]
    source, target = torch.tensor(sources), torch.tensor(targets)
    variances = dict.fromkeys(names.values(), 0.0)
    random = torch.Generator().manual_seed(0)
    with torch.enable_grad():
        logits = model(source, source >= 0, target) if sources else model.forward_decoder(target)
        for _ in range(PROBES):
            probe = torch.randn(logits.shape, generator=random)
            gradients = torch.autograd.grad(
                logits, list(outputs.values()), probe, retain_graph=True
            )
            for name, gradient in zip(outputs, gradients, strict=True):
                variances[name] += float((gradient.square() * errors[name]).sum())
    for hook in hooks:
        hook.remove()
    return variances


@torch.no_grad()
def _int8_product(inputs: Tensor, linear: nn.Linear, rotation: HadamardRotation | None) -> Tensor:
    x, weight = floats(inputs), floats(linear.weight)
    if rotation:
        x, weight = rotation.inputs(x), rotation.weights(weight)
    steps = np.abs(x).max(axis=-1, keepdims=True).clip(min=1e-30) / ACTIVATION_LEVELS
    rounded = torch.from_numpy(np.rint(x / steps) * steps)
    return nn.functional.linear(rounded, torch.from_numpy(fake_quantize(weight)), linear.bias)
