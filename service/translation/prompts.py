"""Which language pairs a model serves, and how each is asked for."""

from attendant.export.bundle import Manifest
from attendant.service.config import ModelConfig
from attendant.service.errors import StartupError
from attendant.service.translation.languages import Pair, listing, parse_pair


def prompts_for(name: str, model: ModelConfig, manifest: Manifest) -> dict[Pair, str]:
    """For each pair, what precedes the text: the config's prompt, or else the checkpoint's own."""
    if manifest.kind == "decoder" and model.languages:
        raise StartupError(f"{name} is a decoder, and does not translate; leave its languages out")
    declared = {parse_pair(pair): prompt for pair, prompt in manifest.prompts.items()}
    pairs = [parse_pair(pair) for pair in model.languages or manifest.prompts]
    if model.prompt is not None:
        return {pairs[0]: model.prompt}
    if not all(pair in declared for pair in pairs):
        raise StartupError(
            f"{name} declares {listing(declared) or 'no language pair'}; for another pair, give "
            f"models.{name} in the config its languages and prompt, such as "
            "[en-de] and 'translate English to German: '"
        )
    return {pair: declared[pair] for pair in pairs}
