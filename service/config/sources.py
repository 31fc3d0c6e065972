"""Gather the config from a YAML file, the environment and flags."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from attendant.core.errors import StartupError
from attendant.core.validation import explain, read_yaml
from attendant.runtime.bundle.files import Device, Precision
from attendant.service.config.schema import Config, Deployment, Limits, ModelConfig, default_name


def load_config(
    file: Path | None = None,
    *,
    models: Sequence[str] = (),
    precision: Precision | None = None,
    device: Device | None = None,
    **flags: object,
) -> Config:
    """Merge the file, the environment and the flags. A flag that is None was not given.

    Each of `models` is `[NAME=]SOURCE`, and `device` is that of the ingress deployment.
    """
    values = read_yaml(file, StartupError) if file else {}
    values |= _from_environment("", Config.model_fields.keys() - {"limits", "models", "deployment"})
    limits = values.get("limits", {})
    if isinstance(limits, dict):
        values["limits"] = limits | _from_environment("LIMITS_", set(Limits.model_fields))
    values |= {name: value for name, value in flags.items() if value is not None}
    if models:
        values["models"] = _from_model_flags(models)
    deployment = values.get("deployment", {})
    if device and isinstance(deployment, dict):
        gpus = (deployment.get("num_gpus") or 1) if device == "cuda" else 0
        values["deployment"] = deployment | {"num_gpus": gpus}
    config = validate_config(values)
    if precision is None:
        return config
    change = {"precision": precision}
    changed = {name: model.model_copy(update=change) for name, model in config.models.items()}
    return config.model_copy(update={"models": changed})


def validate_config(values: Mapping[str, object]) -> Config:
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        sections: dict[int, type[BaseModel]] = {1: Config, 2: Limits, 3: ModelConfig}
        in_deployment = fault["loc"][-2:-1] == ("deployment",) and len(fault["loc"]) != 3
        known = (
            Deployment if in_deployment else sections.get(len(fault["loc"]), Config)
        ).model_fields
        raise StartupError(f"the config is invalid: {explain(fault, known)}") from None


def _from_environment(prefix: str, keys: set[str]) -> dict[str, str]:
    found = {key: os.environ.get(f"ATTENDANT_{prefix}{key.upper()}") for key in keys}
    # Kubernetes sets ATTENDANT_PORT=tcp://... in every pod beside a service named "attendant".
    return {key: value for key, value in found.items() if value and not value.startswith("tcp://")}


def _from_model_flags(flags: Sequence[str]) -> dict[str, dict[str, str]]:
    models: dict[str, dict[str, str]] = {}
    for flag in flags:
        name, equals, source = flag.partition("=")
        if not equals or Path(flag).exists():
            name, source = default_name(flag), flag
        if not name:
            raise StartupError(f"--model {flag} gives no name; write it as NAME=SOURCE")
        if name in models:
            raise StartupError(f"two models are named {name!r}; name one with --model NAME=SOURCE")
        models[name] = {"source": source}
    return models
