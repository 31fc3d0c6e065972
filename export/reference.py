"""The reference model that a bundle is verified against: the checkpoint in transformers."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import accelerate
import numpy as np
import tokenizers
import torch
import transformers
from numpy.typing import NDArray

from attendant.core.errors import CheckpointError, first_line
from attendant.export.language_tags import madlad_languages, opus_languages, token_languages
from attendant.export.sentencepiece_model import rebuild_tokenizer
from attendant.models.training.translation.checkpoint import read_trained
from attendant.models.weights import read_weights
from attendant.runtime.backends.attention import Weights
from attendant.runtime.backends.base import EncoderInput
from attendant.runtime.bundle.files import Side
from attendant.runtime.bundle.generation_config import read_settings
from attendant.runtime.bundle.transformer import Chat, Languages
from attendant.runtime.chat_template import Message

TOKENIZER_FILES = ("tokenizer.json", "*.model", "*.spm", "merges.txt", "vocab.txt")
LOADERS = {"whisper": "AutoModelForSpeechSeq2Seq", "imagegpt": "ImageGPTForCausalImageModeling"}
LOADED_WEIGHTS = 2**29
"""A model with more parameters is not loaded whole."""


class ReferenceWeights:
    """Gives a checkpoint's logits, as transformers does. The weights load on first use."""

    def __init__(self, folder: Path, scratch: Path | None = None) -> None:
        self._folder, self._scratch = folder, scratch
        with loading(folder):
            self._config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)

    def logits(self, source: EncoderInput, target: Sequence[int]) -> NDArray[np.float32]:
        """Returns [target tokens, vocabulary]. A decoder-only model's source is empty."""
        logits: NDArray[np.float32] = self._run(source, target).logits[0].numpy()
        return logits

    def attention(self, source: EncoderInput, target: Sequence[int]) -> dict[Side, Weights]:
        outputs = self._run(source, target, output_attentions=True)
        names: dict[Side, str] = (
            {side: f"{side}_attentions" for side in get_args(Side)}
            if len(source)
            else {"decoder": "attentions"}
        )
        return {side: torch.cat(outputs[name]).numpy() for side, name in names.items()}

    def largest_state(self, tokens: Sequence[int]) -> float:
        """The largest magnitude in a decoder's residual stream."""
        states = self._run([], tokens, output_hidden_states=True).hidden_states
        return max(float(each.abs().max()) for each in states)

    def unload(self) -> None:
        """Free the weights, to make room for the bundle's."""
        vars(self).pop("_model", None)

    def _run(self, source: EncoderInput, target: Sequence[int], **options: bool) -> Any:
        model = self._model
        if not len(source):
            inputs = {"input_ids": torch.tensor([target])}
        else:
            read = torch.from_numpy(np.array([source]))
            if read.is_floating_point():
                read = read.reshape(1, -1, self._config.num_mel_bins).mT
            inputs = {model.main_input_name: read, "decoder_input_ids": torch.tensor([target])}
        with torch.inference_mode():
            return model(**inputs, use_cache=False, **options)

    @cached_property
    def _model(self) -> Any:
        usual = (
            "AutoModelForSeq2SeqLM" if self._config.is_encoder_decoder else "AutoModelForCausalLM"
        )
        loader = getattr(transformers, LOADERS.get(self._config.model_type, usual))
        return load_model(loader.from_pretrained, self._folder, self._scratch)[0]


