"""The YAML file that describes a model trained in PyTorch Geometric."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from attendant.core.errors import CheckpointError
from attendant.core.validation import explain, first_fault, read_yaml
from attendant.runtime.gcn.config import Activation


class PygConfig(BaseModel):
    """What the weights do not tell. The layers' arguments have PyTorch Geometric's names."""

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
    """The sample tells. If this is given, the two have to agree."""
    classes: Annotated[list[str], Field(min_length=2)] | None = None
    features: Annotated[list[str], Field(min_length=1)] = ["x"]
    """One column of vectors, or a column of numbers for each input."""


def read_pyg_config(file: Path) -> PygConfig:
    try:
        return PygConfig.model_validate(read_yaml(file, CheckpointError))
    except ValidationError as error:
        fault = explain(first_fault(error.errors()), PygConfig.model_fields)
        raise CheckpointError(f"{file}: {fault}") from None
