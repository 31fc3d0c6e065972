"""The checkpoint families that load into the Transformer, by their `model_type`."""

from attendant.models.families import gpt2, llama, t5
from attendant.models.families.blueprint import Family

FAMILIES: dict[str, Family] = {
    "t5": t5.blueprint,
    "gpt2": gpt2.blueprint,
    "llama": llama.blueprint,
    "qwen2": llama.blueprint,
}
