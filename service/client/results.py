"""What the client's methods return. Fields that a later server adds are kept as attributes."""

import json
from typing import Any, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field


class Result(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)


class Notice(Result):
    code: str
    message: str


class Warned(Result):
    warnings: list[Notice] = []


class Answered(Warned):
    model: str


class Usage(Result):
    prompt_tokens: int
    completion_tokens: int = 0
    total_tokens: int


class Model(Result):
    id: str
    status: str
    tasks: list[str]
    family: str
    precision: str
    context_length: int | None
    attention: bool = False
    labels: list[str] = []


class Language(Result):
    source: str
    target: str
    model: str


class Translation(Warned):
    text: str
    source: str
    alternatives: list[str]


class Translations(Result):
    model: str
    translations: list[Translation]
    usage: Usage

    @property
    def text(self) -> str:
        """The translation of the first text."""
        return self.translations[0].text


class TranslatedFile(Warned):
    filename: str
    source: str
    content: Base64Bytes = Field(alias="content_base64", repr=False)
    lock: dict[str, Any] | None = Field(None, repr=False)


class Dictionary(Result):
    source: str
    target: str
    terms: dict[str, str]


class Glossary(Result):
    id: str
    name: str
    dictionaries: list[Dictionary]


class TranslationMemory(Warned):
    unit_count: int
    languages: dict[str, int]


class Function(Result):
    name: str
    arguments: str


class ToolCall(Result):
    id: str
    type: str = "function"
    function: Function

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def arguments(self) -> dict[str, Any]:
        """Parsed. Raises `ValueError` for a call that the end of the reply cut off."""
        return dict(json.loads(self.function.arguments))

    def result(self, output: object) -> dict[str, Any]:
        """The message that answers this call. What is not a string is sent as JSON."""
        content = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
        return {"role": "tool", "tool_call_id": self.id, "content": content}


class Delta(Warned):
    """The next part of the text at `index`. The last of a stream has no text, only the usage."""

    index: int = 0
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = []
    """Whole calls, in the delta that has the `finish_reason`."""
    finish_reason: str | None = None
    usage: Usage | None = None


class Reply(Warned):
    index: int
    text: str
    reasoning: str = ""
    tool_calls: list[ToolCall] = []
    finish_reason: str

    @property
    def message(self) -> dict[str, Any]:
        """The reply as a message, to add to the conversation."""
        calls = [call.model_dump() for call in self.tool_calls]
        parts = {"reasoning_content": self.reasoning, "tool_calls": calls}
        return {"role": "assistant", "content": self.text} | {k: v for k, v in parts.items() if v}


class Replies(Result):
    """Its properties are those of the first choice."""

    model: str
    choices: list[Reply]
    usage: Usage

    @property
    def text(self) -> str:
        return self.choices[0].text

    @property
    def reasoning(self) -> str:
        return self.choices[0].reasoning

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self.choices[0].tool_calls

    @property
    def message(self) -> dict[str, Any]:
        return self.choices[0].message


class Tokens(Result):
    tokens: list[int]
    token_strs: list[str]
    count: int
    max_model_len: int


class Embeddings(Answered):
    vectors: list[list[float]] = Field(repr=False)
    usage: Usage


class Label(Result):
    label: str
    score: float


class Classified(Answered):
    results: list[list[Label]]


class Box(Result):
    xmin: float
    ymin: float
    xmax: float
    ymax: float


class DetectedObject(Label):
    box: Box


class Detected(Answered):
    results: list[list[DetectedObject]]


class Timed(Result):
    start: float
    end: float


class SpokenWord(Timed):
    word: str


class SpokenSegment(Timed):
    text: str
    language: str


class Transcription(Warned):
    text: str
    language: str
    duration: float
    segments: list[SpokenSegment]
    words: list[SpokenWord] | None


class SpeechDelta(Warned):
    """A segment. The last one has no text and no times, but the warnings."""

    text: str
    start: float | None = None
    end: float | None = None


class Document(Result):
    """A document's other fields are attributes too."""

    text: Any = None


class Rank(Result):
    index: int
    relevance_score: float
    document: Document | None = None


