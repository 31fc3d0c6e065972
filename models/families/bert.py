"""BERT, and the encoders that differ from it mostly in names: RoBERTa, DistilBERT and MPNet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from attendant.models.families.blueprint import (
    ACTIVATIONS,
    ActivationName,
    Blueprint,
    CheckpointHeader,
    stack_modules,
    weights_of,
    with_tied,
)
from attendant.models.transformer.config import (
    AttentionSpec,
    HeadLayer,
    RelativePositions,
    TransformerConfig,
)
from attendant.runtime.bundle.encoder import EncoderTask


class BertSettings(CheckpointHeader):
    """The keys of `config.json` that matter, with the defaults that transformers gives them."""

    vocab_size: PositiveInt = 30522
    hidden_size: PositiveInt = 768
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    hidden_act: ActivationName = "gelu"
    max_position_embeddings: PositiveInt = 512
    type_vocab_size: NonNegativeInt = 2
    layer_norm_eps: float = 1e-12
    pad_token_id: NonNegativeInt | None = 1
    position_embedding_type: Literal["absolute"] = "absolute"
    is_decoder: Literal[False] = False


class DistilBertSettings(BertSettings):
    hidden_size: PositiveInt = Field(768, alias="dim")
    intermediate_size: PositiveInt = Field(3072, alias="hidden_dim")
    num_hidden_layers: PositiveInt = Field(6, alias="n_layers")
    num_attention_heads: PositiveInt = Field(12, alias="n_heads")
    hidden_act: ActivationName = Field("gelu", alias="activation")


@dataclass(frozen=True, kw_only=True)
class BertLike:
    """A family with BERT's architecture, described by its checkpoints' names for each module."""

    settings: type[BertSettings] = BertSettings
    body: str
    layers: str = "encoder.layer"
    attention: Sequence[str] = tuple(f"attention.self.{part}" for part in ("query", "key", "value"))
    attention_output: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    hidden: str = "intermediate.dense"
    output: str = "output.dense"
    output_norm: str = "output.LayerNorm"
    pooler: str
    pooler_activation: Literal["tanh", "relu"] = "tanh"
    classifier: str = "classifier"
    transform: str
    transform_norm: str
    predictor: str
    has_segments: bool = True
    counts_from_padding: bool = False
    """Whether the first position is the one after the padding token's id."""
    relative: RelativePositions | None = None

    def __call__(self, config_json: str, task: EncoderTask) -> Blueprint:
        settings = self.settings.model_validate_json(config_json)
        first = (settings.pad_token_id or 0) + 1 if self.counts_from_padding else 0
        head = self._head(settings, task)
        attention = AttentionSpec.multi_head(settings.hidden_size, settings.num_attention_heads)
        attention = replace(attention, positions=self.relative)
        config = TransformerConfig(
            vocabulary=settings.vocab_size,
            width=settings.hidden_size,
            feed_forward=settings.intermediate_size,
            encoder=(attention,) * settings.num_hidden_layers,
            max_positions=settings.max_position_embeddings - first,
            segments=settings.type_vocab_size if self.has_segments else 0,
            head=tuple(head.values()),
            embedding_norm=True,
            norm_epsilon=settings.layer_norm_eps,
            activation=ACTIVATIONS[settings.hidden_act],
            positions="learned",
            scale_embeddings=False,
        )
        modules = stack_modules("encoder", settings.num_hidden_layers, self.layers, self._layer())
        modules["encoder.embedding_norm"] = ["embeddings.LayerNorm"]
        modules |= {f"head.{index}.linear": [name] for index, name in enumerate(head)}
        if task == "fill-mask":
            modules["head.0.norm"] = [self.transform_norm]
        tables = {"embedding": "word", "encoder.positions": "position"}
        tables |= {"segments": "token_type"} if config.segments else {}
        weights = weights_of(modules, bias=True) | {
            f"{ours}.weight": (f"embeddings.{theirs}_embeddings.weight",)
            for ours, theirs in tables.items()
        }
        if self.relative:
            weights["encoder.relative_bias.table.weight"] = (
                "encoder.relative_attention_bias.weight",
            )
        return Blueprint(
            config=config, weights=weights, adapt=lambda stored: self._adapted(stored, first)
        )

    def _layer(self) -> dict[str, Sequence[str]]:
        return {
            "self_attention.query_key_value": self.attention,
            "self_attention.output": [self.attention_output],
            "self_attention.norm": [self.attention_norm],
            "feed_forward.hidden": [self.hidden],
            "feed_forward.output": [self.output],
            "feed_forward.norm": [self.output_norm],
        }

    def _head(self, settings: BertSettings, task: EncoderTask) -> dict[str, HeadLayer]:
        width = settings.hidden_size
        square, labels = HeadLayer(width, width), HeadLayer(width, len(settings.labels))
        heads: dict[EncoderTask, dict[str, HeadLayer]] = {
            "classification": {
                self.pooler: replace(square, activation=self.pooler_activation),
                self.classifier: labels,
            },
            "fill-mask": {
                self.transform: HeadLayer(
                    width, width, ACTIVATIONS[settings.hidden_act], norm=True
                ),
                self.predictor: HeadLayer(width, settings.vocab_size),
            },
            "entities": {"classifier": labels},
            "answer": {"qa_outputs": HeadLayer(width, 2)},
        }
        return heads.get(task, {})

    def _adapted(self, stored: Mapping[str, Tensor], first: int) -> dict[str, Tensor]:
        weights = {
            name.removeprefix(f"{self.body}.")
            .replace("LayerNorm.gamma", "LayerNorm.weight")
            .replace("LayerNorm.beta", "LayerNorm.bias"): weight
            for name, weight in stored.items()
        }
        if (positions := "embeddings.position_embeddings.weight") in weights:
            weights[positions] = weights[positions][first:]
        weights = with_tied(
            weights, f"{self.predictor}.weight", "embeddings.word_embeddings.weight"
        )
        biases = (
            f"{name}.bias" for name in (self.predictor, self.predictor.removesuffix(".decoder"))
        )
        return with_tied(weights, *biases)


bert = BertLike(
    body="bert",
    pooler="pooler.dense",
    transform="cls.predictions.transform.dense",
    transform_norm="cls.predictions.transform.LayerNorm",
    predictor="cls.predictions.decoder",
)
roberta = BertLike(
    body="roberta",
    pooler="classifier.dense",
    classifier="classifier.out_proj",
    transform="lm_head.dense",
    transform_norm="lm_head.layer_norm",
    predictor="lm_head.decoder",
    counts_from_padding=True,
)
distilbert = BertLike(
    settings=DistilBertSettings,
    body="distilbert",
    layers="transformer.layer",
    attention=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    attention_output="attention.out_lin",
    attention_norm="sa_layer_norm",
    hidden="ffn.lin1",
    output="ffn.lin2",
    output_norm="output_layer_norm",
    pooler="pre_classifier",
    pooler_activation="relu",
    transform="vocab_transform",
    transform_norm="vocab_layer_norm",
    predictor="vocab_projector",
    has_segments=False,
)
mpnet = replace(
    roberta,
    body="mpnet",
    attention=tuple(f"attention.attn.{part}" for part in "qkv"),
    attention_output="attention.attn.o",
    attention_norm="attention.LayerNorm",
    has_segments=False,
    relative=RelativePositions(),
)
