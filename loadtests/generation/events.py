"""Read a streamed completion."""

import json
from typing import Any


def usage_of(stream: bytes) -> dict[str, Any]:
    """Raises unless the stream came to its proper end."""
    *_, last, done = stream.strip().split(b"\n\n")
    if done != b"data: [DONE]":
        raise RuntimeError(f"the stream ended with {done!r}")
    usage: dict[str, Any] = json.loads(last.removeprefix(b"data: "))["usage"]
    return usage
