"""A checkpoint as transformers reads it: the reference that a bundle is held to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from numpy.typing import NDArray

from attendant.export.bundle import Chat
from attendant.export.runtime.chat import Message
from attendant.models.errors import CheckpointError, first_line

TOKENIZER_FILES = ("tokenizer.json", "*.model", "merges.txt")


class Original:
    """Its weights load when they are first needed, by when the exporter has let go of its own."""

    def __init__(self, folder: Path) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        # Without these files, transformers makes up an empty vocabulary.
        if not any(any(folder.glob(pattern)) for pattern in TOKENIZER_FILES):
            raise CheckpointError(f"{folder} has no tokeniser (tokenizer.json or spiece.model)")
        self._folder = folder
        with self._loading():
            self._config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False
            )
        self.unknown_token: int | None = self._tokenizer.unk_token_id

    def end_tokens(self) -> list[int]:
        """A chat model's end of a turn may be named in any one of three files."""
        holders: list[Any] = [self._config, self._tokenizer]
        if (self._folder / "generation_config.json").exists():
            with self._loading():
                holders.insert(0, transformers.GenerationConfig.from_pretrained(self._folder))
        named = np.hstack([holder.eos_token_id for holder in holders]).tolist()
        if not (ends := [t for t in dict.fromkeys(named) if t in range(self._config.vocab_size)]):
            raise CheckpointError(f"{self._folder} names no eos_token_id within its vocabulary")
        return ends

    def chat(self) -> Chat | None:
        template = self._tokenizer.chat_template
        template = template.get("default") if isinstance(template, dict) else template
        if not template:
            return None
        named = self._tokenizer.special_tokens_map.items()
        return Chat(template=template, tokens={k: v for k, v in named if isinstance(v, str)})

    def render(self, messages: Sequence[Message]) -> str:
        return str(
            self._tokenizer.apply_chat_template(
                [dict(message) for message in messages], tokenize=False, add_generation_prompt=True
            )
        )

    def tokenizer_json(self) -> str:
        """The tokeniser, without the padding and truncation that training may have left on."""
        copy = tokenizers.Tokenizer.from_str(self._tokenizer.backend_tokenizer.to_str())
        copy.no_padding()
        copy.no_truncation()
        text: str = copy.to_str()
        return text

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer(text).input_ids)

    def decode(self, ids: list[int]) -> str:
        return str(
            self._tokenizer.decode(
                ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
        )

    def logits(self, source: Sequence[int], target: Sequence[int]) -> NDArray[np.float32]:
        """[target tokens, vocabulary]. A decoder's source is empty."""
        model = self._model
        inputs = {"input_ids": torch.tensor([source or target])}
        if source:
            inputs["decoder_input_ids"] = torch.tensor([target])
        with torch.inference_mode():
            logits: NDArray[np.float32] = model(**inputs, use_cache=False).logits[0].numpy()
        return logits

    @cached_property
    def _model(self) -> Any:
        loader = (
            transformers.AutoModelForSeq2SeqLM
            if self._config.is_encoder_decoder
            else transformers.AutoModelForCausalLM
        )
        with self._loading():
            return loader.from_pretrained(
                self._folder, dtype=torch.float32, trust_remote_code=False
            )

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # transformers has no base class for a bad checkpoint.
            raise CheckpointError(
                f"transformers cannot load {self._folder}: {first_line(error)}"
            ) from None
