"""Reads a config's `rope_parameters`: the rotary positions, and how they are scaled."""

import math
from typing import Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from attendant.models.transformer.config import Rotary

LayerType = Literal["full_attention", "sliding_attention"]


class RopeSettings(BaseModel):
    """`dynamic` scaling is not among them: it changes with each token, so keys cannot be cached."""

    rope_type: Literal["default", "linear", "llama3", "yarn", "longrope"]
    rope_theta: PositiveFloat
    partial_rotary_factor: float = Field(1, gt=0, le=1)
    factor: PositiveFloat | None = None
    original_max_position_embeddings: PositiveInt | None = None
    low_freq_factor: PositiveFloat = 1
    high_freq_factor: PositiveFloat = 4
    beta_slow: PositiveFloat = 1
    beta_fast: PositiveFloat = 32
    short_factor: tuple[PositiveFloat, ...] = ()
    long_factor: tuple[PositiveFloat, ...] = ()
    attention_factor: PositiveFloat | None = None
    truncate: Literal[True] = True
    mscale_all_dim: None = None

    def rotary(self, max_positions: int) -> Rotary:
        base, share = self.rope_theta, self.partial_rotary_factor
        trained = self.original_max_position_embeddings or max_positions
        factor = self.factor or max_positions / trained
        stretch = math.log(max(factor, 1))
        match self.rope_type:
            case "default":
                return Rotary(base, share=share)
            case "linear":
                return Rotary(base, factor, share=share)
            case "llama3":
                turns = self.low_freq_factor, self.high_freq_factor
                return Rotary(base, factor, "llama3", trained, turns, share=share)
            case "yarn":
                amplitude = self.attention_factor or 1 + stretch / 10
                turns = self.beta_slow, self.beta_fast
                return Rotary(base, factor, "yarn", trained, turns, amplitude, share=share)
            case "longrope":
                return Rotary(
                    base,
                    scaling="longrope",
                    trained_positions=trained,
                    amplitude=self.attention_factor or math.sqrt(1 + stretch / math.log(trained)),
                    short_factors=self.short_factor,
                    long_factors=self.long_factor,
                    share=share,
                )

    def context(self, max_positions: int) -> int:
        """Qwen's checkpoints get a longer context by a YaRN factor alone."""
        if self.rope_type != "yarn" or not self.factor:
            return max_positions
        trained = self.original_max_position_embeddings or max_positions
        return max(max_positions, int(trained * self.factor))
