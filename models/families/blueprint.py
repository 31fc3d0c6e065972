"""What a family has to say about a checkpoint."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from attendant.models.transformer.config import TransformerConfig


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    config: TransformerConfig
    weights: Mapping[str, tuple[str, ...]]
    """For each of our weights, the checkpoint's weights that are stacked to make it."""
    start_tokens: tuple[int, ...]
    """What the decoder reads before it writes."""
    end_token: int
    prompts: Mapping[str, str]
    """For each language pair that the checkpoint declares ("en-de"), what precedes the text."""


Family = Callable[[str, Collection[str]], Blueprint]
"""From the text of `config.json` and the names of the checkpoint's weights."""
