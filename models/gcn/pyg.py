"""Import a stack of PyTorch Geometric's `GCNConv`, `SAGEConv` or `GATConv` layers."""

import pickle
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from attendant.core.errors import CheckpointError, first_line, quote, quote_all
from attendant.core.validation import explain, first_fault, read_yaml
from attendant.graphs.features.schema import FeatureSchema, NumericFeature
from attendant.models.gcn.checkpoint import GraphCheckpoint
from attendant.models.gcn.model import GCN
from attendant.runtime.bundle.files import is_safetensors
from attendant.runtime.gcn.card import Card
from attendant.runtime.gcn.config import Activation, Aggregation, AttentionHeads, GcnConfig

WRAPPERS = ("state_dict", "model_state_dict", "model")
MATRIX = {"GCNConv": ".lin.weight", "SAGEConv": ".lin_l.weight", "GATConv": ".lin.weight"}
BIAS = {"GCNConv": ".bias", "SAGEConv": ".lin_l.bias", "GATConv": ".bias"}


class PygConfig(BaseModel):
    """The user's YAML file: what the weights do not show, by PyTorch Geometric's argument names."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    conv: Literal["GCNConv", "SAGEConv", "GATConv"]
    layers: list[str] | None = None
    """The modules in the order in which they run, if that is not the order of their weights."""
    activation: Activation = "relu"
    aggr: Literal["mean", "sum", "add", "max"] | None = None
    normalize: bool | None = None
    add_self_loops: bool | None = None
    negative_slope: float = 0.2
    batch_norm_eps: PositiveFloat = 1e-5
    layer_norm_eps: PositiveFloat = 1e-5
    leading_activation: bool = True
    """Whether the activation follows a linear layer that comes before the convolutions."""
    directed: bool | None = None
    """Inferred from the reference sample. If it is given too, the two must agree."""
    classes: Annotated[list[str], Field(min_length=2)] | None = None
    features: Annotated[list[str], Field(min_length=1)] = ["x"]
    """One column of vectors, or a column of numbers for each input."""


def read_pyg_config(file: Path) -> PygConfig:
    try:
        return PygConfig.model_validate(read_yaml(file, CheckpointError))
    except ValidationError as error:
        fault = explain(first_fault(error.errors()), PygConfig.model_fields)
        raise CheckpointError(f"{file}: {fault}") from None


@dataclass
class _Layer:
    """One imported layer's weights. Matrices are [outputs, inputs]."""

    name: str
    weight: Tensor
    bias: Tensor
    self_weight: Tensor | None = None
    attention: tuple[Tensor, Tensor] | None = None
    """The vectors [heads, width] that score a sender and a receiver."""


def import_pyg(file: Path, pyg: PygConfig) -> GraphCheckpoint:
    is_sorted = is_safetensors(file)
    weights = _read_safetensors(file) if is_sorted else _read_state_dict(file)
    order = pyg.layers or [
        key.removesuffix(MATRIX[pyg.conv]).removesuffix(".weight") for key in weights
    ]
    convolutions = _take_convolutions(weights, pyg)
    linears = _take_linears(weights, pyg)
    layer_norms = _take_norms(weights, convolutions, pyg)
    if weights:
        raise CheckpointError(
            f"{file} has weights that are no part of a {pyg.conv} stack with norms and "
            f"linear layers: {quote_all(list(weights))}"
        )
    if is_sorted and not pyg.layers:  # Only their shapes tell where the linear layers run.
        before = [
            layer
            for layer in linears
            if len(layer.weight) == convolutions[0].weight.shape[1]
            and layer.weight.shape[1] != len(convolutions[-1].bias)
        ][:1]
    else:
        before = [x for x in linears if order.index(x.name) < order.index(convolutions[-1].name)]
        if before[1:] or any(
            order.index(x.name) > order.index(convolutions[0].name) for x in before
        ):
            raise CheckpointError(
                f"the linear layer {quote(before[-1].name)} comes before a convolution, which only "
                "the first layer of all may; if it does run last, list the order in layers"
            )
    head = [layer for layer in linears if not any(layer is each for each in before)]
    model = GCN(_config(before, convolutions, head, len(layer_norms), pyg))
    state: dict[str, Tensor] = {}
    for index, layer in enumerate(convolutions):
        own = {"weight": layer.weight.T, "bias": layer.bias}
        if model.config.self_weight:
            zeros = torch.zeros(len(layer.bias), layer.weight.shape[1])
            own["self_weight"] = (zeros if layer.self_weight is None else layer.self_weight).T
        if layer.attention is not None:
            own["source_attention"], own["target_attention"] = layer.attention
        if index < len(layer_norms):
            own["norm.weight"], own["norm.bias"] = layer_norms[index]
        state |= {f"layers.{index}.{name}": value for name, value in own.items()}
    names = ["leading"] * len(before) + [f"head.{index}" for index in range(len(head))]
    for name, layer in zip(names, before + head, strict=True):
        state |= {f"{name}.weight": layer.weight, f"{name}.bias": layer.bias}
    try:
        model.load_state_dict(state)
    except RuntimeError:
        raise CheckpointError(f"the biases and matrices in {file} do not fit each other") from None
    return GraphCheckpoint(model.eval(), _metadata(model.config, pyg))