class Reranked(Answered):
    results: list[Rank]


class Filler(Result):
    token: str
    score: float


class Filled(Answered):
    results: list[list[Filler]]


class Entity(Label):
    text: str
    start: int
    end: int


class Entities(Answered):
    results: list[list[Entity]]


class Answer(Answered):
    answer: str
    start: int
    end: int
    score: float


class AttentionMap(Result):
    query_tokens: list[str]
    key_tokens: list[str]
    weights: list[list[list[list[float]]]] = Field(repr=False)


class Attention(Result):
    model: str
    encoder: AttentionMap | None
    decoder: AttentionMap | None
    cross: AttentionMap | None


class Column(Result):
    name: str
    type: str
    missing: int


class NodeType(Result):
    name: str
    columns: list[str]


class EdgeType(NodeType):
    source_types: list[str]
    target_types: list[str]


class StoredGraph(Warned):
    id: str
    node_count: int
    edge_count: int
    directed: bool
    columns: list[Column]
    edge_columns: list[Column] = []
    node_types: list[NodeType] = []
    edge_types: list[EdgeType] = []


class Neighborhood(Warned):
    nodes: list[str]
    names: list[str | None] = []
    edges: list[tuple[str, str]]


class FoundNode(Result):
    id: str
    name: str | None


class ClassScores(Result):
    precision: float | None
    recall: float | None
    average_precision: float | None
    count: int


class Scores(Result):
    count: int
    accuracy: float | None
    macro_f1: float | None
    auc: float | None
    classes: dict[str, ClassScores]
    micro_f1: float | None = None
    mae: float | None = None
    rmse: float | None = None
    r2: float | None = None
    k: int | None = None
    precision_at_k: float | None = None
    recall_at_k: float | None = None
    ndcg_at_k: float | None = None


class Baselines(Result):
    majority: Scores | None = None
    no_graph: Scores | None = None
    popularity: Scores | None = None


class Validation(Scores):
    baselines: Baselines | None = None


class ColumnUse(Result):
    name: str
    type: str
    use: str
    reason: str


class NeighborEffect(Result):
    node: str
    type: str | None = None
    effect: float


class FeatureEffect(Result):
    name: str
    effect: float


class EdgeEffect(Result):
    type: str
    source: str
    target: str
    columns: dict[str, str | None]
    effect: float


class Explanation(Result):
    neighbors: list[NeighborEffect]
    features: list[FeatureEffect]
    edges: list[EdgeEffect] = []


class Prediction(Result):
    """It has `label` and `score` for a class, `value` for a number, or `labels` for several."""

    label: str | None = None
    score: float | None = None
    value: float | None = None
    labels: list[str] | None = None
    probabilities: dict[str, float] = {}
    known: bool | None = None
    predicted: str | float | list[str] | None = None


class NodePrediction(Prediction):
    node: str
    type: str | None = None
    logits: list[float] | None = None
    embedding: list[float] | None = None
    explanation: Explanation | None = None


class GraphPrediction(Prediction):
    graph: str


class Link(Result):
    source: str
    target: str
    score: float
    source_type: str | None = None
    target_type: str | None = None


class NodeEmbedding(Result):
    node: str
    type: str | None = None
    embedding: list[float] = Field(repr=False)


class NodeEmbeddings(Answered):
    embeddings: list[NodeEmbedding]


class NodePredictions(Answered):
    predictions: list[NodePrediction]


class GraphPredictions(Answered):
    predictions: list[GraphPrediction]


class Links(Answered):
    links: list[Link]


class Fitted(Warned):
    """A finished job's result: `model` is set by `fit`, and `predictions` by `label`."""

    validation: Validation | None
    features: list[str]
    columns: list[ColumnUse] = Field(default=[], repr=False)
    model: str | None = None
    predictions: list[NodePrediction] | list[GraphPrediction] = Field(default=[], repr=False)


class Fault(Result):
    message: str
    type: str
    param: str | None
    code: str | None


class FileResult(Warned):
    filename: str
    source: str


class Job(Result):
    id: str
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float
    result: Fitted | FileResult | None
    error: Fault | None
