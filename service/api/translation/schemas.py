"""The bodies of the translation routes."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from attendant.core.errors import quote
from attendant.core.languages import tag_of
from attendant.core.validation import lower_case
from attendant.core.warnings import ResultWarning
from attendant.graphs.options import Encoding
from attendant.service.api.fields import StrictBody, Text, Whole, whole_characters
from attendant.service.tasks.documents.formats import FORMATS
from attendant.service.tasks.documents.update import Lock
from attendant.service.tasks.translation.formality import Formality
from attendant.service.tasks.translation.spans import RESERVED

AUTO = "auto"
DEFAULT_BEAM_SIZE = 4
TERM_CHARACTERS = 200

_NOT_IN_TERM = re.compile(f"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff{RESERVED}]")


def source_code(tag: str) -> str:
    """Validate a source language: a BCP 47 tag, or `auto`."""
    return AUTO if tag.strip().lower() == AUTO else tag_of(tag)


def _texts(text: object) -> object:
    for index, item in enumerate(text if isinstance(text, list) else [text]):
        if not isinstance(item, str):
            which = f"; item {index} is not one" if isinstance(text, list) else ""
            raise ValueError(f"should be a string or a list of strings{which}")
        whole_characters(item, f"text {index}")
    return text


def checked_terms(terms: dict[str, str]) -> dict[str, str]:
    trimmed: dict[str, str] = {}
    for entry in terms.items():
        term, wanted = (side.strip() for side in entry)
        if any(not 0 < len(s) <= TERM_CHARACTERS or _NOT_IN_TERM.search(s) for s in (term, wanted)):
            raise ValueError(
                f"{quote(term)} and its translation should each be one line of 1 to "
                f"{TERM_CHARACTERS} characters"
            )
        if trimmed.setdefault(term, wanted) != wanted:
            raise ValueError(f"{quote(term)} has two translations")
    return trimmed


def _format(name: object) -> object:
    """A format's own name, given that or a file suffix such as `md`."""
    name = lower_case(name)
    return next((each.name for each in FORMATS.values() if f".{name}" in each.suffixes), name)


def _known_format(name: str) -> str:
    if name not in FORMATS:
        raise ValueError(f"should be one of {', '.join(FORMATS)}")
    return name


Language = Annotated[str, AfterValidator(tag_of)]
Texts = Annotated[str | list[str], BeforeValidator(_texts)]


class TranslationFields(StrictBody):
    """The fields that the text route and the file route have in common."""

    target: Language = Field(
        description="A BCP 47 code, in any letter case. Its script counts, and its region does "
        "where a model has a tag for it.",
        examples=["de", "fr-CA"],
    )
    source: Annotated[str, AfterValidator(source_code)] = Field(
        default=AUTO,
        description="A BCP 47 code. `auto` detects each text's language.",
        examples=["en"],
    )
    model: str | None = Field(
        default=None,
        description="By default, the first model that serves the pair.",
        examples=["t5-small"],
    )
    beam_size: Annotated[int, Field(ge=1), Whole] = Field(
        default=DEFAULT_BEAM_SIZE,
        description="1 is greedy, and fastest. If left out, it is 1 for a chat model, and it grows "
        "to fit `alternatives`.",
    )
    length_penalty: float = Field(
        default=1.0,
        ge=-10,
        le=10,
        description="Hypotheses rank by log-probability over length to this power: "
        "higher favours longer ones.",
    )
    split_sentences: bool = Field(
        default=True, description="If false, each text reaches the model as one input."
    )
    glossary: Annotated[dict[str, str], AfterValidator(checked_terms)] = Field(
        default={},
        description="Terms, and how each must be written. One in lower case matches in any case.",
        examples=[{"pull request": "Pull-Request"}],
    )
    glossary_id: str | None = Field(
        default=None, description="A stored glossary. The terms of `glossary` override its own."
    )
    translation_memory: bool = Field(
        default=True, description="Whether exact matches in the translation memory are used."
    )
    context: Text = Field(
        default="",
        description="Text that informs a chat model's translation, and is not translated.",
        examples=["A button in a banking app."],
    )
    formality: Annotated[Formality, BeforeValidator(lower_case)] = Field(
        default="default",
        description="How a chat model addresses the reader. Any other model refuses `more` and "
        "`less`, and warns of `prefer_more` and `prefer_less`.",
    )
    stream: bool = Field(default=False, description="Send server-sent events.")


