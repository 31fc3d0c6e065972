"""The checkpoint families that load into the Transformer, by their `model_type`."""

from attendant.models.families import t5
from attendant.models.families.blueprint import Family

FAMILIES: dict[str, Family] = {"t5": t5.blueprint}
