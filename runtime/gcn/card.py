"""A GCN's metadata: everything but its weights. Checkpoints and bundles both store it."""

from typing import Final, Literal

from pydantic import Field

from attendant.core.validation import Frozen
from attendant.graphs.columns import ColumnType
from attendant.graphs.features.schema import FeatureSchema
from attendant.graphs.options import EdgeReading
from attendant.graphs.temporal import TimeOrder
from attendant.runtime.gcn.config import GcnConfig

CHECKPOINT_TYPE: Final = "attendant-gcn"
PLACEMENT = "placement.npy"
"""The file of a model's `PositionalEncoding`, if it has one."""
TEXT_MODEL = "text_model.tar"
"""The file of the embedding model, if the feature schema has `embedded` columns."""


class ClassScores(Frozen):
    precision: float | None = Field(description="Null if the class was never predicted.")
    recall: float | None = Field(description="Null if none of the class was held out.")
    average_precision: float | None
    count: int = Field(description="How many of the class were held out.")


class Scores(Frozen):
    """Scores on labels or edges that neither trained the scored model nor chose its settings."""

    count: int = Field(description="How many nodes, graphs or edges were held out.")
    accuracy: float | None = Field(
        None, description="For several labels, the share with exactly the right ones."
    )
    macro_f1: float | None = None
    classes: dict[str, ClassScores] = Field(default_factory=dict)
    auc: float | None = Field(None, description="The area under the ROC curve, for two classes.")
    micro_f1: float | None = Field(None, description="For several labels.")
    mae: float | None = Field(None, description="For a number: the mean absolute error.")
    rmse: float | None = Field(None, description="The root of the mean squared error.")
    r2: float | None = Field(None, description="The share of the variance that is explained.")
    k: int | None = Field(None, description="For links: how many were ranked for each node.")
    precision_at_k: float | None = None
    recall_at_k: float | None = None
    ndcg_at_k: float | None = None


class Baselines(Frozen):
    """What simpler models score on the same held-out cases."""

    majority: Scores | None = Field(None, description="Always the commonest class, or the mean.")
    no_graph: Scores | None = Field(None, description="The best model of the columns alone.")
    popularity: Scores | None = Field(None, description="For links: the product of the degrees.")


class Validation(Scores):
    baselines: Baselines | None = None


LabelType = Literal["class", "number", "list"]
Use = Literal["feature", "label", "split", "graph", "unused"]


class ColumnUse(Frozen):
    """What a fit did with one column, and why."""

    name: str
    type: ColumnType
    use: Use
    reason: str = Field(description="How a feature was read, or why the column is none.")


class Card(Frozen):
    """A GCN's architecture, feature schema (`recipe`), class names and validation scores."""

    config: GcnConfig
    recipe: FeatureSchema
    classes: tuple[str, ...]
    """A model with one logit has two classes, and the logit is the second one's."""
    validation: Validation | None = None
    edge_reading: EdgeReading | None = None
    """How edges were read in training, or in the sample that an imported model came with."""
    label_type: LabelType = "class"
    value_center: float = 0
    value_scale: float = 1
    """A number is predicted as `value_center + value_scale * output`."""
    node_type: str | None = None
    """The type of the nodes that a node model predicts, in a typed graph."""
    time_order: TimeOrder | None = None
    """Set if the model was fitted on a `causal_graph`, and so has to be run on one."""

    @property
    def reading(self) -> EdgeReading:
        """How to read a graph for this model. Without an `edge_reading`, it knows no types."""
        return self.edge_reading or EdgeReading(directed=False, weighted=True, single_loops=False)
