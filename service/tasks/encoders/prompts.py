"""An embedding model's named prompts: prefixes such as `query: ` that it was trained with."""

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
"""The values of `input_type` in the embedding APIs of Voyage, Cohere and NVIDIA."""
SYNONYMS = (("query", "search_query"), ("document", "passage", "corpus", "search_document"))
BUILT_IN_PROMPTS = {"query": "", "document": ""}
"""As in sentence-transformers, every model has these two prompts, though they may be empty."""


def with_prompts(name: str, model: ModelConfig, bundle: EncoderBundle) -> EncoderBundle:
    """The bundle, with the config's prompts merged into those of its manifest."""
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


def choose_prompt(
    manifest: EncoderManifest, name: str | None, input_type: InputType | None, warnings: Warnings
) -> str | None:
    """The prompt that `prompt_name` or `input_type` selects, or None for the model's default."""
    embedding = manifest.embedding
    assert embedding is not None
    if name is None and input_type is None:
        unused = [each for each, prompt in (embedding.prompts or {}).items() if prompt]
        if unused and not (embedding.prompt or embedding.default_prompt_name):
            warnings.add(
                "no_prompt",
                f"the model has the prompts {quote_all(unused)}, and none was used; "
                "set input_type or prompt_name",
            )
        return None
    if name is not None and input_type is not None:
        raise InvalidRequestError("give prompt_name or input_type, not both", param="input_type")
    if embedding.prompts is None:
        raise InvalidRequestError(
            f"the model's bundle is too old to know its prompts; export {manifest.source} again, "
            "or give the model prompts in the config",
            param="prompt_name" if input_type is None else "input_type",
        )
    prompts = BUILT_IN_PROMPTS | embedding.prompts
    if name is None:
        if synonyms := next((names for names in SYNONYMS if input_type in names), None):
            return next(filter(None, map(prompts.get, synonyms)), "")
        return prompts.get(str(input_type))
    if name not in prompts:
        raise InvalidRequestError(
            f"the model has no prompt {shorten(name)!r}; it has {quote_all(list(prompts))}",
            param="prompt_name",
        )
    return prompts[name]
