"""A model's generation defaults: its checkpoint's settings, overridden by the server's config."""

from dataclasses import replace
from pathlib import Path

from attendant.core.errors import AttendantError, StartupError
from attendant.export.process import say
from attendant.runtime.bundle.generation_config import (
    GenerationConfig,
    generation_config,
    not_followed,
    read_settings,
)
from attendant.runtime.bundle.transformer import Bundle, Manifest
from attendant.service.config.schema import Config


def generation_defaults(manifest: Manifest) -> GenerationConfig:
    """The settings that apply where a request gives none. `with_defaults` sets them at start."""
    return manifest.generation or GenerationConfig()


def with_defaults(config: Config, name: str, bundle: Bundle) -> Bundle:
    """The bundle, with the config's generation settings merged into its manifest.

    Raises `StartupError` if the config asks for what the model cannot do.
    """
    manifest = _with_checkpoint_settings(name, bundle).manifest
    model, defaults = config.models[name], generation_defaults(manifest)
    max_beams = min(config.limits.beam_size, model.max_rows)
    if wanted := model.generation:
        is_decoder = manifest.kind == "decoder"
        if faults := wanted.unusable(
            manifest.shape.vocabulary, manifest.end_tokens, is_decoder=is_decoder
        ):
            reason = _why_unusable(faults[0], manifest)
            raise StartupError(f"{name} cannot follow generation.{faults[0]}: {reason}")
        if (wanted.num_beams or 1) > max_beams:
            raise StartupError(
                f"generation.num_beams of {name} may be at most {max_beams}; "
                "lower it, or raise limits.beam_size and the model's max_rows"
            )
        defaults = defaults.overridden(wanted)
    defaults = defaults.model_copy(update={"num_beams": min(defaults.num_beams or 1, max_beams)})
    return replace(bundle, manifest=manifest.model_copy(update={"generation": defaults}))


def _with_checkpoint_settings(name: str, bundle: Bundle) -> Bundle:
    """Give a bundle without generation settings its checkpoint's, if that is on this machine."""
    manifest = bundle.manifest
    if manifest.generation is not None:
        return bundle
    try:
        settings = read_settings(_checkpoint_folder(manifest))
    except (OSError, ValueError, AttendantError):
        say(
            f"The bundle of {name} lacks its checkpoint's generation settings, so completions and "
            f"chats do not follow them; export {manifest.source} again."
        )
        return bundle
    generation, ignored = generation_config(
        settings,
        manifest.shape.vocabulary,
        manifest.end_tokens,
        is_decoder=manifest.kind == "decoder",
    )
    if ignored:
        say(not_followed(manifest.source, ignored))
    return replace(bundle, manifest=manifest.model_copy(update={"generation": generation}))


def _checkpoint_folder(manifest: Manifest) -> Path:
    """The local folder that was exported, or else the exported commit in the hub's cache."""
    if manifest.revision is None:
        return Path(manifest.source)
    from huggingface_hub import constants
    from huggingface_hub.file_download import repo_folder_name

    repository = repo_folder_name(repo_id=manifest.source, repo_type="model")
    return Path(constants.HF_HUB_CACHE, repository, "snapshots", manifest.revision)


def _why_unusable(setting: str, manifest: Manifest) -> str:
    if setting == "do_sample":
        return "a beam search does not sample; leave it or num_beams out"
    if setting == "forced_eos_token_id":
        return f"its end tokens are {sorted(manifest.end_tokens)}"
    if setting == "forced_bos_token_id" and manifest.kind == "decoder":
        return "a decoder starts with its prompt"
    return f"its token ids are 0 to {manifest.shape.vocabulary - 1}"
