"""Reads a sentence-transformers checkpoint's modules: pooling, dense layers, prompts and scores."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    RootModel,
    ValidationError,
)

from attendant.core.errors import CheckpointError, bad_config
from attendant.models.families import ENCODERS
from attendant.models.families.blueprint import CheckpointHeader
from attendant.models.families.llama import LLAMAS
from attendant.models.transformer.config import HeadLayer
from attendant.runtime.bundle.encoder import Embedding, Pooling

OLD_SWITCHES: dict[str, Pooling] = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
DENSE_ACTIVATIONS: dict[str, Literal["tanh", "relu", "gelu"] | None] = {
    "Tanh": "tanh",
    "ReLU": "relu",
    "GELU": "gelu",
    "Identity": None,
}
READING_FILES = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
"""sentence-transformers takes the first that it finds."""

Unset = Annotated[dict[str, object] | None, Field(max_length=0)]
Schema = TypeVar("Schema", bound=BaseModel)


@dataclass(frozen=True)
class SentenceModules:
    embedding: Embedding
    dense: dict[str, HeadLayer]
    """The Dense modules in order, by their folders."""
    max_tokens: int | None = None
    lower_case: bool = False


@dataclass(frozen=True)
class LogitScore:
    """A decoder that reranks: it reads a pair in its chat template, and would say yes or no."""

    tokens: tuple[int, ...]
    """The token for yes, and any for no."""
    instruction: str
    """The default prompt, which the template gets as a system message."""
    adds_generation_prompt: bool
    max_tokens: int | None


class _Module(BaseModel):
    path: Annotated[str, Field(pattern=r"^\w*$")]
    type: str

    @property
    def kind(self) -> str:
        """The class's name. A custom class keeps its full path, and so matches none of ours."""
        is_standard = self.type.startswith("sentence_transformers.")
        return self.type.rpartition(".")[2] if is_standard else self.type


class _Pooling(BaseModel):
    model_config = ConfigDict(extra="allow")

    pooling_mode: Pooling | list[Pooling] | None = None
    include_prompt: bool = True

    @property
    def modes(self) -> tuple[Pooling, ...]:
        if isinstance(self.pooling_mode, str):
            return (self.pooling_mode,)
        given = self.model_extra or {}
        old = (mode for key, mode in OLD_SWITCHES.items() if given.get(f"pooling_mode_{key}"))
        return tuple(self.pooling_mode or old) or ("mean",)


class _OfSentence(BaseModel):
    """Requires a Dense or Normalize module to act on the sentence embedding, not on tokens."""

    module_input_name: Literal["sentence_embedding"] = "sentence_embedding"
    module_output_name: Literal["sentence_embedding"] | None = None


class _Dense(_OfSentence):
    in_features: PositiveInt
    out_features: PositiveInt
    bias: bool = True
    activation_function: Annotated[str, Field(pattern=f"({'|'.join(DENSE_ACTIVATIONS)})$")] = "Tanh"
    use_residual: Literal[False] = False

    @property
    def layer(self) -> HeadLayer:
        activation = DENSE_ACTIVATIONS[self.activation_function.rpartition(".")[2]]
        return HeadLayer(self.in_features, self.out_features, activation, bias=self.bias)


class _Reading(BaseModel):
    max_seq_length: PositiveInt | None = None
    do_lower_case: bool = False
    # Each of the rest changes what the model reads, in a way that a bundle does not follow.
    modality_config: dict[Literal["text"], object] = {}
    query_length: None = None
    document_length: None = None
    query_expansion: None = None
    processing_kwargs: Unset = None
    processor_kwargs: Unset = None
    tokenizer_args: Unset = None
    config_kwargs: Unset = None
    config_args: Unset = None


class _LogitScore(BaseModel):
    true_token_id: NonNegativeInt
    false_token_id: NonNegativeInt | None = None


class _ChatReading(_Reading):
    modality_config: dict[Literal["text", "message"], object] = {}  # type: ignore[assignment]
    processing_kwargs: dict[
        Literal["chat_template"], dict[Literal["add_generation_prompt"], bool]
    ] = {}  # type: ignore[assignment]


