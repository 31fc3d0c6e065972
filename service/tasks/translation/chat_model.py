"""A chat model as a translator: the prompt that it gets, and how its reply is read.

    user       Translate from English into German. Reply with the translation only.
               [the formality]

               [the context]

               English: "Who are you?"
    assistant  German: "

What all of a request's sentences share comes first, for the prefix cache. The reply is begun for
the model, which leaves it no place for a preamble, and makes it far less likely to answer the text.
"""

from bisect import bisect_left
from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from babel import Locale, UnknownLocaleError
from babel.dates import format_timedelta

from attendant.core.errors import InvalidRequestError
from attendant.core.languages import meaning, name_of
from attendant.runtime.chat_prompt import ChatPrompter
from attendant.runtime.engine.request import Hypothesis, Prompt
from attendant.runtime.tokenizer import Tokenized
from attendant.service.tasks.translation.chat_reply import find_translation, has_quotes
from attendant.service.tasks.translation.formality import Formality, request_for
from attendant.service.tasks.translation.prompts import (
    GROWTH,
    SPARE_TOKENS,
    PairModel,
    instruction,
)

CONTEXT_CHARACTERS = 4000
"""The longest context. Every sentence's prompt has all of it."""
LEAST_ROOM = 16
"""A prompt has to leave room for a source of this many tokens, and for its translation."""
PREAMBLE_TOKENS = 24
"""More room for a reply that was not begun for the model."""
SLACK = 8
"""Tokens kept free, since a text may be tokenized differently inside a prompt."""

_DURATIONS_S = (180, 9000, 260_000, 1_800_000, 8_000_000, 80_000_000)
_TERRITORIES = ("001", "002", "142", "150", "BR", "CN", "DE", "EG", "FR", "IN", "JP", "US")


@dataclass(frozen=True, kw_only=True)
class ChatModel(PairModel):
    """`prefix` is the usual instruction, or else the config's prompt, which the text follows."""

    chat: ChatPrompter
    window: int
    """The most tokens in a prompt and its reply together."""
    context: str = ""
    cache_salt: str = ""

    def told(self, context: str, formality: Formality, tenant: str) -> "ChatModel":
        """The model for one request. Raises if the context is too long."""
        if len(context) > CONTEXT_CHARACTERS:
            raise _long_context(f"{len(context):,} characters, and may have {CONTEXT_CHARACTERS:,}")
        model = replace(self, context=context, formality=formality, cache_salt=tenant)
        if context and model.max_source_tokens < LEAST_ROOM:
            raise _long_context(
                f"{len(self.chat.encode(context)):,} tokens, which leaves no room for a sentence "
                f"in the model's {self.window:,}"
            )
        return model

    def tokenize(self, text: str) -> Tokenized:
        """The text's own tokens, without the prompt around them."""
        return Tokenized(self.chat.encode(text), self.chat.vocabulary.unknown_in(text), "")

    def prompt(self, text: str, tokenized: Tokenized, *, aligned: bool = False) -> Prompt:
        start = self._start(text)
        longest = int(GROWTH * self.expected_length(tokenized.ids)) + SPARE_TOKENS
        max_tokens = min(longest + PREAMBLE_TOKENS * self._has_own_prompt, self.window - len(start))
        return Prompt((), start, max_tokens, cache_salt=self.cache_salt)

    def forced(self, text: str, translation: str, *, back: bool) -> tuple[Prompt, list[int]]:
        """The shortest prompt for a text, and a translation's tokens to score as its reply.

        With `back`, the text is in the target language, and the translation in the source's.
        """
        pair = (self.target, self.source) if back else (self.source, self.target)
        start = self._labelled(instruction(*pair), text, *pair, quote='"')
        tokens = self.chat.encode(f'{translation}"')[: self.window - len(start)]
        return Prompt((), start, 0, cache_salt=self.cache_salt), tokens

    def translation_in(self, hypothesis: Hypothesis, source: str) -> tuple[str, Hypothesis]:
        tokens, control = hypothesis.tokens, self.chat.control_tokens
        said = next((at for at, token in enumerate(tokens) if token in control), len(tokens))
        reply, language = self.tokenizer.decode(tokens[:said]), meaning(self.source).language
        text, stop = find_translation(
            reply, source, language, name_of(self.target), is_open=bool(self._quote(source))
        )
        if reply[stop:].strip():
            said = bisect_left(self.tokenizer.ends(tokens[:said]), stop) + 1
        elif said >= len(tokens) - hypothesis.ended:
            return text, hypothesis
        kept = max(said, 1)
        return text, Hypothesis(tokens[:kept], hypothesis.score, True, (), hypothesis.totals[:kept])

    def reads(self, text: str) -> bool:
        return not self.chat.vocabulary.unknown_in(text)

    def writes_unknown(self, tokens: Sequence[int]) -> bool:
        """A model that writes bytes has no unknown token, but may leave a character unfinished."""
        return "\ufffd" in self.tokenizer.decode(tokens)

    def expected_length(self, source: Sized) -> float:
        return len(source) * self._length_ratio

    @cached_property
    def max_source_tokens(self) -> int:
        """The longest source that leaves room for its longest translation, in either direction."""
        overhead = max(len(self._start("")), len(self.forced("", "", back=True)[0].start))
        room = self.window - overhead - SPARE_TOKENS - SLACK
        return int(room / (1 + GROWTH * self._length_ratio))

    @property
    def unknown_token(self) -> None:
        return None

    @cached_property
    def prefix_length(self) -> int:
        return 0

    @cached_property
    def _length_ratio(self) -> float:
        """The target's tokens for each of the source's. Greek may take five times English's."""
        source, target = (
            len(self.chat.encode(_sample(each))) for each in (self.source, self.target)
        )
        return target / source if source and target else 1.0

    @cached_property
    def _has_own_prompt(self) -> bool:
        return self.prefix != instruction(self.source, self.target)

    def _quote(self, text: str) -> str:
        """The mark around a text and its translation. None where the text's own would clash."""
        return "" if self._has_own_prompt or has_quotes(text) else '"'

    def _start(self, text: str) -> tuple[int, ...]:
        formality = request_for(self.formality, self.target)
        context = self.context and f"Context, which is not to be translated: {self.context}"
        if self._has_own_prompt:
            return self.chat.prompt(_paragraphs(formality, context, self.prefix + text))
        lead = _paragraphs(f"{self.prefix} {formality}".strip(), context)
        return self._labelled(lead, text, self.source, self.target, self._quote(text))

    def _labelled(
        self, lead: str, text: str, source: str, target: str, quote: str
    ) -> tuple[int, ...]:
        message = _paragraphs(lead, f"{name_of(source)}: {quote}{text}{quote}")
        return self.chat.prompt(message, f"{name_of(target)}: {quote}".rstrip())


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


@lru_cache(maxsize=1024)
def _sample(code: str) -> str:
    """The same phrases in any language that CLDR has: durations, days, months and places."""
    language, script, _ = meaning(code)
    try:
        locale = Locale.parse(f"{language}_{script}".rstrip("_"))
    except (UnknownLocaleError, ValueError):
        return ""
    times = (
        format_timedelta(sign * seconds, add_direction=True, locale=locale)
        for sign in (1, -1)
        for seconds in _DURATIONS_S
    )
    days, months = (each["format"]["wide"].values() for each in (locale.days, locale.months))
    places = (locale.territories.get(each, "") for each in _TERRITORIES)
    return " ".join([*times, *days, *months, *places])


def _long_context(size: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"context has {size}; shorten it", param="context", code="context_length_exceeded"
    )
