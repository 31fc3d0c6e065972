"""The bodies of the graph routes. Those of inference requests are in `tasks/graphs/requests.py`."""

import time

from pydantic import BaseModel, Field

from attendant.core.warnings import ResultWarning
from attendant.graphs.columns import Column
from attendant.graphs.schema import EdgeType, NodeType
from attendant.models.training.gcn.options import FitOptions
from attendant.runtime.gcn.card import ColumnUse, Validation
from attendant.runtime.gcn.config import GraphTask
from attendant.service.config.schema import ModelName
from attendant.service.tasks.graphs.explain import NodeExplanation
from attendant.service.tasks.graphs.links import ScoredLink
from attendant.service.tasks.graphs.requests import GivenGraph, InlineGraph, OutputFormat

Label = str | float | list[str]


class LabelRequest(FitOptions):
    graph: GivenGraph = None
    output: OutputFormat = "json"
    in_background: bool = Field(False, alias="async", description="Answer at once, with a job.")


class _Expiring(BaseModel):
    expires_in: int | None = Field(
        None,
        ge=1,
        le=10**9,
        description="Seconds after which the server deletes it. By default never.",
    )

    def expires(self) -> int | None:
        return self.expires_in and int(time.time()) + self.expires_in


class StoreRequest(_Expiring, InlineGraph):
    pass


class FitRequest(_Expiring, FitOptions):
    name: ModelName = Field(description="The name to serve the model under.", examples=["topics"])
    task: GraphTask | None = Field(
        None,
        description="Predict nodes' labels, links or whole graphs' labels, or embed nodes without "
        "labels. By default `node`, or for molecules `graph`.",
    )
    replace: bool = Field(False, description="Take the place of a fitted model of that name.")


class GraphInfo(BaseModel):
    id: str
    created: int = Field(description="In seconds since 1970.")
    expires: int | None = Field(description="When it may be deleted, if ever.")
    node_count: int
    edge_count: int = Field(description="With repeats merged. An undirected edge counts once.")
    directed: bool
    graph_column: str | None
    columns: list[Column] = Field(
        description="The nodes' columns, what each holds, and its empty cells when it was stored."
    )
    edge_columns: list[Column] = Field(description="Each is named `TYPE.COLUMN`.")
    node_types: list[NodeType] = Field(description="Empty if all nodes are of one type.")
    edge_types: list[EdgeType]
    warnings: list[ResultWarning]


class GraphList(BaseModel):
    data: list[GraphInfo]
    has_more: bool = Field(description="If so, ask again with the last id as `after`.")
    damaged: list[str] = Field(description="Ids whose records cannot be read. They can be deleted.")


class Neighborhood(BaseModel):
    nodes: list[str] = Field(description="Nearest first. In a typed graph each is `TYPE:ID`.")
    names: list[str | None] = Field(description="Of each node, from a column such as `name`.")
    edges: list[tuple[str, str]] = Field(description="Between those. An undirected one comes once.")
    warnings: list[ResultWarning]


class FoundNode(BaseModel):
    id: str = Field(description="In a typed graph, `TYPE:ID`.")
    name: str | None


class FoundNodes(BaseModel):
    data: list[FoundNode] = Field(description="Exact matches first, then the shortest.")
    count: int = Field(description="How many nodes match in all.")


class _Prediction(BaseModel):
    """It has `label` and `score` for a class, `value` for a number, or `labels` for several."""

    label: str | None = None
    score: float | None = Field(None, description="The probability of the predicted class.")
    value: float | None = None
    labels: list[str] | None = Field(None, description="The classes that are likelier than not.")
    probabilities: dict[str, float] | None = None


class _NodePrediction(_Prediction):
    node: str
    type: str | None = Field(None, description="In a typed graph.")


class _Known(BaseModel):
    known: bool = Field(description="Whether the label was given rather than predicted.")
    predicted: Label = Field(description="The model's own, also where the label is known.")


class LabelledNode(_Known, _NodePrediction):
    pass


class LabelledMolecule(_Known, _Prediction):
    graph: str


class LabelResponse(BaseModel):
    validation: Validation | None = Field(description="Null if there were too few labels.")
    features: list[str] = Field(description="The columns that the model learnt from.")
    columns: list[ColumnUse] = Field(description="The type and the use of each column.")
    warnings: list[ResultWarning]
    predictions: list[LabelledNode] | list[LabelledMolecule]


class ClassifiedNode(_NodePrediction):
    known: bool | None = Field(None, description="With `label`: whether it was given.")
    predicted: Label | None = Field(None, description="With `label`: the model's own.")
    logits: list[float] | None = None
    embedding: list[float] | None = None
    explanation: NodeExplanation | None = None


class ClassifiedGraph(_Prediction):
    graph: str = Field(description="Its value in the graph column, or else its position.")


class EmbeddedNode(BaseModel):
    node: str
    type: str | None = Field(None, description="In a typed graph.")
    embedding: list[float]


class InferenceResponse(BaseModel):
    model: str
    model_version: str
    warnings: list[ResultWarning]


class ClassifyNodesResponse(InferenceResponse):
    predictions: list[ClassifiedNode]


class ClassifyGraphsResponse(InferenceResponse):
    predictions: list[ClassifiedGraph]


class EmbedNodesResponse(InferenceResponse):
    embeddings: list[EmbeddedNode]


class PredictLinksResponse(InferenceResponse):
    links: list[ScoredLink]