class TranslateRequest(TranslationFields):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"text": "The house is wonderful.", "target": "de"}]},
    )

    text: Texts = Field(
        description="A text, or a list of texts. White space between sentences is kept.",
        examples=["The house is wonderful.", ["Good morning.", "Thank you."]],
    )
    alternatives: Annotated[int, Field(ge=0), Whole] = Field(
        default=0, description="How many runners-up to return, at most `beam_size` - 1."
    )
    format: Annotated[Literal["text", "html", "markdown", "mdx"], BeforeValidator(_format)] = Field(
        default="text", description="How the text is marked up."
    )


class FileFields(TranslationFields):
    format: Annotated[str, AfterValidator(_known_format), BeforeValidator(_format)] | None = Field(
        default=None, description=f"One of {', '.join(FORMATS)}. By default, the file's name tells."
    )
    encoding: Encoding | None = Field(
        default=None, description="Of a file that is not in Unicode.", examples=["cp1251"]
    )
    output: Literal["file", "json"] = Field(
        default="file", description="With `json`, the file comes in base64, beside its warnings."
    )
    in_background: bool = Field(
        default=False, alias="async", description="Answer at once, with a job that has no deadline."
    )
    lock: Lock | None = Field(
        default=None,
        description="The `lock` that came with `previous`. Send `{}` to get the first one.",
    )

    @model_validator(mode="after")
    def _job_or_stream(self) -> Self:
        if self.in_background and self.stream:
            raise ValueError("a job is not streamed; leave out async or stream")
        return self


class TranslationUsage(BaseModel):
    prompt_tokens: int = Field(description="Tokens that the model read.", examples=[11])
    completion_tokens: int = Field(description="Tokens in the best translations.", examples=[6])
    total_tokens: int = Field(description="The two together.", examples=[17])


class TranslationWarning(BaseModel):
    code: str = Field(description="A stable name.", examples=["unknown_characters"])
    message: str = Field(description="What happened, and to which sentence.")


def warnings_of(warnings: Iterable[ResultWarning]) -> list[TranslationWarning]:
    return [TranslationWarning(code=warning.code, message=warning.message) for warning in warnings]


class Translation(BaseModel):
    text: str = Field(description="The best translation.", examples=["Das Haus ist wunderbar."])
    source: str = Field(description="The language that it was translated from.", examples=["en"])
    alternatives: list[str] = Field(description="Runners-up, best first, without repeats.")
    warnings: list[TranslationWarning] = Field(description="Anything lost, cut or left as it was.")


class TranslateResponse(BaseModel):
    model: str = Field(
        description="The models that answered, joined by `+`.", examples=["t5-small"]
    )
    translations: list[Translation] = Field(description="One for each text, in order.")
    usage: TranslationUsage


class TranslatedFileResponse(BaseModel):
    filename: str = Field(description="With the target in it.", examples=["guide.de.md"])
    content_base64: str
    source: str = Field(description="The language that it was translated from.", examples=["en"])
    warnings: list[TranslationWarning]
    lock: Lock | None = Field(description="Keep it, to update this translation later.")


class ProgressEvent(BaseModel):
    progress: float = Field(description="From 0 to 1.")


class DeltaEvent(BaseModel):
    index: int = Field(description="Which text this continues.")
    delta: str = Field(description="Its next sentence, with the white space around it.")


class IndexedWarning(TranslationWarning):
    index: int = Field(description="Which text this is about.")


class SummaryEvent(BaseModel):
    model: str = Field(description="The model that answered.")
    usage: TranslationUsage
    warnings: list[IndexedWarning]


class LanguagePair(BaseModel):
    source: str = Field(description="The language that is read.", examples=["en"])
    target: str = Field(description="The language that is written.", examples=["de"])
    model: str = Field(description="A model that serves the pair.", examples=["t5-small"])


class LanguageList(BaseModel):
    data: list[LanguagePair]
