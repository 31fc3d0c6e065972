"""The generation task's request and outputs. They travel pickled between Ray actors."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from attendant.core.warnings import ResultWarning
from attendant.runtime.chat.reply_format import ToolChoice
from attendant.runtime.chat.reply_parser import CallDelta
from attendant.runtime.chat_template import Conversation
from attendant.runtime.detokenizer import OutputToken
from attendant.runtime.engine.request import SearchOptions
from attendant.service.tasks.model import TaskRequest

RawPrompt = str | Sequence[int] | Conversation
"""A prompt as the user sent it: a text, token ids, or the messages of a chat."""
FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True, kw_only=True)
class GenerationRequest(TaskRequest["GenerationOutput"]):
    prompts: Sequence[RawPrompt]
    n: int
    """The number of choices for each prompt."""
    search: SearchOptions
    seed: int | None
    min_tokens: int
    min_length: int
    max_tokens: int | None
    default_max_tokens: int | None
    """Applies if neither the request nor the model sets a limit. None allows a full context."""
    stop: Sequence[str]
    json_schema: Mapping[str, object] | None
    echo: bool
    tenant: str
    stop_tokens: Collection[int] = ()
    tool_choice: ToolChoice = field(default_factory=ToolChoice)

    @property
    def wants_logprobs(self) -> bool:
        return bool(self.search.sampling and self.search.sampling.log_probs is not None)

    def routing_text(self) -> str:
        """The first prompt. A chat's text only grows at its end from one turn to the next."""
        prompt = self.prompts[0]
        if isinstance(prompt, Conversation):
            return "".join(map(str, (*prompt.tools, *prompt.messages)))
        if isinstance(prompt, str):
            return prompt
        # Two characters a token, so that a block of the router is a block of the prefix cache.
        return bytes(token % 256 for token in prompt).hex()


@dataclass(frozen=True, slots=True)
class ChoiceDelta:
    """The text and tokens that one choice has gained since its previous delta."""

    index: int
    """The choice's number. The `n` choices of the first prompt come first."""
    text: str
    tokens: Sequence[OutputToken]
    finish_reason: FinishReason | None
    warnings: Sequence[ResultWarning]
    """Only the last delta of a choice has any."""
    token_bytes: Mapping[int, bytes]
    """If logprobs are wanted: the bytes of each token and of its alternatives, by token id."""
    reasoning: str = ""
    calls: Sequence[CallDelta] = ()


@dataclass(frozen=True, slots=True)
class TokenCounts:
    """A request's last output. A prompt counts once, however many choices it has."""

    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    reasoning_tokens: int
    """Those of the completion tokens that are reasoning."""


GenerationOutput = ChoiceDelta | TokenCounts


def prompt_size(prompt: RawPrompt) -> int:
    """The prompt's length in characters, or in tokens if it is token ids."""
    return len(prompt.text() if isinstance(prompt, Conversation) else prompt)
