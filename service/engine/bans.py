"""The tokens that may not come next, as transformers' logits processors have them."""

from collections.abc import Collection
from dataclasses import dataclass

Tokens = tuple[int, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Bans:
    """A decoder's prompt, or an encoder-decoder's start tokens, count as part of the text."""

    min_length: int = 0
    """No end token comes while the text is shorter."""
    min_tokens: int = 0
    """Nor while fewer have been written."""
    no_repeat_ngram_size: int = 0
    suppressed: Tokens = ()
    suppressed_first: Tokens = ()
    bad_words: tuple[Tokens, ...] = ()
    """Each has at least two tokens. The last one never follows the others."""

    def __bool__(self) -> bool:
        return self != NO_BANS

    def fewest_tokens(self, start: int) -> int:
        """To be written before an end token, after a start of that length."""
        return max(self.min_length - start, self.min_tokens)


NO_BANS = Bans()


class Banner:
    """The bans for what is written after one prompt."""

    def __init__(self, bans: Bans, start: Tokens, end_tokens: Collection[int]) -> None:
        self._bans, self._start, self._end_tokens = bans, start, end_tokens
        self._fewest = bans.fewest_tokens(len(start))

    def after(self, written: Tokens) -> set[int]:
        bans = self._bans
        banned = set(bans.suppressed)
        if not written:
            banned.update(bans.suppressed_first)
        if len(written) < self._fewest:
            banned.update(self._end_tokens)
        if bans.no_repeat_ngram_size or bans.bad_words:
            text = self._start + written
            banned.update(word[-1] for word in bans.bad_words if text[1 - len(word) :] == word[:-1])
            banned.update(_repeating(text, bans.no_repeat_ngram_size))
        return banned


def _repeating(text: Tokens, size: int) -> Collection[int]:
    """The tokens that would complete an n-gram that the text has already."""
    if size < 2 or len(text) < size:
        return text if size == 1 else ()
    head, found = text[1 - size :], []
    # The text ends with this token, so `index` always finds one more.
    last = text.index(head[-1], size - 2)
    while last < len(text) - 1:
        if text[last + 2 - size : last + 1] == head:
            found.append(text[last + 1])
        last = text.index(head[-1], last + 1)
    return found
