"""The interface of a model family: a function from a checkpoint to a `Blueprint`."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import transformers
from pydantic import BaseModel, ConfigDict, PositiveInt
from torch import Tensor

from attendant.core.errors import CheckpointError, first_line
from attendant.models.transformer.config import Activation, TransformerConfig
from attendant.runtime.bundle.encoder import EncoderTask, Pooling

ActivationName = Literal[
    "relu", "gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "quick_gelu", "silu", "swish"
]
ACTIVATIONS: dict[ActivationName, Activation] = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "quick_gelu": "quick_gelu",
    "silu": "silu",
    "swish": "silu",
}
"""From transformers' name for an activation to ours."""

TASKS: dict[str, EncoderTask] = {
    "ForSequenceClassification": "classification",
    "ForTokenClassification": "entities",
    "ForQuestionAnswering": "answer",
    "ForImageClassification": "image-classification",
    "ForImageClassificationWithTeacher": "image-classification",
    "ForVideoClassification": "video-classification",
    "ForObjectDetection": "detection",
    "ForMaskedLM": "fill-mask",
    "ForPreTraining": "fill-mask",
}
"""An encoder's task, by the suffix of its class name in transformers."""


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """How to build our Transformer from a checkpoint: its config, and where each weight is."""

    config: TransformerConfig
    weights: Mapping[str, tuple[str, ...]]
    """For each of our weights, the checkpoint's weights that are stacked to make it."""
    transposed: Collection[str] = ()
    """Those of our weights that the checkpoint keeps as [in, out]."""
    adapt: Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]] = dict
    """Renames or reshapes the checkpoint's weights, before `weights` looks them up."""
    start_tokens: tuple[int, ...] = ()
    """The decoder's first input, in an encoder-decoder."""
    end_token: int | None = None
    """None for a decoder-only model, whose end tokens the exporter gathers from several files."""
    prompts: Mapping[str, str] = field(default_factory=dict)
    """For each language pair that the checkpoint declares ("en-de"), what precedes the text."""
    pooling: Pooling = "cls"
    """How a classifier of texts makes one vector of its tokens' states."""


Family = Callable[[str, Mapping[str, Tensor]], Blueprint]
"""A generative family. It takes the text of `config.json` and the checkpoint's weights."""
EncoderFamily = Callable[[str, EncoderTask], Blueprint | None]
"""An encoder-only family. It takes the text of `config.json` and the task of the head, and gives
None for a head that it lacks."""


def standardized(config_json: str) -> dict[str, Any]:
    """A text model's config as transformers reads it: with defaults, and older keys converted."""
    try:
        config = transformers.AutoConfig.for_model(**json.loads(config_json)).get_text_config()
    except Exception as error:  # transformers has no base class for a bad config.
        raise CheckpointError(f"config.json is invalid: {first_line(error)}") from None
    settings: dict[str, Any] = config.to_dict()
    return settings


def with_tied(stored: Mapping[str, Tensor], *tied: str) -> dict[str, Tensor]:
    """Add the missing names of a tied weight. safetensors keeps whichever one it met first."""
    return {name: stored[kept] for kept in tied if kept in stored for name in tied} | dict(stored)


def split_weights(
    stored: Mapping[str, Tensor], fused: str, parts: Mapping[str, int]
) -> dict[str, Tensor]:
    """Add the parts of each matrix whose module's name ends in `fused`, by their rows."""
    weights = dict(stored)
    for name, weight in stored.items():
        if name.endswith(f".{fused}.weight") and len(weight) == sum(parts.values()):
            names = (name.replace(f".{fused}.", f".{part}.") for part in parts)
            weights |= zip(names, weight.split(list(parts.values())), strict=True)
    return weights


def stack_modules(
    stack: str, depth: int, prefix: str, layer: Mapping[str, Sequence[str]]
) -> dict[str, list[str]]:
    """Repeat one layer's map of module names. The checkpoint numbers its layers under `prefix`."""
    return {
        f"{stack}.layers.{index}.{ours}": [f"{prefix}.{index}.{name}" for name in theirs]
        for index in range(depth)
        for ours, theirs in layer.items()
    }


def weights_of(modules: Mapping[str, Sequence[str]], *, bias: bool) -> dict[str, tuple[str, ...]]:
    """Expand a map of module names into a map of their `.weight` and `.bias` names."""
    return {
        f"{ours}.{part}": tuple(f"{name}.{part}" for name in theirs)
        for ours, theirs in modules.items()
        for part in (("weight", "bias") if bias else ("weight",))
    }


class CheckpointHeader(BaseModel):
    """The keys of `config.json` that say what a checkpoint is."""

    model_config = ConfigDict(protected_namespaces=())

    model_type: str
    architectures: list[str] | None = None
    id2label: dict[int, str] | None = None
    num_labels: PositiveInt = 2
    problem_type: str | None = None
    pad_token_id: int | None = None

    @property
    def task(self) -> EncoderTask | None:
        names = self.architectures or ()
        return next((TASKS[end] for name in names for end in TASKS if name.endswith(end)), None)

    @property
    def is_classifier(self) -> bool:
        return self.task not in (None, "fill-mask")

    @property
    def labels(self) -> tuple[str, ...]:
        named = self.id2label or {}
        count = len(named) or self.num_labels
        return tuple(named.get(index, f"LABEL_{index}") for index in range(count))
