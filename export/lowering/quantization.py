"""Prepares a model for quantization, without changing what it computes.

A few outlier channels set a token's scale, and leave the other channels a handful of levels.
There are three remedies:

- *SmoothQuant* divides each channel by a scale, measured on a calibration text, and multiplies the
  weights by it. It costs nothing where the scale folds into the norm or the layer before. In int4
  it also gives the finest steps to the weights with the largest inputs, as AWQ does.
- *Hadamard rotation* spreads an outlier over a block of channels, and is undone in the weights.
  It is for inputs whose outliers change place from token to token.
- *Refining* computes the most sensitive layers with more bits (`sensitivity.py`).
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files

import torch
from torch import Tensor, nn

from attendant.export.lowering.matrices import HadamardRotation, row_chunks
from attendant.models.transformer.layers import FeedForward, MixtureOfExperts, SelfAttention
from attendant.models.transformer.model import Transformer
from attendant.runtime.backends.kernels import BLOCK
from attendant.runtime.bundle.files import Precision

FEED_FORWARD_BLOCK = 16
"""In int8, wider blocks measured no better."""
GENERATOR_BLOCK = 64

Rotations = dict[Tensor, HadamardRotation]


def calibration_text() -> str:
    return files(__package__).joinpath("calibration.txt").read_text(encoding="utf-8")


@torch.no_grad()
def smooth_quant(
    model: Transformer, tokens: Sequence[int], precision: Precision = "int8"
) -> Rotations:
    """Apply SmoothQuant to one pre-norm stack, in place. Returns the rotations to add to it."""
    sizes = _input_sizes(model, tokens[: model.config.max_positions])
    is_int4, stack = precision == "int4", model.decoder if model.config.decoder else model.encoder
    rotations = hadamard_rotations(stack, precision) if is_int4 or not model.config.decoder else {}

    def rotate(linear: nn.Linear, block: int, *, scaled: bool) -> None:
        scales = _scales([linear], sizes) if scaled else None
        rotations[linear.weight] = HadamardRotation(math.gcd(linear.in_features, block), scales)

    for sublayer in stack.modules():
        if isinstance(sublayer, SelfAttention):
            _smooth(sublayer.norm, [sublayer.query_key_value], sizes)
            if is_int4:
                rotate(sublayer.output, BLOCK, scaled=True)
        elif isinstance(sublayer, FeedForward):
            readers = [linear for linear in (sublayer.hidden, sublayer.gated) if linear is not None]
            _smooth(sublayer.norm, readers, sizes)
            if sublayer.gated:
                _smooth(sublayer.gated, [sublayer.output], sizes)
            rotate(sublayer.output, _block(precision), scaled=not sublayer.gated)
        elif isinstance(sublayer, MixtureOfExperts):  # A short text reaches too few experts.
            rotations |= hadamard_rotations(sublayer, precision)
    if model.config.decoder:
        rotate(model.generator, GENERATOR_BLOCK, scaled=True)
    return rotations


def hadamard_rotations(part: nn.Module, precision: Precision = "int8") -> Rotations:
    """A rotation for each linear layer. In int8, attention's output needs none: it has no outliers.

    It needs no calibration data, so post-norm encoders and those of images get only this. It takes
    MiniLM's worst cosine to fp32 from 0.98 to 0.995, and SmoothQuant adds almost nothing to that.
    """
    shared = cache(HadamardRotation)  # Layers that read one input then rotate it once.
    return {
        module.weight: shared(math.gcd(module.in_features, _block(precision)))
        for name, module in part.named_modules()
        if isinstance(module, nn.Linear)
        and (precision == "int4" or not name.endswith("attention.output"))
    }


def _block(precision: Precision) -> int:
    return BLOCK if precision == "int4" else FEED_FORWARD_BLOCK


def _input_sizes(model: Transformer, tokens: Sequence[int]) -> dict[nn.Module, Tensor]:
    sizes = {}

    def measure(linear: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        sizes[linear] = _channel_sizes([inputs[0][0]])

    linears = [module for module in model.modules() if isinstance(module, nn.Linear)]
    hooks = [linear.register_forward_pre_hook(measure) for linear in linears]
    batch = torch.tensor([tokens])
    model.forward_decoder(batch) if model.config.decoder else model.forward_encoder(
        batch, batch >= 0
    )
    for hook in hooks:
        hook.remove()
    return sizes


def _channel_sizes(chunks: Iterable[Tensor]) -> Tensor:
    """Each channel's size relative to its row's peak, as a fourth-power mean over the rows."""
    # That measured better than the root mean square or the maximum.
    total, count = torch.zeros(()), 0
    for rows in chunks:
        relative = rows / rows.abs().amax(dim=1, keepdim=True).clamp(min=1e-30)
        total, count = total + relative.square_().square_().sum(dim=0), count + len(rows)
    return (total / count).pow(0.25).clamp(min=1e-4)


def _scales(readers: Sequence[nn.Linear], sizes: dict[nn.Module, Tensor]) -> Tensor:
    weights = _channel_sizes(rows for linear in readers for rows in row_chunks(linear.weight))
    return (sizes[readers[0]] / weights).sqrt()


def _smooth(
    writer: nn.Module, readers: Sequence[nn.Linear], sizes: dict[nn.Module, Tensor]
) -> None:
    """Divide the outputs of `writer` by the scales, and multiply the weights that read them."""
    if isinstance(writer, nn.Identity):
        return
    scales = _scales(readers, sizes)
    for weight in (getattr(writer, part, None) for part in ("weight", "bias")):
        if weight is not None:
            weight.mul_(1 / (scales if len(weight.shape) == 1 else scales[:, None]))
    for linear in readers:
        linear.weight.mul_(scales)
