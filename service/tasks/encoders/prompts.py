"""An embedding model's named prompts: the config's overrides, and the one that a request gets."""

from dataclasses import replace
from typing import Literal

from attendant.core.errors import InvalidRequestError, StartupError, quote_all, shorten
from attendant.core.warnings import Warnings
from attendant.runtime.bundle.encoder import EncoderBundle, EncoderManifest
from attendant.service.config.schema import ModelConfig

InputType = Literal[
    "query",
    "search_query",
    "document",
    "search_document",
    "passage",
    "classification",
    "clustering",
]
"""As Voyage, Cohere and NVIDIA spell them."""
SYNONYMS = (("query", "search_query"), ("document", "passage", "corpus", "search_document"))
ALWAYS_NAMED = {"query": "", "document": ""}
"""As in sentence-transformers, every model has these two, if only as empty ones."""


def with_prompts(name: str, model: ModelConfig, bundle: EncoderBundle) -> EncoderBundle:
    """With the config's prompts laid over the checkpoint's."""
    embedding = bundle.manifest.embedding
    if embedding is None or (model.prompts is None and model.default_prompt_name is None):
        return bundle
    prompts = (embedding.prompts or {}) | (model.prompts or {})
    if (default := model.default_prompt_name) and default not in prompts:
        raise StartupError(
            f"{name} has no prompt {default!r} to be its default_prompt_name; add it to prompts"
        )
    default = default or embedding.default_prompt_name
    changes = {
        "prompts": embedding.prompts if model.prompts is None else prompts,
        "default_prompt_name": default,
        "prompt": prompts.get(default, "") if default else embedding.prompt,
    }
    embedding = embedding.model_copy(update=changes)
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"embedding": embedding}))


def chosen_prompt(
    manifest: EncoderManifest, name: str | None, kind: InputType | None, warnings: Warnings
) -> str | None:
    """None if the request chooses none."""
    embedding = manifest.embedding
    assert embedding is not None
    if name is None and kind is None:
        unused = [each for each, prompt in (embedding.prompts or {}).items() if prompt]
        if unused and not (embedding.prompt or embedding.default_prompt_name):
            warnings.add(
                "no_prompt",
                f"the model has the prompts {quote_all(unused)}, and none was used; "
                "set input_type or prompt_name",
            )
        return None
    if name is not None and kind is not None:
        raise InvalidRequestError("give prompt_name or input_type, not both", param="input_type")
    if embedding.prompts is None:
        raise InvalidRequestError(
            f"the model's bundle is too old to know its prompts; export {manifest.source} again, "
            "or give the model prompts in the config",
            param="prompt_name" if kind is None else "input_type",
        )
    prompts = ALWAYS_NAMED | embedding.prompts
    if name is None:
        if synonyms := next((names for names in SYNONYMS if kind in names), None):
            return next(filter(None, map(prompts.get, synonyms)), "")
        return prompts.get(str(kind))
    if name not in prompts:
        raise InvalidRequestError(
            f"the model has no prompt {shorten(name)!r}; it has {quote_all(list(prompts))}",
            param="prompt_name",
        )
    return prompts[name]
