"""The checkpoint families that load into the Transformer, by their `model_type`."""

from attendant.models.families import bart, bert, gpt2, llama, t5, vit
from attendant.models.families.blueprint import EncoderFamily, Family

FAMILIES: dict[str, Family] = {
    "t5": t5.blueprint,
    "bart": bart.bart,
    "mbart": bart.mbart,
    "marian": bart.marian,
    "m2m_100": bart.m2m100,
    "gpt2": gpt2.blueprint,
    "llama": llama.blueprint,
    "qwen2": llama.blueprint,
}
ENCODERS: dict[str, EncoderFamily] = {
    "bert": bert.bert,
    "roberta": bert.roberta,
    "xlm-roberta": bert.roberta,
    "distilbert": bert.distilbert,
    "vit": vit.blueprint,
}
