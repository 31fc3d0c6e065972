"""Turn texts into the engine's prompts, and remember what stood between them."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from attendant.core.errors import InvalidRequestError
from attendant.runtime.bundle.transformer import Languages, Manifest
from attendant.runtime.engine.request import Prompt
from attendant.runtime.tokenizer import Tokenized, Tokenizer
from attendant.service.tasks.translation.conventions import Conventions, conventions_of
from attendant.service.tasks.translation.localization import localized
from attendant.service.tasks.translation.marks import Marked
from attendant.service.tasks.translation.segments import Span, cut_to_length, sentences, trimmed

LONG_SENTENCE_TOKENS = 128
"""Models trained on sentences begin to drop clauses from inputs much longer than this."""
SHORT_SENTENCE_TOKENS = 16
"""Up to here one word changes the meaning, so the checks get the search's cross-attention."""
GROWTH = 3
"""A translation may have this many times the tokens of its source, plus a few. More is a loop."""
SPARE_TOKENS = 10
MOST_CHARACTERS_A_TOKEN = 20
"""A longer text is refused without the cost of tokenising it."""


@dataclass(frozen=True, slots=True)
class Sentence:
    span: Span
    prompt: Prompt
    unknown: str
    """Its characters that the model cannot read."""
    altered: str
    """Its characters that the model reads as something else."""
    is_fragment: bool


@dataclass(frozen=True)
class Planner:
    tokenizer: Tokenizer
    manifest: Manifest
    language: str
    prefix: str
    target: str = ""
    checks: bool = False
    """Whether translations are checked for invented, copied and omitted words, and for facts."""

    def whole(self, text: str, index: int) -> Iterator[Sentence]:
        """The text as one input, however many sentences it holds."""
        start, stop = span = trimmed(text, (0, len(text)))
        if not has_words(text):
            return
        most = self.manifest.shape.max_source_tokens
        if stop - start > most * MOST_CHARACTERS_A_TOKEN:
            raise too_long(index, f"{stop - start:,} characters", most)
        tokenized = self._tokenize(text, span)
        if len(tokenized.ids) > most:
            raise too_long(index, f"{len(tokenized.ids):,} tokens", most)
        yield self._sentence(span, tokenized, is_fragment=False)

    def split(self, text: str) -> Iterator[Sentence]:
        for span in sentences(text, self.language.partition("-")[0]):
            yield from self._fit(text, span, is_fragment=False)

    def exactly(self, text: str) -> Sentence:
        """The text as it is, even if that is more than the model reads."""
        span = (0, len(text))
        return self._sentence(span, self._tokenize(text, span), is_fragment=False)

    def kept(self, between: Marked) -> str:
        """What stands between sentences has no words, but may have numbers."""
        text = localized(between.text, *self.conventions) if self.checks else between.text
        return Marked(text, between.marks).written()

    def is_short(self, source: Sequence[int]) -> bool:
        return len(source) - self.own_tokens <= SHORT_SENTENCE_TOKENS

    def token_spans(self, text: str) -> list[Span]:
        """Where in the text each token of its prompt lies. The model's own lie nowhere."""
        shift = len(self.prefix)
        spans = [(0, 0)] * len(self._lead) + self.tokenizer.spans(self.prefix + text)
        return [(max(start - shift, 0), max(stop - shift, 0)) for start, stop in spans]

    @cached_property
    def own_tokens(self) -> int:
        """How many of a prompt's tokens are not its text's, beside the end token."""
        return max(len(self._tokenize("", (0, 0)).ids) - 1, 0)

    @cached_property
    def conventions(self) -> tuple[Conventions, Conventions]:
        """The source's and the target's."""
        return conventions_of(self.language), conventions_of(self.target)

    @cached_property
    def _languages(self) -> Languages:
        return self.manifest.languages or Languages()

    @cached_property
    def _cue(self) -> tuple[int, ...]:
        """What names the target."""
        token = self._languages.targets.get(self.target)
        return () if token is None else (token,)

    @property
    def _lead(self) -> tuple[int, ...]:
        return self._cue if self._languages.target_in == "source" else ()

    def _fit(self, text: str, span: Span, *, is_fragment: bool) -> Iterator[Sentence]:
        start, stop = span = trimmed(text, span)
        sentence = text[start:stop]
        if not has_words(sentence):
            return
        tokenized = self._tokenize(text, span)
        room = self.manifest.shape.max_source_tokens
        if len(tokenized.ids) > min(LONG_SENTENCE_TOKENS, room):
            starts = self.tokenizer.starts(sentence)
            most = min(LONG_SENTENCE_TOKENS, (room - len(tokenized.ids) + len(starts)) * 3 // 4)
            parts = list(cut_to_length(sentence, starts, max(most, 1)))
            if len(parts) > 1 and parts[0][1] < len(sentence):
                for first, last in parts:
                    yield from self._fit(text, (start + first, start + last), is_fragment=True)
                return
            if len(tokenized.ids) > room:
                raise InvalidRequestError(
                    f"the model's prompt leaves no room for text within its {room} tokens",
                    code="context_length_exceeded",
                )
        yield self._sentence(span, tokenized, is_fragment=is_fragment)

    def _tokenize(self, text: str, span: Span) -> Tokenized:
        tokenized = self.tokenizer.encode(self.prefix + text[slice(*span)])
        default, own = self._languages.default_source, self._languages.sources.get(self.language)
        if own is None and not self._lead:
            return tokenized
        ids = (own if own is not None and token == default else token for token in tokenized.ids)
        return replace(tokenized, ids=[*self._lead, *ids])

    def _sentence(self, span: Span, tokenized: Tokenized, *, is_fragment: bool) -> Sentence:
        start = self.manifest.start_tokens + (() if self._lead else self._cue)
        room = self.manifest.shape.max_target_tokens - len(start) + 1
        max_tokens = min(GROWTH * len(tokenized.ids) + SPARE_TOKENS, room)
        aligned = self.checks and self.is_short(tokenized.ids)
        prompt = Prompt(array("i", tokenized.ids), start, max_tokens, aligned=aligned)
        return Sentence(span, prompt, tokenized.unknown, tokenized.altered, is_fragment)


def has_words(text: str) -> bool:
    return any(map(str.isalpha, text))


def too_long(index: int, size: str, most: int) -> InvalidRequestError:
    return InvalidRequestError(
        f"text[{index}] is {size} long, and the model reads {most} tokens at once; "
        "let split_sentences be true, or send shorter texts",
        param=f"text[{index}]",
        code="context_length_exceeded",
    )