def _read_safetensors(file: Path) -> dict[str, Tensor]:
    """Read the weights in the order of their names, with `conv2` before `conv10`."""
    try:
        saved = load_file(file)
    except SafetensorError as error:
        raise CheckpointError(f"cannot read the weights {file}: {first_line(error)}") from None
    names = sorted(saved, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), name))
    return {name: saved[name].float() for name in names}


def _read_state_dict(file: Path) -> dict[str, Tensor]:
    try:
        saved = torch.load(file, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise CheckpointError(
            f"{file} holds more than weights, and is not loaded; "
            "save it with torch.save(model.state_dict(), ...)"
        ) from None
    except (OSError, RuntimeError, EOFError, KeyError, IndexError) as error:
        raise CheckpointError(f"cannot read the weights {file}: {first_line(error)}") from None
    if isinstance(saved, dict):
        saved = next((saved[key] for key in WRAPPERS if isinstance(saved.get(key), dict)), saved)
    if not isinstance(saved, dict) or not all(
        isinstance(value, Tensor) for value in saved.values()
    ):
        raise CheckpointError(
            f"{file} is no state dict; save it with torch.save(model.state_dict(), ...)"
        )
    return {str(key): value.float() for key, value in saved.items()}


def _in_order(names: list[str], pyg: PygConfig) -> list[str]:
    return names if pyg.layers is None else [name for name in pyg.layers if name in names]


def _take_convolutions(weights: dict[str, Tensor], pyg: PygConfig) -> list[_Layer]:
    matrix = MATRIX[pyg.conv]
    names = [
        key.removesuffix(matrix)
        for key, value in weights.items()
        if key.endswith(matrix) and value.ndim == 2
    ]
    if absent := [
        name for name in pyg.layers or () if name not in names and f"{name}.weight" not in weights
    ]:
        raise CheckpointError(
            f"layers names {quote_all(absent)}; the weights have {quote_all(names)}"
        )
    if not (names := _in_order(names, pyg)):
        raise CheckpointError(
            f"the weights hold no {pyg.conv}; their keys are {quote_all(list(weights))}"
        )
    layers = []
    for name in names:
        weight = weights.pop(name + matrix)
        bias = weights.pop(name + BIAS[pyg.conv], torch.zeros(len(weight))).flatten()
        own = weights.pop(f"{name}.{'res' if pyg.conv == 'GATConv' else 'lin_r'}.weight", None)
        layers.append(layer := _Layer(name, weight, bias, own))
        if pyg.conv == "GATConv":
            vectors = [weights.pop(f"{name}.att_{end}", torch.zeros(())) for end in ("src", "dst")]
            if any(each.ndim != 3 or each.numel() != len(weight) for each in vectors):
                raise CheckpointError(f"{quote(name)} lacks the att_src and att_dst of a GATConv")
            layer.attention = vectors[0][0], vectors[1][0]
    return layers


def _take_norms(
    weights: dict[str, Tensor], convolutions: list[_Layer], pyg: PygConfig
) -> list[tuple[Tensor, Tensor]]:
    """Fold batch norms into the convolutions, and return the scale and shift of each layer norm."""
    batch = [key.removesuffix(".running_var") for key in weights if key.endswith(".running_var")]
    layer = [
        name
        for key, value in weights.items()
        if (name := key.removesuffix(".weight")) != key and value.ndim == 1 and name not in batch
    ]
    is_normalized = pyg.conv == "SAGEConv" and pyg.normalize
    if len(batch + layer) > len(convolutions) or (batch and (layer or is_normalized)):
        raise CheckpointError(
            f"a {'batch' if batch else 'layer'} norm can be taken over only where it directly "
            "follows a convolution"
        )
    for convolution, name in zip(convolutions, batch, strict=False):
        _fold_batch_norm(convolution, weights, name, pyg.batch_norm_eps)
    scales = {name: weights.pop(f"{name}.weight") for name in layer}
    return [(s, weights.pop(f"{name}.bias", torch.zeros_like(s))) for name, s in scales.items()]


def _take_linears(weights: dict[str, Tensor], pyg: PygConfig) -> list[_Layer]:
    names = [
        key.removesuffix(".weight")
        for key, value in weights.items()
        if key.endswith(".weight") and value.ndim == 2
    ]
    layers = []
    for name in _in_order([name for name in names if not name.endswith((".lin_l", ".lin"))], pyg):
        weight = weights.pop(f"{name}.weight")
        layers.append(_Layer(name, weight, weights.pop(f"{name}.bias", torch.zeros(len(weight)))))
    return layers


def _fold_batch_norm(layer: _Layer, weights: dict[str, Tensor], name: str, epsilon: float) -> None:
    weights.pop(f"{name}.num_batches_tracked", None)
    variance = weights.pop(f"{name}.running_var")
    if variance.shape != layer.bias.shape or len(layer.weight) != len(layer.bias):
        raise CheckpointError(
            f"the batch norm {quote(name)} does not fit the output of {quote(layer.name)}"
        )
    scale = weights.pop(f"{name}.weight", 1.0) / (variance + epsilon).sqrt()
    layer.bias = (layer.bias - weights.pop(f"{name}.running_mean", 0.0)) * scale + weights.pop(
        f"{name}.bias", 0.0
    )
    layer.weight = layer.weight * scale[:, None]
    if layer.attention is not None:  # The scores have to stay as they were.
        source, target = (each / scale.view_as(each) for each in layer.attention)
        layer.attention = source, target
    if layer.self_weight is not None:
        layer.self_weight = layer.self_weight * scale[:, None]


def _config(
    before: list[_Layer], convolutions: list[_Layer], head: list[_Layer], norms: int, pyg: PygConfig
) -> GcnConfig:
    layers = before + convolutions + head
    for earlier, later in pairwise(layers):
        if len(earlier.bias) != later.weight.shape[1]:
            raise CheckpointError(
                f"{quote(earlier.name)} gives {len(earlier.bias)} values and {quote(later.name)} "
                f"takes {later.weight.shape[1]}; list a plain stack in layers, in its order"
            )
    sage = pyg.conv == "SAGEConv"
    if pyg.add_self_loops is not None if sage else pyg.aggr not in (None, "add", "sum"):
        raise CheckpointError(f"{'add_self_loops' if sage else 'aggr'} is not taken for {pyg.conv}")
    aggregation: Aggregation = "sum" if pyg.aggr == "add" else pyg.aggr or "mean"
    if pyg.conv == "GCNConv":
        aggregation = "sum" if pyg.normalize is False else "symmetric"
    elif pyg.conv == "GATConv":
        aggregation = "attention"
    return GcnConfig(
        widths=(layers[0].weight.shape[1], *(len(layer.bias) for layer in convolutions)),
        head_widths=tuple(len(layer.weight) for layer in head),
        leading_width=len(before[0].weight) if before else None,
        leading_activation=pyg.leading_activation,
        aggregation=aggregation,
        attention=tuple(
            AttentionHeads(
                count=len(layer.attention[0]), concat=len(layer.bias) == len(layer.weight)
            )
            for layer in convolutions
            if layer.attention is not None
        ),
        negative_slope=pyg.negative_slope,
        layer_norms=norms,
        layer_norm_eps=pyg.layer_norm_eps,
        self_loops=aggregation in ("symmetric", "attention") and pyg.add_self_loops is not False,
        self_weight=any(layer.self_weight is not None for layer in convolutions),
        edge_weights=not sage,
        unit_length=sage and bool(pyg.normalize),
        activation=pyg.activation,
        directed=bool(pyg.directed),
    )


def _metadata(config: GcnConfig, pyg: PygConfig) -> Card:
    count, inputs = max(config.outputs, 2), config.widths[0]
    classes = pyg.classes or [str(number) for number in range(count)]
    if len(set(classes)) != count or len(classes) != count:
        raise CheckpointError(
            f"the model has {count} classes, so classes should list {count} different names"
        )
    if len(set(pyg.features)) != len(pyg.features) or len(pyg.features) not in (1, inputs):
        raise CheckpointError(
            f"the model takes {inputs} inputs, so features should list {inputs} different "
            "columns, or one column of vectors"
        )
    vector = len(pyg.features) != inputs or "features" not in pyg.model_fields_set
    numbers = NumericFeature(
        columns=tuple(pyg.features), vector_width=inputs if vector else None, treatment="raw"
    )
    return Card(config=config, recipe=FeatureSchema(parts=(numbers,)), classes=tuple(classes))
