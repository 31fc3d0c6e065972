"""What a family has to say about a checkpoint."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from torch import Tensor

from attendant.models.transformer.config import Activation, TransformerConfig
from attendant.runtime.bundle.encoder_task import Task

ActivationName = Literal["relu", "gelu", "gelu_new", "gelu_pytorch_tanh", "silu", "swish"]
ACTIVATIONS: dict[ActivationName, Activation] = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "silu",
    "swish": "silu",
}
"""By transformers' names for them."""


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    config: TransformerConfig
    weights: Mapping[str, tuple[str, ...]]
    """For each of our weights, the checkpoint's weights that are stacked to make it."""
    transposed: Collection[str] = ()
    """Those of our weights that the checkpoint keeps as [in, out]."""
    adapt: Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]] = dict
    """Renames or reshapes the checkpoint's weights, before `weights` looks them up."""
    start_tokens: tuple[int, ...] = ()
    """What the decoder reads before it writes."""
    end_token: int | None = None
    """A decoder's checkpoint may name several, in several files. The exporter gathers those."""
    prompts: Mapping[str, str] = field(default_factory=dict)
    """For each language pair that the checkpoint declares ("en-de"), what precedes the text."""


Family = Callable[[str, Mapping[str, Tensor]], Blueprint]
"""From the text of `config.json` and the checkpoint's weights."""
EncoderFamily = Callable[[str, Task], Blueprint]
"""From the text of `config.json`, and the task that its head is for."""


def with_biases(modules: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, ...]]:
    """From a map of modules, the map of their weights and biases."""
    return {
        f"{ours}.{part}": tuple(f"{name}.{part}" for name in theirs)
        for ours, theirs in modules.items()
        for part in ("weight", "bias")
    }
