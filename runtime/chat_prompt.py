"""Prompts for tasks that a chat model does: one user's message, and the start of the reply."""

from itertools import takewhile

from attendant.core.errors import ChatError
from attendant.runtime.bundle.transformer import Chat
from attendant.runtime.chat_template import ChatTokenizer
from attendant.runtime.tokenizer import Tokenizer
from attendant.runtime.vocabulary import Vocabulary

_THINK, _END_THINK = b"<think>", "</think>\n\n"


class ChatPrompter:
    """Wraps a message in what the model's template puts around a user's turn.

    The template is rendered once, and never sees a message, so no text can steer it. There is no
    system message, which some templates refuse and some drop. Reasoning is turned off.
    """

    def __init__(self, chat: Chat, tokenizer: Tokenizer, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.control_tokens = {t: name for t, name in tokenizer.added.items() if name.strip()}
        """Every added token but white space: `<think>` and `<tool_call>` are not marked special."""
        direct = chat.model_copy(update={"tokens": {**chat.tokens, "enable_thinking": False}})
        template = ChatTokenizer(direct, vocabulary)
        one, other = (template.encode([{"role": "user", "content": each}]) for each in "XZ")
        if one == other:
            raise ChatError("the model's chat template leaves out the user's message")
        start, stop = _shared(one, other), len(one) - _shared(one[::-1], other[::-1])
        # A space or a sign of the template may share a token with the message.
        start -= self._spelt(one[:start][-1:]) == b" "
        self._head, self._tail = one[:start], one[stop:]
        self._before, _, self._after = self._spelt(one[start:stop]).decode().partition("X")
        if self._spelt(self._tail).rstrip().endswith(_THINK):  # It reasons whatever it is told.
            self._tail += vocabulary.encode(_END_THINK, marks=False)

    def prompt(self, message: str, reply: str = "") -> tuple[int, ...]:
        """The tokens of a chat in which the assistant has written `reply` so far."""
        turn = self.encode(self._before + message + self._after)
        return (*self._head, *turn, *self._tail, *self.encode(reply))

    def encode(self, text: str) -> list[int]:
        """Tokenize plain text. A control token's name is cut in two, and so spelt out."""
        encode, tokens = self.vocabulary.encode_plain, []
        for token in encode(text):
            name = self.control_tokens.get(token)
            tokens += [token] if name is None else encode(name[0]) + encode(name[1:])
        return tokens

    def _spelt(self, tokens: list[int]) -> bytes:
        return b"".join(self.vocabulary.spellings[token] for token in tokens)


def _shared(one: list[int], other: list[int]) -> int:
    """The length of their common prefix."""
    return sum(takewhile(bool, map(int.__eq__, one, other)))
