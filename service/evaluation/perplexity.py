"""Have a server score a text, and work out its perplexity."""

import math
import statistics
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from attendant.core.errors import InvalidRequestError
from attendant.service.evaluation.remote import post_all

PASSAGES_PER_REQUEST = 4


@dataclass(frozen=True)
class Perplexity:
    model: str
    tokens: int
    """How many tokens were scored: all but the first of each passage."""
    perplexity: float


def passages(lines: Sequence[str], characters: int) -> Iterator[str]:
    """Cut lines into passages of up to `characters`, at a line's end if possible, or at a space."""
    text, start = unicodedata.normalize("NFC", "\n".join(filter(None, lines))), 0
    while len(text) - start > characters:
        limit = start + characters
        gaps = (text.rfind(gap, start + 1, limit + 1) for gap in "\n ")
        gap = next((place for place in gaps if place >= 0), None)
        yield text[start : gap or limit]
        start = gap + 1 if gap else limit
    yield text[start:]


def measure(url: str, texts: Sequence[str], model: str | None) -> Perplexity:
    def read(answer: Any) -> list[tuple[str, list[float]]]:
        return [(answer["model"], c["logprobs"]["token_logprobs"][1:]) for c in answer["choices"]]

    options = {"model": model, "max_tokens": 0, "echo": True, "logprobs": 0}
    scored = post_all(
        url,
        "/v1/completions",
        texts,
        unit="passages",
        per_request=PASSAGES_PER_REQUEST,
        body=lambda part: {"prompt": part, **options},
        read=read,
        too_long="lower --passage",
    )
    if not (log_probs := [each for _, passage in scored for each in passage]):
        raise InvalidRequestError("no passage has a second token, so there is nothing to score")
    return Perplexity(scored[0][0], len(log_probs), math.exp(-statistics.fmean(log_probs)))
