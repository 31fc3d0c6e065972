"""The speech task's request, which is one window of audio, and its result."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from attendant.core.warnings import ResultWarning
from attendant.runtime.spectrogram import Samples
from attendant.service.tasks.model import TaskRequest


@dataclass(frozen=True, slots=True)
class Word:
    word: str
    start: float
    end: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Segment:
    """The text between two timestamps. Times are in seconds from the start of the file."""

    start: float
    end: float
    text: str
    """With the space before it, in a language that has spaces."""
    language: str
    """Of the speech."""
    tokens: Sequence[int]
    words: Sequence[Word]
    seek: int
    """The spectrogram's frame at which its window starts. The rest describes that whole window."""
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float


def letters_by_language(segments: Iterable[Segment]) -> Counter[str]:
    return Counter(segment.language for segment in segments for _ in segment.text)


@dataclass(frozen=True)
class Transcript:
    """What was said in one window."""

    segments: Sequence[Segment]
    warnings: Sequence[ResultWarning] = ()


@dataclass(frozen=True, kw_only=True)
class SpeechOptions:
    translate: bool = False
    """Whether the model writes English, whatever is spoken."""
    language: str | None = None
    """The model's code for what is spoken. None detects it."""
    prompt: str = ""
    temperature: float = 0
    beam_size: int = 1
    word_timestamps: bool = False


@dataclass(frozen=True, kw_only=True)
class SpeechRequest(TaskRequest[Transcript]):
    samples: Samples
    """No more than the model reads at once."""
    offset: int
    """The samples of the file before these."""
    options: SpeechOptions
    likely_language: str | None = None
