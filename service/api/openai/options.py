"""The fields that completions and chats share."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from attendant.core.errors import quote
from attendant.service.api.fields import StrictBody, Whole, whole_characters
from attendant.service.api.openai import foreign

MAX_STOPS = 32
MAX_STOP_CHARACTERS = 256
MAX_ALTERNATIVES = 20
MAX_REPLIES = 128
MAX_BIAS = 100
TOKEN_ID = re.compile("0|[1-9][0-9]{0,9}")


class OpenAiBody(StrictBody):
    FOREIGN: ClassVar[foreign.Foreign] = foreign.Foreign()

    @model_validator(mode="before")
    @classmethod
    def _without_foreign_fields(cls, body: object) -> object:
        return cls.FOREIGN.remove_from(body) if isinstance(body, dict) else body


class StreamOptions(OpenAiBody):
    FOREIGN = foreign.STREAM_OPTIONS

    include_usage: bool = Field(default=False, description="End with a chunk that has the usage.")


class JsonSchema(StrictBody):
    name: str = ""
    description: str = ""
    strict: bool = Field(default=True, description="The schema is enforced either way.")
    definition: dict[str, Any] = Field(alias="schema")


class ResponseFormat(StrictBody):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _schema_has_its_type(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema and the field json_schema go together")
        return self

    def enforced(self) -> Mapping[str, object] | None:
        if self.json_schema:
            return self.json_schema.definition
        return {"type": "object"} if self.type == "json_object" else None


class GenerationOptions(OpenAiBody):
    """A model's own generation settings come before the defaults here."""

    model: str | None = Field(
        default=None,
        description="By default, the first decoder that can answer.",
        examples=["smollm2-135m-instruct"],
    )
    n: Annotated[int, Field(ge=1, le=MAX_REPLIES), Whole] = Field(
        default=1, description="How many replies to write."
    )
    stream: bool = Field(default=False, description="Send server-sent events as tokens come.")
    stream_options: StreamOptions = StreamOptions()
    stop: str | list[str] = Field(
        default=[], description="A reply ends before the first of these strings."
    )
    seed: Annotated[int, Whole] | None = Field(
        default=None, description="The same seed and request give the same replies."
    )
    temperature: float = Field(default=1, ge=0, le=2, description="0 is greedy.")
    top_p: float = Field(
        default=1, ge=0, le=1, description="Keep the fewest tokens that hold this much probability."
    )
    presence_penalty: float = Field(
        default=0, ge=-2, le=2, description="Taken from the logit of each token in the reply."
    )
    frequency_penalty: float = Field(
        default=0, ge=-2, le=2, description="The same, once for each time that it is there."
    )
    logit_bias: dict[str, Annotated[float, Field(ge=-MAX_BIAS, le=MAX_BIAS)]] = Field(
        default={}, description="Added to the logits, by token id."
    )
    response_format: ResponseFormat = Field(
        default=ResponseFormat(type="text"),
        description="Allow only JSON. The model does not see the schema: ask in the prompt.",
    )
    top_k: Annotated[int, Field(ge=-1), Whole] = Field(
        default=0, description="Extension: keep only so many tokens. 0 and -1 keep all."
    )
    min_p: float = Field(
        default=0, ge=0, le=1, description="Extension: keep tokens this likely beside the best."
    )
    repetition_penalty: float = Field(
        default=1,
        ge=0.01,
        le=100,
        description="Extension: above 1, tokens of the prompt and the reply become less likely.",
    )
    ignore_eos: bool = Field(default=False, description="Extension: write on past an end token.")
    min_tokens: Annotated[int, Field(ge=0), Whole] = Field(
        default=0,
        description="Extension: until then, no end token comes and no stop string counts.",
    )
    min_length: Annotated[int, Field(ge=0), Whole] = Field(
        default=0,
        description="Extension: no end token comes until the decoder's text, which includes a "
        "decoder's prompt, has so many tokens.",
    )
    no_repeat_ngram_size: Annotated[int, Field(ge=0), Whole] = Field(
        default=0, description="Extension: no run of so many tokens comes twice in that text."
    )
    length_penalty: float = Field(
        default=1,
        ge=-10,
        le=10,
        description="Extension: beams rank by log-probability over length to this power.",
    )
    beam_size: Annotated[int, Field(ge=1), Whole] = Field(
        default=1,
        description="Extension: above 1, the `n` best of a beam search, without sampling.",
    )

    @field_validator("stop", mode="before")
    @classmethod
    def _are_stops(cls, stop: object) -> list[str]:
        stops: list[Any] = stop if isinstance(stop, list) else [stop]
        if not all(isinstance(each, str) for each in stops):
            raise ValueError("should be a string or a list of strings")
        if len(stops) > MAX_STOPS or any(len(each) > MAX_STOP_CHARACTERS for each in stops):
            raise ValueError(
                f"takes at most {MAX_STOPS} strings of {MAX_STOP_CHARACTERS} characters"
            )
        return [whole_characters(each) for each in stops if each]

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _are_biases(cls, biases: object) -> object:
        """This stops at the first fault, where pydantic would list them all."""
        for key, bias in biases.items() if isinstance(biases, dict) else ():
            if not TOKEN_ID.fullmatch(key):
                raise ValueError(f"{quote(key)} is not a token id")
            if type(bias) not in (int, float) or abs(bias) > MAX_BIAS:
                raise ValueError(f"the bias of {key} should be from -{MAX_BIAS} to {MAX_BIAS}")
        return biases
