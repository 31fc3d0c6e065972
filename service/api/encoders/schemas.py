"""The request and response bodies of the encoder routes. Embedding and reranking have their own."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from attendant.core.warnings import ResultWarning
from attendant.service.api.fields import StrictBody, Text, Whole

Count = Annotated[int, Field(ge=1), Whole]
MAX_MASK_CANDIDATES = 100


def _as_list(value: object) -> object:
    """Wrap a single item in a list. A union type would report an error for each of its members."""
    return value if isinstance(value, list) else [value]


def _as_pair(item: object) -> object:
    if isinstance(item, str):
        return {"text": item}
    if not isinstance(item, dict):
        raise ValueError('should be a string, or {"text", "text_pair"}')
    return item


class EncoderBody(StrictBody):
    model: str | None = Field(default=None, description="By default, the first suitable model.")


class EncoderTextBody(EncoderBody):
    truncate: bool = Field(
        default=False,
        description="Cut a text that is too long, with a warning. Otherwise it is read in windows, "
        "or refused where the task cannot be done so.",
    )


class TextPair(StrictBody):
    text: Text
    text_pair: Text | None = None


TextList = Annotated[
    list[Text],
    Field(min_length=1),
    BeforeValidator(_as_list, json_schema_input_type=str | list[str]),
]
_Item = str | TextPair


class ClassifyRequest(EncoderTextBody):
    input: Annotated[
        list[Annotated[TextPair, BeforeValidator(_as_pair)]],
        Field(min_length=1, examples=["The house is wonderful."]),
        BeforeValidator(_as_list, json_schema_input_type=_Item | list[_Item]),
    ]
    top_k: Count | None = Field(default=None, description="By default, all labels.")


class FillMaskRequest(EncoderTextBody):
    input: Text = Field(description="With `[MASK]` or `<mask>`.", examples=["The house is [MASK]."])
    top_k: Annotated[int, Field(ge=1, le=MAX_MASK_CANDIDATES), Whole] = 5


class EntitiesRequest(EncoderTextBody):
    input: TextList = Field(examples=["Anna lives in Oslo."])


class AnswerRequest(EncoderTextBody):
    question: Text = Field(examples=["Where does Anna live?"])
    context: Text = Field(description="Of any length.", examples=["Anna lives in Oslo."])


class EncoderResponse(BaseModel):
    model: str
    warnings: list[ResultWarning]


class LabelScore(BaseModel):
    label: str
    score: float = Field(description="A probability, or the logit if the head has one output.")


class ClassifyResponse(EncoderResponse):
    results: list[list[LabelScore]] = Field(description="For each input, best first.")


class MaskCandidate(BaseModel):
    token: str
    score: float


class FillMaskResponse(EncoderResponse):
    results: list[list[MaskCandidate]] = Field(description="For each mask, best first.")


class ScoredSpan(BaseModel):
    start: int = Field(description="In Unicode code points, as Python counts.")
    end: int = Field(description="Exclusive.")
    score: float


class Entity(ScoredSpan):
    label: str
    text: str


class EntitiesResponse(EncoderResponse):
    results: list[list[Entity]] = Field(description="For each input, in the order of its text.")


class AnswerResponse(EncoderResponse, ScoredSpan):
    answer: str = Field(description="Empty if the model finds none.")
