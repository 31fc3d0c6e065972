"""Join the pieces of a job into whole texts, with their warnings and token counts."""

from collections import Counter
from collections.abc import Iterator, Sequence

from attendant.core.warnings import ResultWarning
from attendant.service.tasks.translation.translator import Piece

NOTICES_PER_CODE = 20
"""For one text. Past this, they are only counted."""


def by_rank(parts: Sequence[Sequence[str]]) -> Iterator[list[str]]:
    """The n-th version of a whole has each part's n-th best, or its last."""
    for rank in range(max(map(len, parts))):
        yield [versions[min(rank, len(versions) - 1)] for versions in parts]


class CollectedText:
    def __init__(self) -> None:
        self._pieces: list[Sequence[str]] = []
        self._warnings: dict[ResultWarning, None] = {}
        self._counts: Counter[str] = Counter()

    def add(self, piece: Piece) -> None:
        self._pieces.append(piece.versions)
        for warning in piece.warnings:
            if warning not in self._warnings:
                self._counts[warning.code] += 1
                if self._counts[warning.code] <= NOTICES_PER_CODE:
                    self._warnings[warning] = None

    def versions(self) -> list[str]:
        """Repeats are left out."""
        return list(dict.fromkeys(map("".join, by_rank(self._pieces))))

    def warnings(self) -> list[ResultWarning]:
        return [*self._warnings] + [
            ResultWarning(code, f"the same holds for {count - NOTICES_PER_CODE} more sentences")
            for code, count in self._counts.items()
            if count > NOTICES_PER_CODE
        ]


class Collector:
    def __init__(self) -> None:
        self.texts: list[CollectedText] = []
        self.prompt_tokens = 0
        self.completion_tokens = 0

    def add(self, piece: Piece) -> None:
        if piece.index == len(self.texts):
            self.texts.append(CollectedText())
        self.texts[piece.index].add(piece)
        self.prompt_tokens += piece.prompt_tokens
        self.completion_tokens += piece.completion_tokens
