"""The reference model that an encoder's bundle is verified against, as transformers runs it."""

import copy
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from attendant.core.errors import CheckpointError, quote_all
from attendant.export.images import load_processor, load_video_processor
from attendant.export.reference import load_model, load_tokenizer, loading
from attendant.models.checkpoint import EncoderCheckpoint
from attendant.models.families import DETECTORS
from attendant.runtime.bundle.encoder import VISION_TASKS, EncoderTask

LOADERS: dict[EncoderTask, str] = {
    "embedding": "AutoModel",
    "classification": "AutoModelForSequenceClassification",
    "fill-mask": "AutoModelForMaskedLM",
    "entities": "AutoModelForTokenClassification",
    "answer": "AutoModelForQuestionAnswering",
    "image-classification": "AutoModelForImageClassification",
    "video-classification": "AutoModelForVideoClassification",
    "detection": "AutoModelForObjectDetection",
}
UNLIMITED = 10**6
"""A `model_max_length` above this is transformers' way to say that there is no limit."""


class TraceableModel(torch.nn.Module):
    """Wraps a transformers model to take positional tensors and return one, as tracing needs."""

    def __init__(self, model: torch.nn.Module, names: list[str], task: EncoderTask) -> None:
        super().__init__()
        self.model, self.names, self._task = model, names, task

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        outputs = self.model(**dict(zip(self.names, inputs, strict=True)))
        if self._task == "answer":
            return torch.stack([outputs.start_logits, outputs.end_logits], dim=-1)
        if self._task == "detection":  # The last class is for no object.
            return torch.cat([outputs.pred_boxes, outputs.logits.softmax(dim=-1)[..., :-1]], dim=-1)
        scores: torch.Tensor = outputs[
            "last_hidden_state" if self._task == "embedding" else "logits"
        ]
        return scores


class ReferenceEncoder:
    def __init__(self, checkpoint: EncoderCheckpoint, scratch: Path) -> None:
        self._folder, self._task = checkpoint.folder, checkpoint.task
        self._family, self._is_plain = checkpoint.header.model_type, checkpoint.model is None
        self._scratch, self._score = scratch, checkpoint.logit_score
        self._loader = "AutoModelForCausalLM" if self._score else LOADERS[self._task]
        if self._family == "t5" and self._task == "embedding":
            self._loader = "T5EncoderModel"

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = load_tokenizer(self._folder)
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise CheckpointError(f"{self._folder} needs a tokenizer.json, which it does not have")
        return tokenizer

    @cached_property
    def processor(self) -> Any:
        is_video = self._task == "video-classification"
        return (load_video_processor if is_video else load_processor)(self._folder)

    @cached_property
    def model(self) -> Any:
        load = DETECTORS.get(self._family) or getattr(transformers, self._loader).from_pretrained
        # A trace needs the weights in memory.
        model, missing = load_model(load, self._folder, None if self._is_plain else self._scratch)
        if self._is_plain and missing:
            raise CheckpointError(f"{self._folder} lacks the weights {quote_all(missing)}")
        if hasattr(model.config, "use_cache"):
            model.config.use_cache = False
        return model

    @property
    def has_segments(self) -> bool:
        is_given = "token_type_ids" in self.tokenizer.model_input_names
        return is_given and getattr(self.model.config, "type_vocab_size", 2 * self._is_plain) > 1

    def rendered(self, query: str, document: str) -> str:
        """A pair as a decoder that reranks reads it: in its chat template."""
        assert self._score is not None
        parts = {"system": self._score.instruction, "query": query, "document": document}
        messages = [{"role": role, "content": text} for role, text in parts.items()]
        with loading(self._folder):
            return str(
                self.tokenizer.apply_chat_template(
                    messages if self._score.instruction else messages[1:],
                    tokenize=False,
                    add_generation_prompt=self._score.adds_generation_prompt,
                )
            )

    def most_tokens(self) -> int | None:
        most: int = self.tokenizer.model_max_length
        return most if most < UNLIMITED else None

    def positions(self) -> int | None:
        """The context length. RoBERTa's position table starts after its row for padding."""
        count = getattr(self.model.config, "max_position_embeddings", None) or 0
        table = getattr(
            getattr(self.model.base_model, "embeddings", None), "position_embeddings", None
        )
        padding = getattr(table, "padding_idx", None)
        return count - (0 if padding is None else padding + 1) if count > 0 else None

    def scoring(self) -> TraceableModel:
        """One to trace is a fresh copy, since BigBird changes itself on reading a short text."""
        if not self._is_plain:
            return TraceableModel(self.model, self._names, self._task)
        tensors = [*self.model.parameters(), *self.model.buffers()]
        model = copy.deepcopy(self.model, {id(tensor): tensor for tensor in tensors})
        return TraceableModel(model, self._names, self._task).eval()

    def scores(self, offered: Mapping[str, NDArray[Any]]) -> NDArray[np.float32]:
        """The logits as [1 or tokens, outputs], or an embedding model's hidden states."""
        with torch.no_grad():
            scores: NDArray[np.float32] = self.scoring()(*self.tensors(offered)).numpy()
        if self._score:
            yes, *no = scores[0, -1, list(self._score.tokens)]
            return np.array([[yes - sum(no)]], np.float32)
        return scores.reshape(-1, scores.shape[-1])

    def attention(self, offered: Mapping[str, NDArray[Any]]) -> NDArray[np.float32]:
        inputs = dict(zip(self._names, self.tensors(offered), strict=True))
        with torch.no_grad():
            return torch.cat(self.model(**inputs, output_attentions=True).attentions).numpy()

    def tensors(self, offered: Mapping[str, NDArray[Any]]) -> tuple[torch.Tensor, ...]:
        return tuple(torch.from_numpy(offered[name]) for name in self._names)

    @property
    def _names(self) -> list[str]:
        if self._task in VISION_TASKS:
            return ["pixel_values"]
        return (
            list(self.tokenizer.model_input_names)
            if self._is_plain or self.has_segments
            else ["input_ids"]
        )
