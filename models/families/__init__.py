"""The checkpoint families that load into the Transformer, by their `model_type`."""

from attendant.models.families import bart, bert, detr, gpt2, modernbert, nomic, t5, vit, whisper
from attendant.models.families.blueprint import EncoderFamily, Family
from attendant.models.families.llama import LLAMAS

FAMILIES: dict[str, Family] = {
    "t5": t5.blueprint,
    "bart": bart.bart,
    "mbart": bart.mbart,
    "marian": bart.marian,
    "m2m_100": bart.m2m100,
    "whisper": whisper.blueprint,
    "gpt2": gpt2.gpt2,
    "imagegpt": gpt2.imagegpt,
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
    "vit": vit.vit,
    "vivit": vit.vivit,
    **{name: family.encoder for name, family in LLAMAS.items()},
}
DETECTORS = {"detr": detr.load_detr}
"""These are traced from transformers. Each function loads that model."""
