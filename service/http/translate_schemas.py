"""The bodies of the translation routes."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    field_validator,
)

from attendant.service.http.fields import StrictBody, Whole, whole_characters
from attendant.service.translation.languages import language_of

AUTO = "auto"
DEFAULT_BEAM_SIZE = 4


def _source_language(tag: str) -> str:
    return AUTO if tag.strip().lower() == AUTO else language_of(tag)


class TranslateRequest(StrictBody):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"text": "The house is wonderful.", "target": "de"}]},
    )

    text: str | list[str] = Field(
        description="A text, or a list of texts. White space between sentences is kept.",
        examples=["The house is wonderful.", ["Good morning.", "Thank you."]],
    )
    target: Annotated[str, AfterValidator(language_of)] = Field(
        description="A BCP 47 code, in any letter case. Only its language counts.",
        examples=["de", "fr-CA"],
    )
    source: Annotated[str, AfterValidator(_source_language)] = Field(
        default=AUTO,
        description="A BCP 47 code. `auto` takes the first served language that reaches `target`.",
        examples=["en"],
    )
    model: str | None = Field(
        default=None,
        description="By default, the first model that serves the pair.",
        examples=["t5-small"],
    )
    beam_size: Annotated[int, Field(ge=1), Whole] = Field(
        default=DEFAULT_BEAM_SIZE,
        description="1 is greedy, and fastest. If left out, it grows to fit `alternatives`.",
    )
    length_penalty: float = Field(
        default=1.0,
        ge=-10,
        le=10,
        description="Hypotheses rank by log-probability over length to this power: "
        "higher favours longer ones.",
    )
    alternatives: Annotated[int, Field(ge=0), Whole] = Field(
        default=0, description="How many runners-up to return, at most `beam_size` - 1."
    )
    split_sentences: bool = Field(
        default=True, description="If false, each text reaches the model as one input."
    )
    format: Literal["text"] = Field(default="text", description="How the text is marked up.")
    stream: bool = Field(default=False, description="Send server-sent events, one a sentence.")

    @field_validator("text", mode="before")
    @classmethod
    def _is_text(cls, text: object) -> object:
        for index, item in enumerate(text if isinstance(text, list) else [text]):
            if not isinstance(item, str):
                which = f"; item {index} is not one" if isinstance(text, list) else ""
                raise ValueError(f"should be a string or a list of strings{which}")
            whole_characters(item, f"text {index}")
        return text


class Usage(BaseModel):
    prompt_tokens: int = Field(description="Tokens that the model read.", examples=[11])
    completion_tokens: int = Field(description="Tokens in the best translations.", examples=[6])
    total_tokens: int = Field(description="The two together.", examples=[17])


class TranslationWarning(BaseModel):
    code: str = Field(description="A stable name.", examples=["unknown_characters"])
    message: str = Field(description="What happened, and to which sentence.")


class Translation(BaseModel):
    text: str = Field(description="The best translation.", examples=["Das Haus ist wunderbar."])
    source: str = Field(description="The language that it was translated from.", examples=["en"])
    alternatives: list[str] = Field(description="Runners-up, best first, without repeats.")
    warnings: list[TranslationWarning] = Field(description="Anything lost, cut or left as it was.")


class TranslateResponse(BaseModel):
    model: str = Field(description="The model that answered.", examples=["t5-small"])
    translations: list[Translation] = Field(description="One for each text, in order.")
    usage: Usage


class DeltaEvent(BaseModel):
    index: int = Field(description="Which text this continues.")
    delta: str = Field(description="Its next sentence, with the white space around it.")


class IndexedWarning(TranslationWarning):
    index: int = Field(description="Which text this is about.")


class SummaryEvent(BaseModel):
    model: str = Field(description="The model that answered.")
    usage: Usage
    warnings: list[IndexedWarning]


class LanguagePair(BaseModel):
    source: str = Field(description="The language that is read.", examples=["en"])
    target: str = Field(description="The language that is written.", examples=["de"])
    model: str = Field(description="A model that serves the pair.", examples=["t5-small"])


class LanguageList(BaseModel):
    data: list[LanguagePair]
