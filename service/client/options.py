"""The keyword arguments of the client's methods, which are the API's own fields."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict


class ModelOptions(TypedDict, total=False):
    model: str | None


class TranslateOptions(ModelOptions, total=False):
    source: str | None
    beam_size: int | None
    length_penalty: float
    split_sentences: bool
    glossary: Mapping[str, str] | None
    glossary_id: str | None
    translation_memory: bool
    format: str | None
    context: str | None
    formality: str | None


class SpeechOptions(ModelOptions, total=False):
    language: str | None
    prompt: str | None
    temperature: float
    beam_size: int
    target: str | None
    to_english: bool
    """Have the speech model itself write English, as `/v1/audio/translations` does."""


class PictureOptions(ModelOptions, total=False):
    rows: int | None
    temperature: float
    top_k: int
    top_p: float
    seed: int | None


class GenerateOptions(ModelOptions, total=False):
    max_tokens: int
    min_tokens: int
    n: int
    stop: str | Sequence[str]
    stop_token_ids: Sequence[int]
    seed: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    presence_penalty: float
    frequency_penalty: float
    repetition_penalty: float
    logit_bias: Mapping[str, float]
    ignore_eos: bool
    min_length: int
    no_repeat_ngram_size: int
    beam_size: int
    length_penalty: float
    response_format: Mapping[str, Any]


class TemplateOptions(ModelOptions, total=False):
    tools: Sequence[Mapping[str, Any]]
    chat_template_kwargs: Mapping[str, Any]


class ChatOptions(GenerateOptions, TemplateOptions, total=False):
    tool_choice: Literal["none", "auto", "required"] | Mapping[str, Any]
    parallel_tool_calls: bool
    reasoning_effort: str


class TokenizeOptions(TemplateOptions, total=False):
    add_special_tokens: bool
    add_generation_prompt: bool


class EncoderOptions(ModelOptions, total=False):
    truncate: bool


class RerankOptions(EncoderOptions, total=False):
    rank_fields: Sequence[str]
    max_tokens_per_doc: int
    max_chunks_per_doc: int


class ReadOptions(TypedDict, total=False):
    id_column: str
    source_column: str
    target_column: str
    source_type: str | Mapping[str, str]
    target_type: str | Mapping[str, str]
    smiles_column: str
    weight_column: str
    graph_column: str
    directed: bool
    on_duplicate: Literal["error", "first"]
    on_missing_node: Literal["error", "add"]
    header: bool
    delimiter: str
    decimal: Literal[".", ","]
    encoding: str
    column_types: Mapping[str, str]


class FitOptions(TypedDict, total=False):
    label: str
    label_type: Literal["class", "number", "list"]
    features: Sequence[str]
    seed: int
    unlabeled_values: Sequence[str]
    class_weight: Literal["balanced"] | Mapping[str, float]
    split_column: str
    split_time: str
    text_model: str
    structure: bool
    column_types: Mapping[str, str]


class UploadOptions(ReadOptions, total=False):
    expires_in: int


class LabelOptions(ReadOptions, FitOptions, total=False):
    pass


class NodeOptions(ReadOptions, total=False):
    node_ids: Sequence[str | int]
    add: Mapping[str, Any]
    label: str
    explain: bool
    embeddings: bool
    logits: bool


class EmbedOptions(ReadOptions, total=False):
    node_ids: Sequence[str | int]
    node_type: str
    add: Mapping[str, Any]


class LinkOptions(EmbedOptions, total=False):
    pairs: Sequence[tuple[str | int, str | int]]
    candidate_type: str
    top_k: int
