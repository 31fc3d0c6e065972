"""The hyperparameters of a training run, and their presets."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from attendant.core.validation import Frozen
from attendant.models.transformer.config import HEAD_MULTIPLE

Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Settings(Frozen):
    """The defaults are the paper's base model."""

    model_config = ConfigDict(allow_inf_nan=False)

    layers: Count = Field(6, description="Of the encoder, and of the decoder.")
    width: int = Field(512, ge=1, description="Of a token's vector.")
    heads: Count = Field(8, description="Of each attention.")
    feed_forward: Count = Field(2048, description="The inner width of a feed-forward sublayer.")
    positions: Literal["sinusoidal", "learned"] = Field(
        "sinusoidal", description="sinusoidal or learned."
    )
    vocabulary: int = Field(37_000, ge=8, description="Subwords, for both languages together.")
    max_tokens: int = Field(256, ge=16, le=4096, description="In a sentence.")
    dropout: Share = Field(0.1, description="Of embeddings, and of each sublayer's output.")
    label_smoothing: Share = Field(0.1, description="The share that is spread over all tokens.")
    batch_tokens: Count = Field(25_000, description="On either side of a step, with padding.")
    learning_rate: float = Field(7e-4, gt=0, description="Its peak, at the end of the warm-up.")
    warmup_steps: Count = Field(4000, description="The rate then falls as 1 / sqrt(step).")
    seed: int = Field(0, ge=0, lt=2**63, description="For weights, batches and dropout.")
    steps: Count = Field(100_000, description="In all. Raise it to train a finished model on.")
    checkpoint_steps: Count = Field(1500, description="Validate and save this often.")
    average: Count = Field(5, description="How many of the last checkpoints are averaged.")

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % (HEAD_MULTIPLE * self.heads):
            raise ValueError(
                f"{self.heads} heads cannot share a width of {self.width}: "
                f"each needs a multiple of {HEAD_MULTIPLE}"
            )
        return self


ADJUSTABLE = frozenset({"steps", "checkpoint_steps", "average"})
"""These alone may change when a run is resumed."""

PRESETS = {
    "tiny": Settings(
        layers=3,
        width=128,
        heads=4,
        feed_forward=512,
        vocabulary=4000,
        batch_tokens=1200,
        learning_rate=2.5e-3,
        warmup_steps=400,
        steps=2000,
        checkpoint_steps=100,
    ),
    "base": Settings(),
    "big": Settings(
        width=1024,
        heads=16,
        feed_forward=4096,
        dropout=0.3,
        learning_rate=5e-4,
        steps=300_000,
        checkpoint_steps=600,
        average=20,
    ),
}
