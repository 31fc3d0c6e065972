"""Endless, seeded series of requests for the default models."""

import random
from collections.abc import Callable, Iterator

from loadtests.texts import REQUESTS, SENTENCES, TOPICS, small_graph
from loadtests.traffic import Ask

PARAGRAPH_SENTENCES = 4
REPLY_TOKENS = 32


def sentence(chance: random.Random) -> Ask:
    return Ask("sentence", "/v1/translate", {"text": chance.choice(SENTENCES), "target": "de"})


def paragraph(chance: random.Random) -> Ask:
    text = " ".join(chance.choices(SENTENCES, k=PARAGRAPH_SENTENCES))
    return Ask("paragraph", "/v1/translate", {"text": text, "target": "de", "stream": True})


def chat(chance: random.Random) -> Ask:
    message = {"role": "user", "content": chance.choice(REQUESTS).format(chance.choice(TOPICS))}
    body = {"messages": [message], "max_tokens": REPLY_TOKENS, "stream": True}
    return Ask("chat", "/v1/chat/completions", body)


def graph(chance: random.Random) -> Ask:
    body = {"model": "citations", "graph": small_graph(chance)}
    return Ask("graph", "/v1/graphs/classify-nodes", body)


SCENARIOS: dict[str, dict[Callable[[random.Random], Ask], int]] = {
    "mixed": {sentence: 10, paragraph: 1, chat: 3, graph: 6},
    "translation": {sentence: 1},
    "chat": {chat: 1},
    "graphs": {graph: 1},
}
"""Each kind of request, and its weight."""


def asks(scenario: str, seed: int = 0) -> Iterator[Ask]:
    """In shuffled rounds, so that even a short run has each kind in its proportion."""
    chance = random.Random(seed)
    kinds = [kind for kind, weight in SCENARIOS[scenario].items() for _ in range(weight)]
    while True:
        chance.shuffle(kinds)
        yield from (kind(chance) for kind in kinds)
