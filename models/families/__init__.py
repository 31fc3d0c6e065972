"""The checkpoint families that load into the Transformer, by their `model_type`."""

from attendant.models.families import bart, bert, gpt2, modernbert, nomic, t5, vit
from attendant.models.families.blueprint import EncoderFamily, Family
from attendant.models.families.llama import LLAMAS

FAMILIES: dict[str, Family] = {
    "t5": t5.blueprint,
    "bart": bart.bart,
    "mbart": bart.mbart,
    "marian": bart.marian,
    "m2m_100": bart.m2m100,
    "gpt2": gpt2.blueprint,
    **{name: family.decoder for name, family in LLAMAS.items()},
}
ENCODERS: dict[str, EncoderFamily] = {
    "bert": bert.bert,
    "roberta": bert.roberta,
    "xlm-roberta": bert.roberta,
    "distilbert": bert.distilbert,
    "mpnet": bert.mpnet,
    "modernbert": modernbert.blueprint,
    "nomic_bert": nomic.blueprint,
    "t5": t5.encoder,
    "vit": vit.blueprint,
    **{name: family.encoder for name, family in LLAMAS.items()},
}
