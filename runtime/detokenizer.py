"""Incremental detokenization: turns generated tokens into text that can be streamed at once."""

import codecs
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from attendant.runtime.engine.request import SampledToken
from attendant.runtime.vocabulary import Vocabulary


@dataclass(frozen=True, slots=True)
class OutputToken:
    """A token of a completion, with its position in the text."""

    token: SampledToken
    offset: int
    """Where it begins, in characters from the start of the prompt."""


class _Utf8Decoder:
    """Decodes one token's bytes at a time, and buffers a character until it is complete."""

    def __init__(self, *, strip_first_space: bool) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.strips_space = strip_first_space
        self.length = 0

    @property
    def pending(self) -> bytes:
        return self._decoder.getstate()[0]

    def decode(self, data: bytes) -> str:
        if data and self.strips_space:
            data, self.strips_space = data.removeprefix(b" "), False
        text = self._decoder.decode(data)
        self.length += len(text)
        return text


class DetokenizedPrompt:
    """A prompt's text and the offset of each of its tokens, for `echo` and `text_offset`."""

    def __init__(self, vocabulary: Vocabulary, tokens: Sequence[int], text: str | None) -> None:
        """`text` is the prompt as the user sent it, or None if it was sent as token ids."""
        decoder = _Utf8Decoder(strip_first_space=vocabulary.opens_with_space)
        parts, self.offsets = [], []
        for token in tokens:
            name = vocabulary.special.get(token)
            # A special token that the tokenizer added, such as `<s>`, is not in the user's text.
            is_added = name and text is not None and not text.startswith(name, decoder.length)
            self.offsets.append(decoder.length)
            parts.append(decoder.decode(b"" if is_added else vocabulary.spellings[token]))
        self.tokens = tokens
        self.text = "".join(parts) if text is None else text
        self.pending = decoder.pending
        """Token ids may end in the middle of a character, which the completion then finishes."""


class IncrementalDetokenizer:
    """Builds a completion's text a token at a time, and ends it before the first stop string.

    Text that `take` has returned is never retracted. So it holds back an incomplete character, and
    any text that could be the start of a stop string.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        stop: Sequence[str],
        prompt: DetokenizedPrompt,
        *,
        continues_prompt: bool,
        markers: Mapping[int, str] = {},
    ) -> None:
        """A decoder-only model continues its prompt's text. An encoder-decoder starts a new one.

        A special token adds no text, unless it has one of the `markers`.
        """
        starts_text = not (continues_prompt and prompt.text)
        self._decoder = _Utf8Decoder(strip_first_space=vocabulary.opens_with_space and starts_text)
        self._decoder.decode(prompt.pending if continues_prompt else b"")
        self._decoder.length = self._taken = len(prompt.text)
        self._vocabulary = vocabulary
        self._stop = stop
        self._markers = markers
        self._text = ""
        self._tokens: list[OutputToken] = []
        self.stopped = False

    def add(self, token: SampledToken, *, check_stop: bool) -> None:
        self._tokens.append(OutputToken(token, self._decoder.length))
        searched = len(self._text)
        self._text += self._decoder.decode(self._vocabulary.text_of(token.id))
        if marker := self._markers.get(token.id):
            self._text += marker
            self._decoder.strips_space = False  # The space in `[TOOL_CALLS] [` is not a first one.
        starts = (self._text.find(stop, max(searched - len(stop) + 1, 0)) for stop in self._stop)
        if check_stop and (found := [start for start in starts if start >= 0]):
            self._text, self.stopped = self._text[: min(found)], True

    def take(self, *, is_last: bool) -> tuple[str, list[OutputToken]]:
        """The text that has become final since the last call, and the tokens that begin in it."""
        text = self.take_text(is_last=is_last)
        count = len(self._tokens)
        holds_back = not is_last and (self._text or self._decoder.pending)
        if self.stopped or holds_back:
            count = sum(token.offset < self._taken for token in self._tokens)
        tokens, self._tokens = self._tokens[:count], self._tokens[count:]
        return text, tokens

    def take_text(self, *, is_last: bool = False) -> str:
        """Only the text. Its tokens are left for `take`."""
        final = len(self._text) if is_last else partial_match_start(self._text, self._stop)
        text, self._text = self._text[:final], self._text[final:]
        self._taken += final
        return text


def partial_match_start(text: str, needles: Collection[str]) -> int:
    """Where the longest suffix begins that could grow into one of the needles, or else the end."""
    for start in range(max(len(text) - max(map(len, needles), default=0), 0), len(text)):
        if any(needle.startswith(text[start:]) for needle in needles):
            return start
    return len(text)
