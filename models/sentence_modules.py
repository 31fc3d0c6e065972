"""Read the files in which sentence-transformers says how it embeds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, RootModel, ValidationError

from attendant.models.encoder_task import Embedding, Pooling
from attendant.models.errors import CheckpointError, bad_config
from attendant.models.transformer.config import HeadLayer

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

Schema = TypeVar("Schema", bound=BaseModel)


@dataclass(frozen=True)
class SentenceModules:
    embedding: Embedding
    dense: dict[str, HeadLayer]
    """By their folders, in order."""
    max_tokens: int | None = None
    lower_case: bool = False


class _Module(BaseModel):
    path: Annotated[str, Field(pattern=r"^\w*$")]
    type: str

    @property
    def kind(self) -> str:
        return self.type.rpartition(".")[2]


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


class _Dense(BaseModel):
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


class _Prompts(BaseModel):
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    truncate_dim: PositiveInt | None = None


def read_sentence_modules(folder: Path) -> SentenceModules | None:
    """None unless the checkpoint is one of sentence-transformers that pools."""
    if not (folder / "modules.json").exists():
        return None
    modules = _read(folder / "modules.json", RootModel[list[_Module]]).root
    kinds = [module.kind for module in modules]
    if "Pooling" not in kinds:
        return None
    dense = [module for module in modules if module.kind == "Dense"]
    normalize = kinds[-1] == "Normalize"
    if kinds != ["Transformer", "Pooling", *["Dense"] * len(dense), *["Normalize"] * normalize]:
        raise CheckpointError(
            f"{folder} has the modules {', '.join(kinds)}; supported: a Transformer, Pooling, "
            "any Dense, and Normalize, in that order"
        )
    pooling = _read(folder / modules[1].path / "config.json", _Pooling)
    reading = _optional(folder / "sentence_bert_config.json", _Reading)
    prompts = _optional(folder / "config_sentence_transformers.json", _Prompts)
    prompt = prompts.prompts.get(prompts.default_prompt_name or "") or ""
    if prompt and not pooling.include_prompt:
        raise CheckpointError(
            f"{folder} leaves its prompt out of the pooling, which is unsupported"
        )
    return SentenceModules(
        Embedding(
            pooling=pooling.modes,
            normalize=normalize,
            prompt=prompt,
            dimensions=prompts.truncate_dim,
        ),
        {each.path: _read(folder / each.path / "config.json", _Dense).layer for each in dense},
        reading.max_seq_length,
        reading.do_lower_case,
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
