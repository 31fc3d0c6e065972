"""The fields and the responses of the routes for speech, which are OpenAI's and a few more."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

from attendant.core.validation import lower_case
from attendant.core.warnings import ResultWarning
from attendant.service.api.fields import Text
from attendant.service.api.openai.base import OpenAIBody
from attendant.service.api.translation.schemas import Language

ResponseFormat = Literal["json", "verbose_json", "text", "srt", "vtt"]
GRANULARITIES = "timestamp_granularities"
MAX_PROMPT_CHARACTERS = 10_000


class SpeechFields(OpenAIBody):
    IGNORED = ("chunking_strategy", "user")
    UNSUPPORTED = dict.fromkeys(
        ("include", "keywords", "languages", "known_speaker_names", "known_speaker_references"), ()
    )

    model: str | None = Field(None, description="By default, the first speech model.")
    language: Annotated[Text, Field(max_length=64)] | None = Field(
        None, description="What is spoken, as a code or an English name. By default it is detected."
    )
    prompt: Text = Field(
        "",
        max_length=MAX_PROMPT_CHARACTERS,
        description="A text whose spellings and style to follow. Its last 223 tokens count.",
    )
    response_format: Annotated[ResponseFormat, BeforeValidator(lower_case)] = "json"
    temperature: float = Field(0, ge=0, le=1, description="Above 0, the text is sampled.")
    beam_size: int = Field(1, ge=1, description="1 is greedy, and fastest.")
    timestamp_granularities: list[Literal["segment", "word"]] = Field(
        [], description="With `word`, `verbose_json` also has the time of each word."
    )
    target: Language | None = Field(
        None, description="A language into which a served translator then puts the text."
    )
    stream: bool = Field(False, description="Send each segment as an event, when it is ready.")


class Usage(BaseModel):
    type: Literal["duration"] = "duration"
    seconds: int


class Transcription(BaseModel):
    text: str
    usage: Usage
    warnings: list[ResultWarning]


class TimedText(BaseModel):
    start: float = Field(description="In seconds.")
    end: float


class TranscriptionWord(TimedText):
    word: str


class TranscriptionSegment(TimedText):
    id: int
    seek: int = Field(description="Where its window starts, in hundredths of a second.")
    text: str
    language: str = Field(description="The code of what is spoken.")
    tokens: list[int] = Field(description="Empty with `target`.")
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float


class VerboseTranscription(Transcription):
    task: Literal["transcribe", "translate"]
    language: str = Field(description="The name of what is spoken most. Empty if nothing is.")
    duration: float
    segments: list[TranscriptionSegment]
    words: list[TranscriptionWord] | None


class DeltaEvent(TimedText):
    type: Literal["transcript.text.delta"] = "transcript.text.delta"
    delta: str


class DoneEvent(BaseModel):
    type: Literal["transcript.text.done"] = "transcript.text.done"
    text: str
    warnings: list[ResultWarning]
