"""Prepare a model for int8, without changing what it computes.

A few of a model's channels are far larger than the rest. They set the token's scale, and leave
the others a handful of levels. Two remedies, each undone in the weights:

- *Smoothing* divides each channel by a scale that evens out its size against that of its weights.
  It costs nothing where the scale folds into the norm or the product before it.
- *Mixing* multiplies blocks of channels by a Hadamard matrix, which spreads a spike over its block.
  It is for inputs whose spikes change place from token to token.

A decoder's channels are measured on one short text.
"""

import math
from collections.abc import Sequence
from importlib.resources import files

import torch
from torch import Tensor, nn

from attendant.export.lowering.products import Mixing
from attendant.export.lowering.tracing import floats
from attendant.models.transformer.layers import FeedForward, SelfAttention
from attendant.models.transformer.model import Transformer

FEED_FORWARD_BLOCK = 16
"""Wider blocks cost more, and measured no better."""
GENERATOR_BLOCK = 64


def calibration_text() -> str:
    return files(__package__).joinpath("calibration.txt").read_text(encoding="utf-8")


@torch.no_grad()
def condition(model: Transformer, tokens: Sequence[int]) -> dict[Tensor, Mixing]:
    """Fold scales into a norm-first decoder, in place. Gives what is left to do, by weight."""
    sizes = _input_sizes(model, tokens[: model.config.max_positions])
    mixings = {}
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
            mixings[output.weight] = Mixing(
                math.gcd(output.in_features, FEED_FORWARD_BLOCK), scales
            )
    block = math.gcd(model.config.width, GENERATOR_BLOCK)
    mixings[model.generator.weight] = Mixing(block, floats(_scales([model.generator], sizes)))
    return mixings


def mix_encoder(model: Transformer) -> dict[Tensor, Mixing]:
    """Mixing alone, so no text has to stand for the model's languages, or for its images.

    It takes MiniLM's worst cosine to fp32 from 0.98 to 0.995. Smoothing too adds almost nothing.
    """
    return mix_all(model.encoder)


def mix_all(part: nn.Module) -> dict[Tensor, Mixing]:
    """Mix the input of each linear layer, but for what attention gives, which has no spikes."""
    linears = [
        module
        for name, module in part.named_modules()
        if isinstance(module, nn.Linear) and not name.endswith("attention.output")
    ]
    return {each.weight: Mixing(math.gcd(each.in_features, FEED_FORWARD_BLOCK)) for each in linears}


def _input_sizes(model: Transformer, tokens: Sequence[int]) -> dict[nn.Module, Tensor]:
    sizes = {}

    def measure(linear: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        sizes[linear] = _channel_sizes(inputs[0][0])

    linears = [module for module in model.modules() if isinstance(module, nn.Linear)]
    hooks = [linear.register_forward_pre_hook(measure) for linear in linears]
    model.predict(torch.tensor([tokens]))
    for hook in hooks:
        hook.remove()
    return sizes


def _channel_sizes(rows: Tensor) -> Tensor:
    """Beside each row's peak. The fourth-power mean did better than the square's or the maximum."""
    relative = rows / rows.abs().amax(dim=1, keepdim=True).clamp(min=1e-30)
    return relative.square_().square_().mean(dim=0).pow(0.25).clamp(min=1e-4)


def _scales(readers: Sequence[nn.Linear], sizes: dict[nn.Module, Tensor]) -> Tensor:
    weights = _channel_sizes(torch.cat([linear.weight for linear in readers]))
    return (sizes[readers[0]] / weights).sqrt()


def _smooth(
    writer: nn.Module, readers: Sequence[nn.Linear], sizes: dict[nn.Module, Tensor]
) -> None:
    """Shrink a norm's or a product's outputs, and grow the weights that read them."""
    scales = _scales(readers, sizes)
    for parameter in writer.parameters():
        parameter.transpose(0, -1).div_(scales)
    for linear in readers:
        linear.weight.mul_(scales)
