"""The requests and answers of the graph routes."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    Discriminator,
    Field,
    SkipValidation,
    Tag,
    model_validator,
)

from attendant.core.warnings import ResultWarning
from attendant.graphs.columns import Column
from attendant.graphs.options import GraphOptions, StrictOptions
from attendant.models.training.gcn.options import FitOptions
from attendant.runtime.gcn.card import ColumnUse, Validation
from attendant.runtime.gcn.config import Task
from attendant.service.config.schema import ModelName
from attendant.service.store.records import JobFault, JobResult

MOST_NAMED = 100_000

Output = Annotated[Literal["json", "csv"], Field(description="The form of the answer.")]
NodeList = Annotated[
    SkipValidation[list[dict[str, Any]] | None],
    Field(
        description="Each has an `id`, and any other columns.",
        examples=[
            [
                {"id": "a", "title": "Robust decoding for machine translation"},
                {"id": "b", "title": "Noisy labels"},
            ]
        ],
    ),
]
EdgeList = Annotated[
    SkipValidation[list[dict[str, Any] | list[Any]] | None],
    Field(
        validation_alias=AliasChoices("edges", "links"),
        description='Each is `{"source", "target", "weight"}` or `["a", "b"]`.',
        examples=[[["a", "b"]]],
    ),
]


class InlineGraph(GraphOptions):
    """A graph in JSON. NetworkX's `node_link_data` can be sent as it is."""

    nodes: NodeList = None
    edges: EdgeList = None
    multigraph: bool | None = Field(
        None, description="NetworkX writes it. Repeated edges are merged either way."
    )
    graph: SkipValidation[dict[str, Any] | None] = Field(
        None, description="NetworkX writes it. Not used."
    )


GraphOrId = Annotated[
    Annotated[str, Tag("<id>")] | Annotated[InlineGraph, Tag("<graph>")],
    Discriminator(lambda value: "<id>" if isinstance(value, str) else "<graph>"),
]
GivenGraph = Annotated[
    GraphOrId | None, Field(description="A stored graph's id, or a graph. Not with an upload.")
]
NodeIds = Annotated[list[str], Field(min_length=1, max_length=MOST_NAMED, fail_fast=True)]


class Addition(StrictOptions):
    nodes: NodeList = None
    edges: EdgeList = None


class LabelRequest(FitOptions):
    graph: GivenGraph = None
    output: Output = "json"
    in_background: bool = Field(False, alias="async", description="Answer at once, with a job.")


class FitRequest(FitOptions):
    name: ModelName = Field(description="The name to serve the model under.", examples=["topics"])
    task: Task = Field("node", description="Classify nodes, predict links, or classify graphs.")
    replace: bool = Field(False, description="Take the place of a fitted model of that name.")


class _Inference(StrictOptions):
    model: str = Field(description="A graph model's name.", examples=["citations"])
    graph: GivenGraph = None


class ClassifyNodesRequest(_Inference):
    node_ids: NodeIds | None = Field(None, description="Only these nodes. By default all.")
    add: Addition | None = Field(
        None, description="Nodes and edges to lay over the graph for this request."
    )
    label: str | None = Field(
        None, description="A column of known labels, which are then kept, as in labelling."
    )
    explain: bool = Field(False, description="Say which neighbours and features mattered most.")
    embeddings: bool = Field(False, description="Give each node's last hidden state.")
    logits: bool = Field(False, description="Give the model's raw outputs.")
    output: Output = "json"

    @model_validator(mode="after")
    def _csv_is_flat(self) -> Self:
        if self.output == "csv" and (self.explain or self.embeddings or self.logits):
            raise ValueError("explain, embeddings and logits need output=json")
        return self


class PredictLinksRequest(_Inference):
    pairs: (
        Annotated[list[tuple[str, str]], Field(min_length=1, max_length=MOST_NAMED, fail_fast=True)]
        | None
    ) = Field(None, description="Sources and targets to score.", examples=[[["a", "b"]]])
    node_ids: NodeIds | None = Field(None, description="Nodes to find the likeliest new links of.")
    top_k: int = Field(
        10, ge=1, le=MOST_NAMED, description="How many links for each of `node_ids`."
    )

    @model_validator(mode="after")
    def _one_question(self) -> Self:
        if (self.pairs is None) == (self.node_ids is None) or (
            self.pairs and "top_k" in self.model_fields_set
        ):
            raise ValueError("give either pairs, or node_ids with top_k")
        if len(self.node_ids or ()) * self.top_k > MOST_NAMED:
            raise ValueError(
                f"node_ids and top_k ask for more than {MOST_NAMED:,} links; ask in parts"
            )
        return self


class ClassifyGraphsRequest(_Inference):
    graphs: (
        Annotated[list[GraphOrId], Field(min_length=1, max_length=MOST_NAMED, fail_fast=True)]
        | None
    ) = Field(None, description="Graphs or their ids, in place of `graph` or an upload.")
    output: Output = "json"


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


class Answered(BaseModel):
    model: str
    model_version: str
    warnings: list[ResultWarning]


class ClassifyNodesResponse(Answered):
    predictions: list[ClassifiedNode]


class ClassifyGraphsResponse(Answered):
    predictions: list[ClassifiedGraph]


class PredictLinksResponse(Answered):
    links: list[ScoredLink]


class Job(BaseModel):
    id: str
    created: int = Field(description="In seconds since 1970.")
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float = Field(description="From 0 to 1.")
    error: JobFault | None
    result: JobResult | LabelResponse | None = Field(
        description="Predictions in CSV are not here, but at `/v1/jobs/{id}/output`."
    )
