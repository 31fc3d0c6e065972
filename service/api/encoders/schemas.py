"""The bodies of the encoders' routes, but for OpenAI's embeddings."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from attendant.core.warnings import ResultWarning
from attendant.service.api.fields import StrictBody, Text, Whole

Count = Annotated[int, Field(ge=1), Whole]
MOST_FILLERS = 100


def _listed(value: object) -> object:
    """So that a fault is told as that of a list's item, and not of each kind in a union."""
    return value if isinstance(value, list) else [value]


def _as_pair(item: object) -> object:
    if isinstance(item, str):
        return {"text": item}
    if not isinstance(item, dict):
        raise ValueError('should be a string, or {"text", "text_pair"}')
    return item


def _text_of(document: object) -> object:
    if isinstance(document, dict) and set(document) != {"text"}:
        raise ValueError('should be a string, or {"text"}')
    return document["text"] if isinstance(document, dict) else document


class Named(StrictBody):
    model: str | None = Field(default=None, description="By default, the first that can answer.")


class TextBody(Named):
    truncate: bool = Field(
        default=False,
        description="Cut a text that is too long, with a warning. Otherwise it is read in windows, "
        "or refused where the task cannot be done so.",
    )


class TextPair(StrictBody):
    text: Text
    text_pair: Text | None = None


Texts = Annotated[
    list[Text],
    Field(min_length=1),
    BeforeValidator(_listed, json_schema_input_type=str | list[str]),
]
_Item = str | TextPair


class ClassifyRequest(TextBody):
    input: Annotated[
        list[Annotated[TextPair, BeforeValidator(_as_pair)]],
        Field(min_length=1, examples=["The house is wonderful."]),
        BeforeValidator(_listed, json_schema_input_type=_Item | list[_Item]),
    ]
    top_k: Count | None = Field(default=None, description="By default, all labels.")


class Document(StrictBody):
    text: Text


class RerankRequest(TextBody):
    query: Text = Field(examples=["Where do otters live?"])
    documents: list[
        Annotated[Text, BeforeValidator(_text_of, json_schema_input_type=str | Document)]
    ] = Field(examples=[["Otters live by rivers.", "The train is late."]])
    raw_scores: bool = Field(default=False, description="Logits in place of scores from 0 to 1.")
    return_documents: bool = Field(default=False, description="Give each result its document.")
    top_n: Count | None = Field(default=None, description="By default, all documents.")


class FillMaskRequest(TextBody):
    input: Text = Field(description="With `[MASK]` or `<mask>`.", examples=["The house is [MASK]."])
    top_k: Annotated[int, Field(ge=1, le=MOST_FILLERS), Whole] = 5


class EntitiesRequest(TextBody):
    input: Texts = Field(examples=["Anna lives in Oslo."])


class AnswerRequest(TextBody):
    question: Text = Field(examples=["Where does Anna live?"])
    context: Text = Field(description="Of any length.", examples=["Anna lives in Oslo."])


class ImageOptions(Named):
    top_k: Count = 5


class Answered(BaseModel):
    model: str
    warnings: list[ResultWarning]


class Label(BaseModel):
    label: str
    score: float = Field(description="A probability; of a head with one output, that output.")


class ClassifyResponse(Answered):
    results: list[list[Label]] = Field(description="For each input, best first.")


class Ranked(BaseModel):
    index: int
    relevance_score: float = Field(description="From 0 to 1, or with `raw_scores` the logit.")
    document: Document | None = Field(
        default=None, exclude_if=lambda given: given is None, description="With `return_documents`."
    )


class RerankResponse(Answered):
    results: list[Ranked] = Field(description="Best first.")


class Filler(BaseModel):
    token: str
    score: float


class FillMaskResponse(Answered):
    results: list[list[Filler]] = Field(description="For each mask, best first.")


class Span(BaseModel):
    start: int = Field(description="In Unicode code points, as Python counts.")
    end: int = Field(description="The first after it.")
    score: float


class Entity(Span):
    label: str
    text: str


class EntitiesResponse(Answered):
    results: list[list[Entity]] = Field(description="For each input, in the order of its text.")


class AnswerResponse(Answered, Span):
    answer: str = Field(description="Empty if the model finds none.")
