"""The tasks that an encoder can serve, and an embedding model's settings."""

from typing import Literal

from pydantic import PositiveInt

from attendant.core.validation import Frozen

Task = Literal[
    "embedding", "classification", "fill-mask", "entities", "answer", "image-classification"
]
Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
"""The pooling modes, under sentence-transformers' names."""


class Embedding(Frozen):
    """How an embedding model turns a text into a vector: its prompts, pooling and normalization."""

    pooling: tuple[Pooling, ...] = ("mean",)
    normalize: bool = False
    prompt: str = ""
    """The prefix of a text for which no prompt is named."""
    prompts: dict[str, str] | None = None
    """The named prompts. None in a bundle of format 4, which did not keep them."""
    default_prompt_name: str | None = None
    pools_prompt: bool = True
    dimensions: PositiveInt | None = None
    """If set, vectors are truncated to this many dimensions."""
