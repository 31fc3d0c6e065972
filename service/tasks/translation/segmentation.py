"""The segment stage: split a protected text into the sentences that the model translates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from attendant.core.errors import InvalidRequestError
from attendant.core.warnings import ResultWarning
from attendant.runtime.engine.request import Prompt
from attendant.runtime.tokenizer import Tokenized
from attendant.service.tasks.translation.facts import localized
from attendant.service.tasks.translation.masking import (
    UNPERTURBED,
    MaskedSource,
    Perturbation,
    mask,
)
from attendant.service.tasks.translation.prompts import PairModel
from attendant.service.tasks.translation.results import TranslationChunk
from attendant.service.tasks.translation.sentences import (
    Span,
    cut_to_length,
    halves,
    sentences,
    trimmed,
)
from attendant.service.tasks.translation.spans import SOFT_HYPHEN, ProtectedText, SpanKind

LONG_SENTENCE_TOKENS = 128
"""Models trained on sentences begin to drop clauses from inputs much longer than this."""
MOST_CHARACTERS_A_TOKEN = 20
"""A text with more characters for each token that the model reads is refused untokenized."""

_NEEDS_ALIGNMENT = (SpanKind.OPEN, SpanKind.CLOSE, SpanKind.VOID)


@dataclass(frozen=True, slots=True)
class Segment:
    """One input of the model: a sentence, part of a long one, or a whole text that is not split."""

    span: Span
    """Its range in the whole text."""
    source: ProtectedText
    masked: MaskedSource
    tokenized: Tokenized
    """The masked source's tokens, and its characters that do not reach the model intact."""
    prompt: Prompt
    is_fragment: bool
    """Whether it was cut from a sentence that is too long."""
    placeholder_set: int = 0
    perturbation: Perturbation = UNPERTURBED
    index: int = 0
    """Which of the request's texts it is from."""
    before: str = ""
    """What stands between it and the previous segment, ready for the translation."""
    after: str | None = None
    """What follows a text's last segment. None for any other."""

    @property
    def is_perturbed(self) -> bool:
        return self.perturbation != UNPERTURBED

    def translated(
        self, versions: Sequence[str], tokens: int, warnings: Sequence[ResultWarning]
    ) -> TranslationChunk:
        """The chunk for these translations of it, of which the best has `tokens` tokens."""
        texts = [self.before + version + (self.after or "") for version in versions]
        is_last = self.after is not None
        read = len(self.prompt.source) or len(self.prompt.start)
        return TranslationChunk(self.index, texts, warnings, read, tokens, is_last)


def segment_text(
    model: PairModel, text: ProtectedText, index: int, *, split: bool
) -> Iterator[Segment]:
    """The segments of text number `index`, with what surrounds each. Without words it has none."""
    previous, done = None, 0
    for segment in _segments(model, text, index, split):
        if previous:
            yield previous
        start, stop = segment.span
        before = pass_through(model, text[done, start])
        previous, done = replace(segment, index=index, before=before), stop
    if previous:
        yield replace(previous, after=pass_through(model, text[done, len(text.text)]))


def make_segment(
    model: PairModel,
    text: ProtectedText,
    span: Span,
    placeholder_set: int = 0,
    perturbation: Perturbation = UNPERTURBED,
    *,
    is_fragment: bool = False,
) -> Segment:
    """Mask and tokenize a range of a text, even if it is longer than the model reads."""
    span = text.widened(span)
    source = text[span]
    masked = mask(source, placeholder_set)
    tokenized = model.tokenize(shown := perturbation.apply(masked.text))
    has_tags = any(anchor.protected.kind in _NEEDS_ALIGNMENT for anchor in masked.anchors)
    prompt = model.prompt(shown, tokenized, aligned=has_tags or perturbation != UNPERTURBED)
    return Segment(
        span, source, masked, tokenized, prompt, is_fragment, placeholder_set, perturbation
    )