class _Prompts(BaseModel):
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    truncate_dim: PositiveInt | None = None


def read_sentence_modules(
    folder: Path, header: CheckpointHeader
) -> SentenceModules | LogitScore | None:
    """None unless the checkpoint is an embedder of sentence-transformers, or a decoder that ranks.

    Modules that a bundle cannot reproduce are refused, since leaving them out changes the vectors.
    """
    if not (folder / "modules.json").exists():
        return None
    modules = _read(folder / "modules.json", RootModel[list[_Module]]).root
    kinds = [module.kind for module in modules]
    prompts = _optional(folder / "config_sentence_transformers.json", _Prompts)
    named = {name: prompt or "" for name, prompt in prompts.prompts.items()}
    default = named.get(prompts.default_prompt_name or "", "")
    if kinds == ["Transformer", "LogitScore"] and header.model_type in LLAMAS:
        return _logit_score(folder, modules[1], default)
    is_cross_encoder = kinds == ["Transformer"] and header.task == "classification"
    if is_cross_encoder and default:
        raise CheckpointError(f"{folder} is a cross-encoder with a prompt, which is unsupported")
    if not is_cross_encoder:
        _check_stack(folder, modules, header)
    found = (folder / name for name in READING_FILES if (folder / name).exists())
    reading = _optional(next(found, folder / READING_FILES[0]), _Reading)
    if is_cross_encoder:
        return None
    if normalize := kinds[-1] == "Normalize":
        _optional(folder / modules[-1].path / "config.json", _OfSentence)
    pooling = _read(folder / modules[1].path / "config.json", _Pooling)
    dense = [module.path for module in modules if module.kind == "Dense"]
    return SentenceModules(
        Embedding(
            pooling=pooling.modes,
            normalize=normalize,
            prompt=default,
            prompts=named,
            default_prompt_name=prompts.default_prompt_name,
            pools_prompt=pooling.include_prompt,
            dimensions=prompts.truncate_dim,
        ),
        {path: _read(folder / path / "config.json", _Dense).layer for path in dense},
        reading.max_seq_length,
        reading.do_lower_case,
    )


def _logit_score(folder: Path, module: _Module, instruction: str) -> LogitScore:
    score = _read(folder / module.path / "config.json", _LogitScore)
    reading = _optional(folder / READING_FILES[0], _ChatReading)
    tokens = [token for token in (score.true_token_id, score.false_token_id) if token is not None]
    adds = reading.processing_kwargs.get("chat_template", {}).get("add_generation_prompt", False)
    return LogitScore(tuple(tokens), instruction, adds, reading.max_seq_length)


def _check_stack(folder: Path, modules: list[_Module], header: CheckpointHeader) -> None:
    kinds = [module.kind for module in modules]
    last = ["Normalize"] * (kinds[-1:] == ["Normalize"])
    if kinds != ["Transformer", "Pooling", *["Dense"] * kinds.count("Dense"), *last]:
        raise CheckpointError(
            f"{folder} has the modules {', '.join(kinds) or '(none)'}; supported: a Transformer, "
            "Pooling, any Dense, and Normalize, in that order"
        )
    if modules[0].path:
        raise CheckpointError(
            f"{folder} keeps its Transformer in {modules[0].path}; "
            "load it with sentence-transformers and save it again"
        )
    if header.model_type not in (families := [name for name in ENCODERS if name != "vit"]):
        raise CheckpointError(
            f"{folder} is an embedding model of the architecture {header.model_type!r}, which is "
            f"not supported for embeddings; supported: {', '.join(families)}"
        )


def _optional(file: Path, schema: type[Schema]) -> Schema:
    return _read(file, schema) if file.exists() else schema()


def _read(file: Path, schema: type[Schema]) -> Schema:
    try:
        return schema.model_validate_json(file.read_bytes())
    except FileNotFoundError:
        raise CheckpointError(f"modules.json calls for {file}, which is missing") from None
    except ValidationError as error:
        raise bad_config(file, error) from None
