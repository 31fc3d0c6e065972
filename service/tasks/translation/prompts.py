"""Which language pairs a model serves, and how its prompt is built for each."""

from array import array
from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property

from attendant.core.errors import StartupError
from attendant.core.languages import (
    Pair,
    among,
    are_written_alike,
    is_known,
    listing,
    name_of,
    parse_pair,
    subtags,
)
from attendant.runtime.bundle.transformer import Languages, Manifest
from attendant.runtime.engine.request import Hypothesis, Prompt
from attendant.runtime.tokenizer import Tokenized, Tokenizer
from attendant.service.config.schema import ModelConfig
from attendant.service.tasks.translation.formality import Formality
from attendant.service.tasks.translation.quantities import Conventions, conventions_of
from attendant.service.tasks.translation.sentences import Span

SHORT_SENTENCE_TOKENS = 16
"""Up to here one word changes the meaning, so the checks get the search's cross-attention."""
GROWTH, SPARE_TOKENS = 3, 10
"""A translation may have this many times its source's tokens, plus this many. More is a loop."""


@dataclass(frozen=True)
class PairModel:
    """One model, set up for one language pair. It turns a text into the engine's prompt.

    This is all that the pipeline knows of a model. As it stands it is an encoder-decoder, and
    `ChatModel` overrides what differs for a chat model.
    """

    tokenizer: Tokenizer
    manifest: Manifest
    source: str
    prefix: str
    """What precedes each text, such as `translate English to German: `."""
    target: str = ""
    checks: bool = False
    """Whether translations are checked for invented, copied and omitted words, and for facts."""
    formality: Formality = "default"
    """The form of address that the prompt asks for."""

    def encode(self, text: str) -> Prompt:
        """The prompt for a text, even if that is longer than the model reads."""
        return self.prompt(text, self.tokenize(text))

    def tokenize(self, text: str) -> Tokenized:
        """The encoder's input, with the prefix and any language tokens."""
        tokenized = self.tokenizer.encode(self.prefix + text)
        default, own = self._languages.default_source, self._languages.sources.get(self.source)
        if own is None and not self._leading_tokens:
            return tokenized
        ids = (own if own is not None and token == default else token for token in tokenized.ids)
        return replace(tokenized, ids=[*self._leading_tokens, *ids])

    def prompt(self, text: str, tokenized: Tokenized, *, aligned: bool = False) -> Prompt:
        """With `aligned`, the engine returns cross-attention even if the checks need none."""
        start = self.manifest.start_tokens + (() if self._leading_tokens else self._target_tokens)
        room = self.manifest.shape.max_target_tokens - len(start) + 1
        max_tokens = min(GROWTH * len(tokenized.ids) + SPARE_TOKENS, room)
        aligned = aligned or (self.checks and self.is_short(tokenized.ids))
        return Prompt(array("i", tokenized.ids), start, max_tokens, aligned=aligned)

    def translation_in(self, hypothesis: Hypothesis, source: str) -> tuple[str, Hypothesis]:
        """The text that translates `source`, and the hypothesis up to where that ends."""
        return self.tokenizer.decode(hypothesis.tokens), hypothesis

    def reads(self, text: str) -> bool:
        """Whether a character reaches the model with its meaning."""
        return self.tokenizer.reads(text)

    def writes_unknown(self, tokens: Sequence[int]) -> bool:
        """Whether an output lacks a character that the model could not write."""
        return self.unknown_token in tokens

    def expected_length(self, source: Sized) -> float:
        """About how many tokens translate these, which do not include the prefix."""
        return len(source)

    def fits(self, source: Sized) -> bool:
        return len(source) <= self.max_source_tokens

    def is_short(self, source: Sized) -> bool:
        return len(source) - self.prefix_length <= SHORT_SENTENCE_TOKENS

    def token_spans(self, text: str) -> list[Span]:
        """The range in the text of each token of its prompt. It is empty for the prefix's."""
        shift = len(self.prefix)
        spans = [(0, 0)] * len(self._leading_tokens) + self.tokenizer.spans(self.prefix + text)
        return [(max(start - shift, 0), max(stop - shift, 0)) for start, stop in spans]

    @property
    def max_source_tokens(self) -> int:
        return self.manifest.shape.max_source_tokens

    @property
    def unknown_token(self) -> int | None:
        return self.manifest.unknown_token

    @cached_property
    def prefix_length(self) -> int:
        """How many tokens every prompt has for the prefix and the languages."""
        return max(len(self.tokenize("").ids) - 1, 0)

    @cached_property
    def conventions(self) -> tuple[Conventions, Conventions]:
        """How the source language and the target language write numbers."""
        return conventions_of(self.source), conventions_of(self.target)

    @cached_property
    def _languages(self) -> Languages:
        return self.manifest.languages or Languages()

    @cached_property
    def _target_tokens(self) -> tuple[int, ...]:
        token = self._languages.targets.get(self.target)
        return () if token is None else (token,)

    @property
    def _leading_tokens(self) -> tuple[int, ...]:
        """Some models take the target's language token in the source, not in the decoder."""
        return self._target_tokens if self._languages.target_in == "source" else ()


def prompts_for(name: str, model: ModelConfig, manifest: Manifest) -> dict[Pair, str]:
    """The served pairs, each with its prefix: the config's prompt, or else the checkpoint's own."""
    if manifest.kind == "decoder" and model.languages:
        return _chat_prompts(name, model, manifest)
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


def instruction(source: str, target: str) -> str:
    """What a chat model is told, unless the config has a prompt."""
    return (
        f"Translate from {name_of(source)} into {name_of(target)}. Reply with the translation only."
    )


def _chat_prompts(name: str, model: ModelConfig, manifest: Manifest) -> dict[Pair, str]:
    """A chat model declares no languages, so it serves whichever the config names."""
    if manifest.chat is None:
        raise StartupError(
            f"{name} is a decoder without a chat template, so it cannot be told to translate; "
            "serve its instruction-tuned version, or leave its languages out"
        )
    pairs = [parse_pair(pair) for pair in model.languages or ()]
    if model.prompt is not None:
        return {pairs[0]: model.prompt}
    if unknown := next((code for pair in pairs for code in pair if not is_known(code)), None):
        raise StartupError(
            f"{name} is told its languages by name, and {unknown} is not the code of a language; "
            "correct it, or give the model a prompt"
        )
    return {pair: instruction(*pair) for pair in pairs}


def _by_languages(name: str, wanted: list[Pair], languages: Languages) -> list[Pair]:
    """The pairs of a model that names its languages. Each target brings its regional variants.

    A model for a group of languages does not list them, so the config may name any.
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
