"""A translation's results: the chunks that are streamed, and the whole texts that they join to."""

from collections import Counter
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from attendant.core.warnings import ResultWarning

WARNINGS_PER_CODE = 20
"""How many warnings of one code a text lists. The rest are only counted."""


@dataclass(frozen=True, slots=True)
class TranslationChunk:
    """A translated sentence with the white space around it. A text's chunks join to its whole."""

    index: int
    """Which of the request's texts it belongs to."""
    versions: Sequence[str]
    """The best translation, then the alternatives."""
    warnings: Sequence[ResultWarning] = ()
    prompt_tokens: int = 0
    completion_tokens: int = 0
    is_last: bool = True
    """Whether it ends its text."""


def by_rank(parts: Sequence[Sequence[str]]) -> Iterator[list[str]]:
    """The n-best list of a whole: its n-th entry has each part's n-th best, or else its last."""
    for rank in range(max(map(len, parts))):
        yield [versions[min(rank, len(versions) - 1)] for versions in parts]


class CollectedText:
    """The chunks of one text."""

    def __init__(self) -> None:
        self._chunks: list[Sequence[str]] = []
        self._warnings: dict[ResultWarning, None] = {}
        self._counts: Counter[str] = Counter()

    def add(self, chunk: TranslationChunk) -> None:
        self._chunks.append(chunk.versions)
        for warning in chunk.warnings:
            if warning not in self._warnings:
                self._counts[warning.code] += 1
                if self._counts[warning.code] <= WARNINGS_PER_CODE:
                    self._warnings[warning] = None

    def versions(self) -> list[str]:
        """The best translation of the text, then the alternatives, without repeats."""
        return list(dict.fromkeys(map("".join, by_rank(self._chunks))))

    def warnings(self) -> list[ResultWarning]:
        return [*self._warnings] + [
            ResultWarning(code, f"the same holds for {count - WARNINGS_PER_CODE} more sentences")
            for code, count in self._counts.items()
            if count > WARNINGS_PER_CODE
        ]


class Collector:
    """Gathers a request's chunks, in order, into texts and token counts."""

    def __init__(self) -> None:
        self.texts: list[CollectedText] = []
        self.prompt_tokens = 0
        self.completion_tokens = 0

    def add(self, chunk: TranslationChunk) -> None:
        if chunk.index == len(self.texts):
            self.texts.append(CollectedText())
        self.texts[chunk.index].add(chunk)
        self.prompt_tokens += chunk.prompt_tokens
        self.completion_tokens += chunk.completion_tokens


async def collect(chunks: AsyncGenerator[TranslationChunk]) -> Collector:
    """Run a translation to its end."""
    collector = Collector()
    async with aclosing(chunks):
        async for chunk in chunks:
            collector.add(chunk)
    return collector
