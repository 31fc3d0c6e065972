"""The bodies of the graph routes. Those of inference requests are in `tasks/graphs/requests.py`."""

from typing import Literal

from pydantic import BaseModel, Field

from attendant.core.warnings import ResultWarning
from attendant.graphs.columns import Column
from attendant.models.training.gcn.options import FitOptions
from attendant.runtime.gcn.card import ColumnUse, Validation
from attendant.runtime.gcn.config import GraphTask
from attendant.service.config.schema import ModelName
from attendant.service.store.records import JobFault, JobResult
from attendant.service.tasks.graphs.requests import GivenGraph, OutputFormat


class LabelRequest(FitOptions):
    graph: GivenGraph = None
    output: OutputFormat = "json"
    in_background: bool = Field(False, alias="async", description="Answer at once, with a job.")


class FitRequest(FitOptions):
    name: ModelName = Field(description="The name to serve the model under.", examples=["topics"])
    task: GraphTask = Field(
        "node", description="Classify nodes, predict links, or classify graphs."
    )
    replace: bool = Field(False, description="Take the place of a fitted model of that name.")


class GraphInfo(BaseModel):
    id: str
    created: int = Field(description="In seconds since 1970.")
    node_count: int
    edge_count: int = Field(description="With repeats merged. An undirected edge counts once.")
    directed: bool
    graph_column: str | None
    columns: list[Column] = Field(
        description="The nodes' columns, what each holds, and its empty cells."
    )
    warnings: list[ResultWarning]


class GraphList(BaseModel):
    data: list[GraphInfo]
    has_more: bool = Field(description="If so, ask again with the last id as `after`.")
    damaged: list[str] = Field(description="Ids whose records cannot be read. They can be deleted.")


class Neighborhood(BaseModel):
    nodes: list[str] = Field(description="Nearest first.")
    edges: list[tuple[str, str]] = Field(description="Between those. An undirected one comes once.")
    warnings: list[ResultWarning]


class _Prediction(BaseModel):
    label: str
    score: float = Field(description="The probability of the predicted class.")
    probabilities: dict[str, float]


class LabelledNode(_Prediction):
    node: str
    known: bool = Field(description="Whether `label` was given rather than predicted.")
    predicted: str = Field(description="The model's class, also where the label is known.")


class LabelResponse(BaseModel):
    validation: Validation | None = Field(description="Null if there were too few labels.")
    features: list[str] = Field(description="The columns that the model learnt from.")
    columns: list[ColumnUse] = Field(description="The type and the use of each column.")
    warnings: list[ResultWarning]
    predictions: list[LabelledNode]


class NeighborEffect(BaseModel):
    node: str
    effect: float = Field(
        description="The probability that the class would lose without this edge."
    )


class FeatureEffect(BaseModel):
    name: str
    effect: float = Field(
        description="The probability that the class would lose without this feature."
    )


class NodeExplanation(BaseModel):
    neighbors: list[NeighborEffect]
    features: list[FeatureEffect]


class ClassifiedNode(_Prediction):
    node: str
    known: bool | None = Field(None, description="With `label`: whether it was given.")
    predicted: str | None = Field(None, description="With `label`: the model's own class.")
    logits: list[float] | None = None
    embedding: list[float] | None = None
    explanation: NodeExplanation | None = None


class ClassifiedGraph(_Prediction):
    graph: str = Field(description="Its value in the graph column, or else its position.")


class ScoredLink(BaseModel):
    source: str
    target: str
    score: float = Field(
        description="From 0 to 1. It ranks pairs, and is no calibrated probability."
    )


class InferenceResponse(BaseModel):
    model: str
    model_version: str
    warnings: list[ResultWarning]


class ClassifyNodesResponse(InferenceResponse):
    predictions: list[ClassifiedNode]


class ClassifyGraphsResponse(InferenceResponse):
    predictions: list[ClassifiedGraph]


class PredictLinksResponse(InferenceResponse):
    links: list[ScoredLink]


class JobInfo(BaseModel):
    id: str
    created: int = Field(description="In seconds since 1970.")
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float = Field(description="From 0 to 1.")
    error: JobFault | None
    result: JobResult | LabelResponse | None = Field(
        description="Predictions in CSV are not here, but at `/v1/jobs/{id}/output`."
    )
