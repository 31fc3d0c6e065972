"""Class predictions for nodes or graphs, serialised a block at a time: there may be millions."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic_core import to_json

from attendant.core.errors import GraphError
from attendant.graphs.arrays import Cells, Doubles, Floats, Indices

BLOCK_VALUES = 16384
DECIMALS = 9
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")


@dataclass(frozen=True)
class Effect:
    """The probability that the predicted class loses without the named neighbour or feature."""

    name: str
    effect: float


@dataclass(frozen=True)
class Explanation:
    neighbours: Sequence[Effect]
    features: Sequence[Effect]


def softmax(logits: Floats) -> Doubles:
    """Return class probabilities. A single logit is that of the second of two classes."""
    if not np.isfinite(logits).all():
        raise GraphError(
            "the model's output overflows: features or weights are too large for it",
            code="overflow",
        )
    values = np.pad(logits, ((0, 0), (1, 0))) if logits.shape[1] == 1 else logits
    shares: Doubles = np.exp(values - values.max(1, keepdims=True), dtype=np.float64)
    shares /= shares.sum(1, keepdims=True)
    return shares


@dataclass(frozen=True)
class Predictions:
    subject: Literal["node", "graph"]
    ids: Cells
    classes: Sequence[str]
    logits: Floats
    show_logits: bool = False
    known: Indices | None = None
    """Each node's known class, or -1. A known class is reported in place of the prediction."""
    embeddings: Floats | None = None
    explanations: Sequence[Explanation] | None = None

    def __post_init__(self) -> None:
        softmax(np.array([[self.logits.min(initial=0), self.logits.max(initial=0)]]))

    @property
    def is_short(self) -> bool:
        return len(self.ids) <= self._block_rows

    def as_json(self) -> Iterator[bytes]:
        """Yield a JSON array, in chunks."""
        yield b"["
        for rows in self._blocks():
            columns, probabilities = self._columns(rows)
            columns["probabilities"] = [
                dict(zip(self.classes, row, strict=True)) for row in probabilities
            ]
            for name, table in (
                ("logits", self.logits if self.show_logits else None),
                ("embedding", self.embeddings),
            ):
                if table is not None:
                    columns[name] = _rounded(table[rows])
            if self.explanations is not None:
                columns["explanation"] = [_explained(found) for found in self.explanations[rows]]
            records = [
                dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
            ]
            yield b"," * bool(rows.start) + to_json(records)[1:-1]
        yield b"]"

    def as_csv(self) -> Iterator[bytes]:
        for rows in self._blocks():
            columns, probabilities = self._columns(rows)
            text = io.StringIO()
            writer = csv.writer(text)
            if not rows.start:
                writer.writerow([*columns, *(f"probability_{name}" for name in self.classes)])
            writer.writerows(
                [*map(_escape_formula, row), *shares]
                for row, shares in zip(
                    zip(*columns.values(), strict=True), probabilities, strict=True
                )
            )
            yield text.getvalue().encode()

    @property
    def _block_rows(self) -> int:
        width = len(self.classes) + 4 + (0 if self.embeddings is None else self.embeddings.shape[1])
        return max(BLOCK_VALUES // width, 1)

    def _blocks(self) -> Iterator[slice]:
        step = self._block_rows
        return (slice(start, start + step) for start in range(0, len(self.ids), step))

    def _columns(self, rows: slice) -> tuple[dict[str, Sequence[object]], list[list[float]]]:
        probabilities = softmax(self.logits[rows])
        names, best = np.array(self.classes, object), probabilities.argmax(1)
        columns = {self.subject: self.ids[rows].to_pylist(), "label": names[best].tolist()}
        if self.known is not None:
            known = self.known[rows]
            columns["label"] = names[np.where(known >= 0, known, best)].tolist()
            columns |= {"known": (known >= 0).tolist(), "predicted": names[best].tolist()}
        return columns | {"score": _rounded(probabilities.max(1))}, _rounded(probabilities)


def _rounded(values: Floats | Doubles) -> list[list[float]]:
    return list(values.astype(np.float64).round(DECIMALS).tolist())


def _explained(explanation: Explanation) -> object:
    return {
        "neighbors": [
            {"node": found.name, "effect": found.effect} for found in explanation.neighbours
        ],
        "features": explanation.features,
    }


def _escape_formula(cell: object) -> object:
    """Format a CSV cell, escaping one that a spreadsheet would run as a formula."""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
