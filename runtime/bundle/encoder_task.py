"""What an encoder's checkpoint is for. Bundles and replicas share this, so it imports no torch."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveInt

from attendant.core.validation import Frozen

Task = Literal[
    "embedding", "classification", "fill-mask", "entities", "answer", "image-classification"
]
Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
"""By sentence-transformers' names."""

TASKS: dict[str, Task] = {
    "ForSequenceClassification": "classification",
    "ForTokenClassification": "entities",
    "ForQuestionAnswering": "answer",
    "ForImageClassification": "image-classification",
    "ForImageClassificationWithTeacher": "image-classification",
    "ForMaskedLM": "fill-mask",
    "ForPreTraining": "fill-mask",
}
"""By the ending of the class's name in transformers."""


class Embedding(Frozen):
    """How a sentence's vector is made of its tokens' states."""

    pooling: tuple[Pooling, ...] = ("mean",)
    normalize: bool = False
    prompt: str = ""
    """What precedes a text for which no prompt is named."""
    prompts: dict[str, str] | None = None
    """By their names. None in a bundle from before format 5, which did not keep them."""
    default_prompt_name: str | None = None
    pools_prompt: bool = True
    dimensions: PositiveInt | None = None
    """If only so many of its first numbers are used."""


class Header(BaseModel):
    """The keys of `config.json` that say what a checkpoint is."""

    model_config = ConfigDict(protected_namespaces=())

    model_type: str
    architectures: list[str] | None = None
    id2label: dict[int, str] | None = None
    num_labels: PositiveInt = 2
    problem_type: str | None = None

    @property
    def task(self) -> Task | None:
        names = self.architectures or ()
        return next((TASKS[end] for name in names for end in TASKS if name.endswith(end)), None)

    @property
    def labels(self) -> tuple[str, ...]:
        named = self.id2label or {}
        count = len(named) or self.num_labels
        return tuple(named.get(index, f"LABEL_{index}") for index in range(count))
