"""A checkpoint as transformers reads it: the reference that a bundle is held to."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from numpy.typing import NDArray

from attendant.models.errors import CheckpointError, first_line

TOKENIZER_FILES = ("tokenizer.json", "*.model")


class Original:
    def __init__(self, folder: Path) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        # Without these files, transformers makes up an empty vocabulary.
        if not any(any(folder.glob(pattern)) for pattern in TOKENIZER_FILES):
            raise CheckpointError(f"{folder} has no tokeniser (tokenizer.json or spiece.model)")
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False
            )
            self._model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
                folder, dtype=torch.float32, trust_remote_code=False
            )
        except Exception as error:  # transformers has no base class for a bad checkpoint.
            raise CheckpointError(
                f"transformers cannot load {folder}: {first_line(error)}"
            ) from None
        self.unknown_token: int | None = self._tokenizer.unk_token_id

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

    @torch.inference_mode()
    def logits(self, source: Sequence[int], target: Sequence[int]) -> NDArray[np.float32]:
        """[target tokens, vocabulary]"""
        output = self._model(
            input_ids=torch.tensor([source]),
            decoder_input_ids=torch.tensor([target]),
            use_cache=False,
        )
        logits: NDArray[np.float32] = output.logits[0].numpy()
        return logits
