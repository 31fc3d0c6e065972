"""A model's defaults for sampling and search, under the names that transformers gives them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from attendant.core.errors import CheckpointError, first_line
from attendant.core.validation import Frozen

Share = Annotated[float, Field(ge=0, le=1)]
Tokens = tuple[NonNegativeInt, ...]

SAMPLING = ("temperature", "top_k", "top_p", "min_p")
SEARCH = ("num_beams", "repetition_penalty", "no_repeat_ngram_size", "min_length", "min_new_tokens")
NOT_IMPLEMENTED: dict[str, object] = {
    "constraints": None,
    "diversity_penalty": 0,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "forced_decoder_ids": None,
    "guidance_scale": 1,
    "max_time": None,
    "num_beam_groups": 1,
    "num_return_sequences": 1,
    "penalty_alpha": 0,
    "sequence_bias": None,
    "stop_strings": None,
    "token_healing": False,
    "top_h": None,
    "typical_p": 1,
    "watermarking_config": None,
}
"""The other settings that change a result, each with the value at which it does not."""
LIBRARY_DEFAULTS: dict[str, object] = {
    "do_sample": False,
    "early_stopping": False,
    "length_penalty": 1,
    "max_length": 20,
    "min_length": 0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "repetition_penalty": 1,
    "temperature": 1,
    "top_k": 50,
    "top_p": 1,
}
"""The defaults of transformers, whose older releases wrote them all into `config.json`."""


class GenerationConfig(Frozen):
    """The settings that we follow of `generation_config.json`. None means the API's default."""

    model_config = ConfigDict(allow_inf_nan=False)

    do_sample: bool | None = None
    temperature: Annotated[float, Field(ge=0)] | None = None
    top_k: NonNegativeInt | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] | None = None
    num_beams: PositiveInt | None = None
    early_stopping: bool | Literal["never"] | None = None
    length_penalty: Annotated[float, Field(ge=-10, le=10)] | None = None
    renormalize_logits: bool | None = None
    no_repeat_ngram_size: NonNegativeInt | None = None
    min_length: NonNegativeInt | None = None
    min_new_tokens: NonNegativeInt | None = None
    max_length: PositiveInt | None = None
    max_new_tokens: PositiveInt | None = None
    forced_bos_token_id: NonNegativeInt | None = None
    forced_eos_token_id: NonNegativeInt | Tokens | None = None
    suppress_tokens: Tokens | None = None
    begin_suppress_tokens: Tokens | None = None
    bad_words_ids: tuple[Annotated[Tokens, Field(min_length=1)], ...] | None = None

    @property
    def stated(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    @property
    def forces_start(self) -> bool:
        return self.forced_bos_token_id is not None

    @property
    def forces_end(self) -> bool:
        return bool(self.tokens("forced_eos_token_id"))

    def tokens(self, name: str) -> Tokens:
        """All token ids in a setting."""
        value = getattr(self, name)
        if name == "bad_words_ids":
            return sum(value or (), ())
        return (value,) if isinstance(value, int) else value or ()

    def overridden(self, other: Self) -> Self:
        """Apply `other` on top. A setting of it also resets those that would cancel its effect."""
        changes = other.stated
        samples = other.do_sample or (other.do_sample is None and changes.keys() & SAMPLING)
        if samples and other.temperature != 0:
            changes = {"do_sample": True, "num_beams": 1} | changes
        for end in ("min", "max"):
            if f"{end}_length" in changes:
                changes.setdefault(f"{end}_new_tokens", None)
        return self.model_copy(update=changes)

    def unusable(self, vocabulary: int, ends: frozenset[int], *, is_decoder: bool) -> list[str]:
        """The names of the settings that a model with this vocabulary and end tokens cannot use."""
        listed = (
            "forced_bos_token_id",
            "suppress_tokens",
            "begin_suppress_tokens",
            "bad_words_ids",
        )
        faults = {name: max(self.tokens(name), default=0) >= vocabulary for name in listed}
        faults["forced_bos_token_id"] |= is_decoder and self.forces_start
        faults["forced_eos_token_id"] = not ends.issuperset(self.tokens("forced_eos_token_id"))
        faults["do_sample"] = bool(self.do_sample) and (self.num_beams or 1) > 1
        return [name for name, is_fault in faults.items() if is_fault]


def read_settings(folder: Path) -> dict[str, Any]:
    """A checkpoint's generation settings, from `generation_config.json` or else `config.json`."""
    has_own = (folder / "generation_config.json").exists()
    file = folder / ("generation_config.json" if has_own else "config.json")
    try:
        settings = {k: v for k, v in json.loads(file.read_bytes()).items() if v is not None}
    except (ValueError, AttributeError) as error:
        raise CheckpointError(f"{file} is not a JSON object: {first_line(error)}") from None
    if settings.get("force_bos_token_to_be_generated"):
        settings.setdefault("forced_bos_token_id", settings.get("bos_token_id", 0))
    if has_own:
        return settings
    return {name: value for name, value in settings.items() if value != LIBRARY_DEFAULTS.get(name)}


def generation_config(
    settings: Mapping[str, Any], vocabulary: int, ends: frozenset[int], *, is_decoder: bool
) -> tuple[GenerationConfig, dict[str, Any]]:
    """Split a checkpoint's settings into those that we follow, and ignored ones that matter."""
    known = {name: settings[name] for name in GenerationConfig.model_fields if name in settings}
    faulty = []
    try:
        GenerationConfig.model_validate(known)
    except ValidationError as error:
        faulty = [str(fault["loc"][0]) for fault in error.errors()]
    valid = GenerationConfig.model_validate({k: v for k, v in known.items() if k not in faulty})
    faulty += valid.unusable(vocabulary, ends, is_decoder=is_decoder)
    faulty += [k for k, idle in NOT_IMPLEMENTED.items() if settings.get(k, idle) not in (idle, [])]
    kept = {name: value for name, value in valid.stated.items() if name not in faulty}
    return GenerationConfig(**_implied(kept) | kept), {name: settings[name] for name in faulty}


def _implied(stated: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults of transformers that a checkpoint relies on when it states these settings."""
    if stated.get("do_sample"):
        return {"top_k": LIBRARY_DEFAULTS["top_k"]}
    changed = {name for name, value in stated.items() if value != LIBRARY_DEFAULTS.get(name)}
    if "num_beams" in changed:
        return {"do_sample": False, "early_stopping": False}
    return {"do_sample": False} if changed & {*SEARCH} and not changed & {*SAMPLING} else {}


def describe_settings(settings: Mapping[str, Any]) -> str:
    """List settings for a message to the user, leaving out long values."""
    values = {name: json.dumps(value) for name, value in settings.items()}
    return ", ".join(f"{k} {value}" if len(value) < 20 else k for k, value in values.items())


def not_followed(source: str, ignored: Mapping[str, Any]) -> str:
    return (
        f"Replies may differ from those of transformers, since these generation settings of "
        f"{source} are not followed: {describe_settings(ignored)}."
    )
