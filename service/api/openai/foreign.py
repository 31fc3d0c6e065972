"""OpenAI's fields that Attendant does not act on. None is ignored if it could change the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from attendant.core.errors import InvalidRequestError


@dataclass(frozen=True)
class Foreign:
    harmless: Sequence[str] = ()
    """With any value."""
    neutral: Mapping[str, Sequence[object]] = field(default_factory=dict)
    """With these values or null, a field asks for nothing."""

    def remove_from(self, body: Mapping[str, object]) -> dict[str, object]:
        for name, values in self.neutral.items():
            if body.get(name) not in (None, *values):
                raise unsupported(name)
        return {k: v for k, v in body.items() if k not in self.harmless and k not in self.neutral}


def unsupported(name: str, what: str | None = None) -> InvalidRequestError:
    return InvalidRequestError(
        f"{what or name} is not supported; leave it out", param=name, code="unsupported_parameter"
    )


COMPLETION = Foreign(["user"], {"suffix": [""], "best_of": [1]})
CHAT = Foreign(
    [
        "user",
        "metadata",
        "safety_identifier",
        "service_tier",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "parallel_tool_calls",
    ],
    {
        "tools": [[]],
        "tool_choice": ["none", "auto"],
        "functions": [[]],
        "function_call": ["none", "auto"],
        "modalities": [["text"]],
        "audio": [],
        "store": [False],
        "reasoning_effort": ["none"],
        "verbosity": ["medium"],
        "web_search_options": [],
        "moderation": [],
    },
)
MESSAGE = Foreign(
    ["annotations", "parsed"],
    {"tool_calls": [[]], "tool_call_id": [], "function_call": [], "audio": [], "refusal": []},
)
TEXT_PART = Foreign(["prompt_cache_breakpoint"])
STREAM_OPTIONS = Foreign(["include_obfuscation"])