class ReferenceModel(ReferenceWeights):
    """Also gives a text model's tokenizer, special tokens and languages."""

    def __init__(self, folder: Path, scratch: Path | None = None) -> None:
        self._tokenizer = load_tokenizer(folder)
        super().__init__(folder, scratch)
        self._vocabulary: int = self._config.get_text_config().vocab_size
        self.generation_settings = read_settings(folder)
        if self._config.model_type == "t5":
            _correct_unknown_token(self._tokenizer)
        self.unknown_token: int | None = self._tokenizer.unk_token_id
        """The id of `<unk>` in the output vocabulary."""
        if self._target_ids:
            self.unknown_token = self._target_ids.get(self._tokenizer.unk_token)

    def end_tokens(self, own: int | None) -> list[int]:
        """The family's `own` end token, if any, and all that the checkpoint's files name."""
        stated: Any = self.generation_settings.get("eos_token_id")
        others = self._config.get_text_config().eos_token_id, self._tokenizer.eos_token_id
        holders: list[Any] = [stated, *others] if own is None else [own, stated]
        named = np.hstack(holders).tolist()
        valid = (t for t in dict.fromkeys(named) if t == own or t in range(self._vocabulary))
        if not (ends := [token for token in valid if token is not None]):
            raise CheckpointError(f"{self._folder} names no eos_token_id within its vocabulary")
        return ends

    def start_tokens(self, own: tuple[int, ...], forced: int | None) -> tuple[int, ...]:
        """The decoder's prefill. It has BART's forced `<s>`, but no forced language token."""
        stated: Any = self.generation_settings.get("decoder_start_token_id")
        start = (stated,) if own and stated in range(self._vocabulary) else own
        is_chosen = self._config.model_type in ("m2m_100", "mbart")
        return start if forced is None or is_chosen else (*start, forced)

    def banned_tokens(self) -> tuple[int, ...]:
        """Marian's padding token is untrained, and its logit may be the highest."""
        return (self._config.pad_token_id,) if self._config.model_type == "marian" else ()

    def languages(self) -> Languages | None:
        tokenizer, family = self._tokenizer, self._config.model_type
        if trained := read_trained(self._folder):
            return Languages(sources={trained.source: None}, targets={trained.target: None})
        if family == "marian":
            return opus_languages(tokenizer.source_lang, tokenizer.target_lang, self._ids)
        if family == "m2m_100":
            return token_languages(self._ids, self.encode(""))
        if family == "mbart":
            return self._mbart_languages()
        if family == "t5":
            return madlad_languages(self._ids)
        return Languages() if family == "bart" else None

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
        backend = getattr(self._tokenizer, "backend_tokenizer", None) or self._rebuilt_tokenizer()
        text: str = unpadded(backend).to_str()
        return text

    def target_tokenizer_json(self) -> str | None:
        """The output's own tokenizer, if there is one. Marian has one for each side."""
        model = getattr(self._tokenizer, "spm_target", None)
        if model is None:
            return None
        text: str = self._rebuilt(model, self._target_ids or self._ids).to_str()
        return text

    def encode(self, text: str, *, target: bool = False) -> list[int]:
        """Tokenize a text. With `target`, use the output's own tokenizer if there is one."""
        if target and hasattr(self._tokenizer, "spm_target"):
            return list(self._tokenizer(text_target=text).input_ids)
        return list(self._tokenizer(text).input_ids)

    def comparable(self, text: str, *, target: bool = False) -> str:
        """The part of a text that a bundle must tokenize alike: for Marian, only known words.

        SentencePiece makes one token of a run of unknown characters, and Marian's may know some.
        """
        if self._config.model_type != "marian":
            return text
        unknown = self.unknown_token if target else self._tokenizer.unk_token_id
        words = text.split(" ")
        return " ".join(word for word in words if unknown not in self.encode(word, target=target))

    def decode(self, ids: list[int]) -> str:
        """Detokenize the model's output."""
        if self._target_ids:
            # transformers would skip the tokens that have a special one's number in the source.
            pieces = map(self._tokenizer.decoder.get, ids)
            kept = [piece for piece in pieces if piece not in self._tokenizer.all_special_tokens]
            return str(self._tokenizer.spm_target.decode_pieces(kept))
        # Only some checkpoints of M2M100 say that its languages are special tokens.
        languages = getattr(self._tokenizer, "id_to_lang_token", ())
        ids = [token for token in ids if token not in languages]
        return str(
            self._tokenizer.decode(
                ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
        )

    def _mbart_languages(self) -> Languages:
        """A checkpoint that forces one language's token, as many-to-one does, writes only that."""
        added = self.encode("")
        languages = token_languages(
            self._ids, added, self.generation_settings.get("forced_bos_token_id")
        )
        if languages.default_source == added[-1]:
            raise CheckpointError(
                f"{self._folder} names a text's language after the text, as the first mBART did; "
                "only mBART-50's layout is supported"
            )
        return languages

    def _rebuilt_tokenizer(self) -> tokenizers.Tokenizer:
        tokenizer = self._tokenizer
        model = getattr(tokenizer, "spm_source", None) or getattr(tokenizer, "sp_model", None)
        if model is None:
            raise CheckpointError(f"{self._folder} needs a tokenizer.json or a SentencePiece model")
        return self._rebuilt(model, self._ids)

    def _rebuilt(self, model: Any, ids: Mapping[str, int]) -> tokenizers.Tokenizer:
        """A fast tokenizer, from a SentencePiece model and the id of each of its pieces."""
        tokenizer, added = self._tokenizer, self.encode("")
        names = {token: name for name, token in self._ids.items() if token in added}
        *before, end = (names[token] for token in added)
        special = [
            *tokenizer.all_special_tokens,
            *getattr(tokenizer, "lang_token_to_id", ()),
            *(name for name in ids if name.startswith(">>") and name.endswith("<<")),
        ]
        return rebuild_tokenizer(
            model.serialized_model_proto(),
            ids,
            [name for name in special if name in ids],
            tokenizer.unk_token,
            [*before, "$A", end],
        )

    @property
    def _target_ids(self) -> dict[str, int]:
        """Marian's `target_vocab.json`. Empty if both sides have one vocabulary."""
        return getattr(self._tokenizer, "target_encoder", {})

    @cached_property
    def _ids(self) -> dict[str, int]:
        """The id of each token, with M2M100's language tokens, which its vocabulary leaves out."""
        return {**self._tokenizer.get_vocab(), **getattr(self._tokenizer, "lang_token_to_id", {})}


def load_model(
    load: Callable[..., Any], folder: Path, scratch: Path | None
) -> tuple[Any, list[str]]:
    """A model of transformers in fp32, and the names of the weights that its checkpoint lacks.

    Given `scratch`, a large one stays on disk, and each of its modules reads its weights when it
    runs. Those that transformers converts, such as experts, are written there first.
    """
    stored = read_weights(folder).values()
    options: dict[str, object] = {"dtype": torch.float32}
    if is_offloaded := scratch and sum(weight.numel() for weight in stored) > LOADED_WEIGHTS:
        # In any other type than its own, all of the checkpoint would be read now.
        own = max(stored, key=torch.numel).dtype
        options = {"dtype": own, "device_map": {"": "disk"}, "offload_folder": scratch}
    with loading(folder):
        model, report = load(
            folder,
            trust_remote_code=False,
            attn_implementation="eager",
            output_loading_info=True,
            **options,
        )
    return _in_fp32(model) if is_offloaded else model, sorted(report["missing_keys"])


def _in_fp32(offloaded: Any) -> Any:
    """Have a model convert its weights as it reads them, and undo the rounding of its constants."""
    config = offloaded.config
    config.dtype = config.get_text_config().dtype = torch.float32
    with accelerate.init_empty_weights():
        exact = type(offloaded)(config)
    buffers = dict(torch.nn.Module.float(offloaded).named_buffers())
    for name, buffer in exact.named_buffers():
        buffers[name].copy_(buffer)
    return offloaded


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Silence transformers, and turn its failures in the block into a `CheckpointError`."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("accelerate").setLevel(logging.ERROR)
    try:
        yield
    except Exception as error:  # transformers has no base class for a bad checkpoint.
        raise CheckpointError(f"transformers cannot load {folder}: {first_line(error)}") from None


def load_tokenizer(folder: Path) -> Any:
    # Without these files, transformers makes up an empty vocabulary.
    if not any(any(folder.glob(pattern)) for pattern in TOKENIZER_FILES):
        raise CheckpointError(f"{folder} has no tokenizer (tokenizer.json or spiece.model)")
    with loading(folder), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*sacremoses")  # Marian's asks for it, unused.
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def _correct_unknown_token(tokenizer: Any) -> None:
    """Use the real `<unk>`. transformers assumes id 2 for any T5, which in MADLAD is `</s>`."""
    backend, unknown = getattr(tokenizer, "backend_tokenizer", None), tokenizer.unk_token_id
    if backend and isinstance(backend.model, tokenizers.models.Unigram) and unknown is not None:
        model = json.loads(backend.to_str())["model"]
        if model["unk_id"] != unknown:
            pieces = [(piece, score) for piece, score in model["vocab"]]
            backend.model = tokenizers.models.Unigram(pieces, unknown, model["byte_fallback"])


def unpadded(tokenizer: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """A copy without the padding and truncation that training may have left on."""
    copy = tokenizers.Tokenizer.from_str(tokenizer.to_str())
    copy.no_padding()
    copy.no_truncation()
    return copy
