"""Take over the weights of a stack of PyTorch Geometric's `GCNConv` or `SAGEConv` layers."""

import pickle
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor

from attendant.core.errors import CheckpointError, first_line, quote, quote_all
from attendant.graphs.features.recipe import Numbers, Recipe
from attendant.models.gcn.checkpoint import GraphCheckpoint
from attendant.models.gcn.model import GCN
from attendant.models.gcn.pyg_config import PygConfig
from attendant.runtime.gcn.card import Card
from attendant.runtime.gcn.config import Aggregation, GcnConfig

WRAPPERS = ("state_dict", "model_state_dict", "model")
MATRIX = {"GCNConv": ".lin.weight", "SAGEConv": ".lin_l.weight"}
BIAS = {"GCNConv": ".bias", "SAGEConv": ".lin_l.bias"}


@dataclass
class _Layer:
    """Matrices are [outputs, inputs]."""

    name: str
    weight: Tensor
    bias: Tensor
    self_weight: Tensor | None = None


def import_pyg(file: Path, described: PygConfig) -> GraphCheckpoint:
    weights = _read_weights(file)
    norms = [key.removesuffix(".running_var") for key in weights if key.endswith(".running_var")]
    keys = list(weights)
    convolutions = _take_convolutions(weights, described)
    linears = _take_linears(weights, described)
    if len(norms) > len(convolutions) or (
        norms and described.conv == "SAGEConv" and described.normalize
    ):
        raise CheckpointError(
            "a batch norm can be taken over only where it directly follows a convolution"
        )
    for layer, norm in zip(convolutions, norms, strict=False):
        _fold_batch_norm(layer, weights, norm, described.batch_norm_eps)
    if weights:
        raise CheckpointError(
            f"{file} has weights that are no part of a {described.conv} stack with batch norms and "
            f"final linear layers: {quote_all(list(weights))}"
        )
    order = described.layers or [
        key.removesuffix(MATRIX[described.conv]).removesuffix(".weight") for key in keys
    ]
    if linears and order.index(linears[0].name) < order.index(convolutions[-1].name):
        raise CheckpointError(
            f"the linear layer {quote(linears[0].name)} comes before a convolution, and is taken "
            "over only after all; if it does run last, list the order in layers"
        )
    model = GCN(_config(convolutions, linears, described))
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
    return GraphCheckpoint(model.eval(), _card(model.config, described))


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


def _in_order(names: list[str], described: PygConfig) -> list[str]:
    return (
        names if described.layers is None else [name for name in described.layers if name in names]
    )


def _take_convolutions(weights: dict[str, Tensor], described: PygConfig) -> list[_Layer]:
    matrix = MATRIX[described.conv]
    names = [
        key.removesuffix(matrix)
        for key, value in weights.items()
        if key.endswith(matrix) and value.ndim == 2
    ]
    if absent := [
        name
        for name in described.layers or ()
        if name not in names and f"{name}.weight" not in weights
    ]:
        raise CheckpointError(
            f"layers names {quote_all(absent)}; the weights have {quote_all(names)}"
        )
    if not (names := _in_order(names, described)):
        raise CheckpointError(
            f"the weights hold no {described.conv}; their keys are {quote_all(list(weights))}"
        )
    layers = []
    for name in names:
        weight = weights.pop(name + matrix)
        bias = weights.pop(name + BIAS[described.conv], torch.zeros(len(weight)))
        layers.append(_Layer(name, weight, bias, weights.pop(f"{name}.lin_r.weight", None)))
    return layers


def _take_linears(weights: dict[str, Tensor], described: PygConfig) -> list[_Layer]:
    names = [
        key.removesuffix(".weight")
        for key, value in weights.items()
        if key.endswith(".weight") and value.ndim == 2
    ]
    layers = []
    for name in _in_order(
        [name for name in names if not name.endswith((".lin_l", ".lin"))], described
    ):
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


def _config(convolutions: list[_Layer], linears: list[_Layer], described: PygConfig) -> GcnConfig:
    layers = convolutions + linears
    for earlier, later in pairwise(layers):
        if len(earlier.weight) != later.weight.shape[1]:
            raise CheckpointError(
                f"{quote(earlier.name)} gives {len(earlier.weight)} values and {quote(later.name)} "
                f"takes {later.weight.shape[1]}; list a plain stack in layers, in its order"
            )
    sage = described.conv == "SAGEConv"
    if described.add_self_loops is not None if sage else described.aggr not in (None, "add", "sum"):
        raise CheckpointError(
            f"{'add_self_loops' if sage else 'aggr'} is not taken for {described.conv}"
        )
    aggregation: Aggregation = "sum" if described.aggr == "add" else described.aggr or "mean"
    if not sage:
        aggregation = "sum" if described.normalize is False else "symmetric"
    return GcnConfig(
        widths=(layers[0].weight.shape[1], *(len(layer.weight) for layer in convolutions)),
        head_widths=tuple(len(layer.weight) for layer in linears),
        aggregation=aggregation,
        self_loops=aggregation == "symmetric" and described.add_self_loops is not False,
        self_weight=any(layer.self_weight is not None for layer in convolutions),
        edge_weights=not sage,
        unit_length=sage and bool(described.normalize),
        activation=described.activation,
        directed=bool(described.directed),
    )


def _card(config: GcnConfig, described: PygConfig) -> Card:
    count, inputs = max(config.outputs, 2), config.widths[0]
    classes = described.classes or [str(number) for number in range(count)]
    if len(set(classes)) != count or len(classes) != count:
        raise CheckpointError(
            f"the model has {count} classes, so classes should list {count} different names"
        )
    if len(set(described.features)) != len(described.features) or len(described.features) not in (
        1,
        inputs,
    ):
        raise CheckpointError(
            f"the model takes {inputs} inputs, so features should list {inputs} different "
            "columns, or one column of vectors"
        )
    vector = len(described.features) != inputs or "features" not in described.model_fields_set
    numbers = Numbers(
        columns=tuple(described.features), vector_width=inputs if vector else None, treatment="raw"
    )
    return Card(config=config, recipe=Recipe(parts=(numbers,)), classes=tuple(classes))
