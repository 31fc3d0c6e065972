"""Which language pairs a model serves, and how each is asked for."""

from attendant.core.errors import StartupError
from attendant.core.language_pairs import (
    Pair,
    among,
    are_written_alike,
    listing,
    parse_pair,
)
from attendant.core.languages import subtags
from attendant.runtime.bundle.transformer import Languages, Manifest
from attendant.service.config.schema import ModelConfig


def prompts_for(name: str, model: ModelConfig, manifest: Manifest) -> dict[Pair, str]:
    """For each pair, what precedes the text: the config's prompt, or else the checkpoint's own."""
    if manifest.kind == "decoder" and model.languages:
        raise StartupError(f"{name} is a decoder, and does not translate; leave its languages out")
    declared = {parse_pair(pair): prompt for pair, prompt in manifest.prompts.items()}
    pairs = [parse_pair(pair) for pair in model.languages or manifest.prompts]
    if model.prompt is not None:
        return {pairs[0]: model.prompt}
    if (languages := manifest.languages) is not None:
        served = _by_languages(name, pairs, languages)
        return {pair: languages.target_prompts.get(pair.target, "") for pair in served}
    if not all(pair in declared for pair in pairs):
        raise StartupError(
            f"{name} declares {listing(declared) or 'no language pair'}; for another pair, give "
            f"models.{name} in the config its languages and prompt, such as "
            "[en-de] and 'translate English to German: '"
        )
    return {pair: declared[pair] for pair in pairs}


def _by_languages(name: str, wanted: list[Pair], languages: Languages) -> list[Pair]:
    """A model for a group of languages does not say which they are, so the config may name any.

    A target comes with those of its regions that the model has a tag for.
    """
    sources, targets = languages.sources, languages.targets
    if not wanted:
        return [
            Pair(source, target) for source in sources for target in targets if source != target
        ]
    pairs = [
        Pair(among(source, sources, any_script=True), among(target, targets))
        for source, target in wanted
    ]
    for pair in pairs:
        for code, known, verb in ((pair.source, sources, "read"), (pair.target, targets, "write")):
            is_tagged = languages.target_prompts or any(t is not None for t in known.values())
            if code not in known and is_tagged:
                raise StartupError(f"{name} does not {verb} {code}; it has {', '.join(known)}")
    regional = [code for code in targets if subtags(code).region]
    return pairs + [
        Pair(source, code)
        for source, target in pairs
        for code in regional
        if target == subtags(code).language and are_written_alike(code, target)
    ]