def pass_through(model: PairModel, wordless: ProtectedText) -> str:
    """The translation of a text without words: the same, with the target's number separators."""
    text = localized(wordless.text, *model.conventions) if model.checks else wordless.text
    return ProtectedText(text, wordless.spans).written()


def has_words(text: str) -> bool:
    return any(map(str.isalpha, text))


def _segments(model: PairModel, text: ProtectedText, index: int, split: bool) -> Iterator[Segment]:
    view = text.view()
    found = _sentences(model, view) if split else _whole(model, view, index)
    for span, tokenized, is_fragment in found:
        source = text[text.widened(span)]
        if not source.spans and SOFT_HYPHEN not in source.text:  # Nothing to mask.
            masked, prompt = MaskedSource(source.text), model.prompt(source.text, tokenized)
            yield Segment(span, source, masked, tokenized, prompt, is_fragment)
            continue
        segment = make_segment(model, text, span, is_fragment=is_fragment)
        if not split and not model.fits(segment.tokenized.ids):
            raise _too_long(model, index, f"{len(segment.tokenized.ids):,} tokens")
        yield from _halved_to_fit(model, text, view, segment)


def _whole(model: PairModel, text: str, index: int) -> Iterator[tuple[Span, Tokenized, bool]]:
    """Like `_sentences`, with the whole text as one sentence. Raises if that is too long."""
    start, stop = span = trimmed(text, (0, len(text)))
    if not has_words(text):
        return
    if stop - start > model.max_source_tokens * MOST_CHARACTERS_A_TOKEN:
        raise _too_long(model, index, f"{stop - start:,} characters")
    tokenized = model.tokenize(text[start:stop])
    if not model.fits(tokenized.ids):
        raise _too_long(model, index, f"{len(tokenized.ids):,} tokens")
    yield span, tokenized, False


def _sentences(model: PairModel, text: str) -> Iterator[tuple[Span, Tokenized, bool]]:
    """Each sentence's range and tokens, and whether it is a fragment of a longer one."""
    room = model.max_source_tokens

    def cut(span: Span, is_fragment: bool) -> Iterator[tuple[Span, Tokenized, bool]]:
        start, stop = span = trimmed(text, span)
        sentence = text[start:stop]
        if not has_words(sentence):
            return
        tokenized = model.tokenize(sentence)
        if len(tokenized.ids) > min(LONG_SENTENCE_TOKENS, room):
            starts = model.tokenizer.starts(sentence)
            most = min(LONG_SENTENCE_TOKENS, (room - len(tokenized.ids) + len(starts)) * 3 // 4)
            parts = list(cut_to_length(sentence, starts, max(most, 1)))
            if len(parts) > 1 and parts[0][1] < len(sentence):
                for first, last in parts:
                    yield from cut((start + first, start + last), True)
                return
            if len(tokenized.ids) > room:
                raise InvalidRequestError(
                    f"the model's prompt leaves no room for text within its {room} tokens",
                    code="context_length_exceeded",
                )
        yield span, tokenized, is_fragment

    for span in sentences(text, model.source.partition("-")[0]):
        yield from cut(span, False)


def _halved_to_fit(
    model: PairModel, text: ProtectedText, view: str, segment: Segment
) -> Iterator[Segment]:
    """Halve a segment until it fits: placeholders are longer than the markers that it had."""
    if model.fits(segment.tokenized.ids):
        yield segment
        return
    start, stop = trimmed(view, segment.span)
    middle = (stop - start) // 2
    for first, last in halves(view[start:stop]) or [(0, middle), (middle, stop - start)]:
        span = trimmed(view, (start + first, start + last))
        if middle and has_words(view[slice(*span)]):
            half = make_segment(model, text, span, is_fragment=True)
            yield from _halved_to_fit(model, text, view, half)


def _too_long(model: PairModel, index: int, size: str) -> InvalidRequestError:
    most = model.max_source_tokens
    return InvalidRequestError(
        f"text[{index}] is {size} long, and the model reads {most} tokens at once; "
        "let split_sentences be true, or send shorter texts",
        param=f"text[{index}]",
        code="context_length_exceeded",
    )
