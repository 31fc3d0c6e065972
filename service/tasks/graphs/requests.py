"""The fields of the inference requests, and of a graph that is sent as JSON."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AliasChoices, Discriminator, Field, SkipValidation, Tag, model_validator

from attendant.graphs.options import GraphOptions, StrictOptions
from attendant.runtime.gcn.config import GraphTask

MAX_ITEMS = 100_000
MAX_MOLECULES = 1000
"""More are sent as a file, which a worker process reads."""

OutputFormat = Annotated[Literal["json", "csv"], Field(description="The form of the answer.")]
NodeList = Annotated[
    SkipValidation[list[dict[str, Any]] | None],
    Field(
        description="Each has an `id`, any other columns, and in a typed graph its `type`.",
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
        description='Each is `{"source", "target"}` with any other columns, or `["a", "b"]`.',
        examples=[[["a", "b"]]],
    ),
]


class InlineGraph(GraphOptions):
    """A graph in JSON. NetworkX's `node_link_data` can be sent as it is."""

    nodes: NodeList = None
    edges: EdgeList = None
    multigraph: bool | None = Field(
        None, description="NetworkX writes it. Repeated edges are taken either way."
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
NodeIds = Annotated[list[str], Field(min_length=1, max_length=MAX_ITEMS, fail_fast=True)]


class GraphAddition(StrictOptions):
    nodes: NodeList = None
    edges: EdgeList = None


class _InferenceRequest(StrictOptions):
    model: str = Field(description="A graph model's name.", examples=["citations"])
    graph: GivenGraph = None


class _NodesRequest(_InferenceRequest):
    add: GraphAddition | None = Field(
        None, description="Nodes and edges to lay over the graph for this request."
    )


class ClassifyNodesRequest(_NodesRequest):
    tasks: ClassVar[tuple[GraphTask, ...]] = ("node",)
    node_ids: NodeIds | None = Field(
        None, description="Only these nodes. By default all, of the type that has the labels."
    )
    label: str | None = Field(
        None, description="A column of known labels, which are then kept, as in labelling."
    )
    explain: bool = Field(False, description="Say which neighbours and features mattered most.")
    embeddings: bool = Field(False, description="Give each node's last hidden state.")
    logits: bool = Field(False, description="Give the model's raw outputs.")
    output: OutputFormat = "json"

    @model_validator(mode="after")
    def _csv_is_flat(self) -> Self:
        if self.output == "csv" and (self.explain or self.embeddings or self.logits):
            raise ValueError("explain, embeddings and logits need output=json")
        return self


class EmbedNodesRequest(_NodesRequest):
    tasks: ClassVar[tuple[GraphTask, ...]] = ("embedding", "link", "node")
    node_ids: NodeIds | None = Field(None, description="Only these nodes. By default all.")
    node_type: str | None = Field(None, description="In a typed graph, only nodes of this type.")
    output: OutputFormat = "json"


class PredictLinksRequest(_NodesRequest):
    tasks: ClassVar[tuple[GraphTask, ...]] = ("link",)
    pairs: (
        Annotated[list[tuple[str, str]], Field(min_length=1, max_length=MAX_ITEMS, fail_fast=True)]
        | None
    ) = Field(None, description="Sources and targets to score.", examples=[[["a", "b"]]])
    node_ids: NodeIds | None = Field(None, description="Nodes to find the likeliest new links of.")
    top_k: int = Field(10, ge=1, le=MAX_ITEMS, description="How many links for each of `node_ids`.")
    node_type: str | None = Field(None, description="The type of `node_ids`, or of the sources.")
    candidate_type: str | None = Field(
        None, description="The type of the targets. By default those that a source's type links to."
    )

    @model_validator(mode="after")
    def _pairs_or_node_ids(self) -> Self:
        if (self.pairs is None) == (self.node_ids is None) or (
            self.pairs and "top_k" in self.model_fields_set
        ):
            raise ValueError("give either pairs, or node_ids with top_k")
        if len(self.node_ids or ()) * self.top_k > MAX_ITEMS:
            raise ValueError(
                f"node_ids and top_k ask for more than {MAX_ITEMS:,} links; ask in parts"
            )
        return self


class ClassifyGraphsRequest(_InferenceRequest):
    tasks: ClassVar[tuple[GraphTask, ...]] = ("graph",)
    smiles: Annotated[list[str], Field(min_length=1, max_length=MAX_MOLECULES)] | None = Field(
        None, description="Molecules, in place of graphs.", examples=[["CCO", "c1ccccc1"]]
    )
    graphs: (
        Annotated[list[GraphOrId], Field(min_length=1, max_length=MAX_ITEMS, fail_fast=True)] | None
    ) = Field(None, description="Graphs or their ids, in place of `graph` or an upload.")
    output: OutputFormat = "json"


GraphRequest = (
    ClassifyNodesRequest | EmbedNodesRequest | PredictLinksRequest | ClassifyGraphsRequest
)
