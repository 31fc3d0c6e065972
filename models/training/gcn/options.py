"""The user's options for a fit. This imports no torch."""

from typing import Annotated, Literal

from pydantic import Field

from attendant.graphs.options import ColumnTypes, StrictOptions
from attendant.runtime.gcn.card import LabelType

Weight = Annotated[float, Field(gt=0, le=1e6)]


class FitOptions(StrictOptions):
    label: str | None = Field(
        None,
        description="The column of the known labels. An empty cell has none.",
        examples=["field"],
    )
    label_type: LabelType | None = Field(
        None,
        description="Whether a label is a `class`, a `number`, or a `list` of classes such as "
        "`a|b`. By default what the column evidently holds.",
    )
    features: list[str] | None = Field(
        None, description="The columns to learn from. By default all that do more than name a node."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="The same seed gives the same model.")
    column_types: ColumnTypes = None
    unlabeled_values: list[str] | None = Field(
        None,
        description="Labels that stand for none. By default such words as `NA`, `null` and "
        "`unknown`; with `[]`, each of them is a class.",
        examples=[["unknown", "?"]],
    )
    class_weight: Literal["balanced"] | dict[str, Weight] | None = Field(
        None, description="`balanced`, or a weight for each class, to favour rare classes."
    )
    split_column: str | None = Field(
        None,
        description="A column of `train`, `val` and `test`. Labels in `val` only choose the "
        "settings and stop the training; those in `test` only give the scores.",
    )
    split_time: str | None = Field(
        None,
        description="A column of times, of the nodes or the edges. The scores are those of what "
        "comes last, and nothing later than a node informs its prediction.",
    )
    text_model: str | None = Field(
        None,
        description="An embedding model, whose vectors stand for the text columns in place of "
        "their words. The fitted model keeps a copy of it.",
    )
    structure: bool | None = Field(
        None,
        description="Whether a node's place in the graph and the labels around it may be features. "
        "Such a model fits only this graph. By default they are where no column is usable.",
    )
