"""Import the weights of a stack of PyTorch Geometric's `GCNConv` or `SAGEConv` layers."""

import pickle
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError
from torch import Tensor

from attendant.core.errors import CheckpointError, first_line, quote, quote_all
from attendant.core.validation import explain, first_fault, read_yaml
from attendant.graphs.features.schema import FeatureSchema, NumericFeature
from attendant.models.gcn.checkpoint import GraphCheckpoint
from attendant.models.gcn.model import GCN
from attendant.runtime.gcn.card import Card
from attendant.runtime.gcn.config import Activation, Aggregation, GcnConfig

WRAPPERS = ("state_dict", "model_state_dict", "model")
MATRIX = {"GCNConv": ".lin.weight", "SAGEConv": ".lin_l.weight"}
BIAS = {"GCNConv": ".bias", "SAGEConv": ".lin_l.bias"}


class PygConfig(BaseModel):
    """The user's YAML file: what the weights do not show, by PyTorch Geometric's argument names."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    conv: Literal["GCNConv", "SAGEConv"]
    layers: list[str] | None = None
    """The modules in the order in which they run, if that is not the order of their weights."""
    activation: Activation = "relu"
    aggr: Literal["mean", "sum", "add", "max"] | None = None
    normalize: bool | None = None
    add_self_loops: bool | None = None
    batch_norm_eps: PositiveFloat = 1e-5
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


def import_pyg(file: Path, pyg: PygConfig) -> GraphCheckpoint:
    weights = _read_weights(file)
    norms = [key.removesuffix(".running_var") for key in weights if key.endswith(".running_var")]
    keys = list(weights)
    convolutions = _take_convolutions(weights, pyg)
    linears = _take_linears(weights, pyg)
    if len(norms) > len(convolutions) or (norms and pyg.conv == "SAGEConv" and pyg.normalize):
        raise CheckpointError(
            "a batch norm can be taken over only where it directly follows a convolution"
        )
    for layer, norm in zip(convolutions, norms, strict=False):
        _fold_batch_norm(layer, weights, norm, pyg.batch_norm_eps)
    if weights:
        raise CheckpointError(
            f"{file} has weights that are no part of a {pyg.conv} stack with batch norms and "
            f"final linear layers: {quote_all(list(weights))}"
        )
    order = pyg.layers or [
        key.removesuffix(MATRIX[pyg.conv]).removesuffix(".weight") for key in keys
    ]
    if linears and order.index(linears[0].name) < order.index(convolutions[-1].name):
        raise CheckpointError(
            f"the linear layer {quote(linears[0].name)} comes before a convolution, and is taken "
            "over only after all; if it does run last, list the order in layers"
        )
    model = GCN(_config(convolutions, linears, pyg))
    state: dict[str, Tensor] = {}
    for index, layer in enumerate(convolutions):
        state |= {f"layers.{index}.weight": layer.weight.T, f"layers.{index}.bias": layer.bias}
        if model.config.self_weight:
            own = torch.zeros_like(layer.weight) if layer.self_weight is None else layer.self_weight
            state[f"layers.{index}.self_weight"] = own.T
    for index, layer in enumerate(linears):
        state |= {f"head.{index}.weight": layer.weight, f"head.{index}.bias": layer.bias}
    try:
        model.load_state_dict(state)
    except RuntimeError:
        raise CheckpointError(f"the biases and matrices in {file} do not fit each other") from None
    return GraphCheckpoint(model.eval(), _metadata(model.config, pyg))


def _read_weights(file: Path) -> dict[str, Tensor]:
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
        bias = weights.pop(name + BIAS[pyg.conv], torch.zeros(len(weight)))
        layers.append(_Layer(name, weight, bias, weights.pop(f"{name}.lin_r.weight", None)))
    return layers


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
    if variance.shape != layer.bias.shape:
        raise CheckpointError(
            f"the batch norm {quote(name)} does not fit the output of {quote(layer.name)}"
        )
    scale = weights.pop(f"{name}.weight", 1.0) / (variance + epsilon).sqrt()
    layer.bias = (layer.bias - weights.pop(f"{name}.running_mean", 0.0)) * scale + weights.pop(
        f"{name}.bias", 0.0
    )
    layer.weight = layer.weight * scale[:, None]
    if layer.self_weight is not None:
        layer.self_weight = layer.self_weight * scale[:, None]


def _config(convolutions: list[_Layer], linears: list[_Layer], pyg: PygConfig) -> GcnConfig:
    layers = convolutions + linears
    for earlier, later in pairwise(layers):
        if len(earlier.weight) != later.weight.shape[1]:
            raise CheckpointError(
                f"{quote(earlier.name)} gives {len(earlier.weight)} values and {quote(later.name)} "
                f"takes {later.weight.shape[1]}; list a plain stack in layers, in its order"
            )
    sage = pyg.conv == "SAGEConv"
    if pyg.add_self_loops is not None if sage else pyg.aggr not in (None, "add", "sum"):
        raise CheckpointError(f"{'add_self_loops' if sage else 'aggr'} is not taken for {pyg.conv}")
    aggregation: Aggregation = "sum" if pyg.aggr == "add" else pyg.aggr or "mean"
    if not sage:
        aggregation = "sum" if pyg.normalize is False else "symmetric"
    return GcnConfig(
        widths=(layers[0].weight.shape[1], *(len(layer.weight) for layer in convolutions)),
        head_widths=tuple(len(layer.weight) for layer in linears),
        aggregation=aggregation,
        self_loops=aggregation == "symmetric" and pyg.add_self_loops is not False,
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
