"""All that describes a graph model but its weights. Checkpoints and bundles both hold one."""

from typing import Final, Literal

from pydantic import Field

from attendant.core.validation import Frozen
from attendant.graphs.columns import ColumnType
from attendant.graphs.features.recipe import Recipe
from attendant.graphs.options import EdgeReading
from attendant.runtime.gcn.config import GcnConfig

CHECKPOINT_TYPE: Final = "attendant-gcn"
PLACEMENT = "placement.npy"
"""Beside a model whose recipe has a `Placement`."""
TEXT_MODEL = "text_model.tar"
"""Beside a model whose recipe has `embedded` columns: the bundle that embeds them."""


class ClassScores(Frozen):
    precision: float | None = Field(description="Null if the class was never predicted.")
    recall: float | None = Field(description="Null if none of the class was held out.")
    average_precision: float | None
    count: int = Field(description="How many of the class were held out.")


class Scores(Frozen):
    """Scores on labels or edges that neither trained the scored model nor chose its settings."""

    count: int = Field(description="How many nodes, graphs or edges were held out.")
    accuracy: float
    macro_f1: float
    classes: dict[str, ClassScores]
    auc: float | None = Field(None, description="The area under the ROC curve, for two classes.")


class Baselines(Frozen):
    """What simpler models score on the same held-out cases."""

    majority: Scores | None = Field(None, description="Always the commonest class.")
    no_graph: Scores | None = Field(None, description="The best model of the columns alone.")
    popularity: Scores | None = Field(None, description="For links: the product of the degrees.")


class Validation(Scores):
    baselines: Baselines | None = None


Use = Literal["feature", "label", "split", "graph", "unused"]


class ColumnUse(Frozen):
    name: str
    type: ColumnType
    use: Use
    reason: str = Field(description="How a feature was read, or why the column is none.")


class Card(Frozen):
    config: GcnConfig
    recipe: Recipe
    classes: tuple[str, ...]
    """A model with one logit has two classes, and the logit is the second one's."""
    validation: Validation | None = None
    edge_reading: EdgeReading | None = None
    """From the graph of its fit, or from the sample of its import."""
