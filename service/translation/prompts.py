"""Which language pairs a model serves, and how each is asked for."""

from attendant.export.bundle import Languages, Manifest
from attendant.service.config import ModelConfig
from attendant.service.errors import StartupError
from attendant.service.translation.languages import Pair, among, listing, parse_pair


def prompts_for(name: str, model: ModelConfig, manifest: Manifest) -> dict[Pair, str]:
    """For each pair, what precedes the text: the config's prompt, or else the checkpoint's own."""
    if manifest.kind == "decoder" and model.languages:
        raise StartupError(f"{name} is a decoder, and does not translate; leave its languages out")
    declared = {parse_pair(pair): prompt for pair, prompt in manifest.prompts.items()}
    pairs = [parse_pair(pair) for pair in model.languages or manifest.prompts]
    if model.prompt is not None:
        return {pairs[0]: model.prompt}
    if manifest.languages is not None:
        return dict.fromkeys(_without_prompt(name, pairs, manifest.languages), "")
    if not all(pair in declared for pair in pairs):
        raise StartupError(
            f"{name} declares {listing(declared) or 'no language pair'}; for another pair, give "
            f"models.{name} in the config its languages and prompt, such as "
            "[en-de] and 'translate English to German: '"
        )
    return {pair: declared[pair] for pair in pairs}


def _without_prompt(name: str, wanted: list[Pair], languages: Languages) -> list[Pair]:
    """A model for a group of languages does not say which they are, so the config may name any."""
    sources, targets = languages.sources, languages.targets
    if not wanted:
        return [
            Pair(source, target) for source in sources for target in targets if source != target
        ]
    pairs = [Pair(among(source, sources), among(target, targets)) for source, target in wanted]
    for pair in pairs:
        for code, known, verb in ((pair.source, sources, "read"), (pair.target, targets, "write")):
            if code not in known and any(token is not None for token in known.values()):
                raise StartupError(f"{name} does not {verb} {code}; it has {', '.join(known)}")
    return pairs
