"""Predictions for nodes or graphs, serialised a block at a time: there may be millions."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from attendant.core.errors import GraphError
from attendant.graphs.arrays import Cells, Doubles, Floats
from attendant.graphs.known_labels import KnownLabels
from attendant.runtime.gcn.card import Card

BLOCK_VALUES = 16384
DECIMALS = 9
FIELDS = {"class": "label", "number": "value", "list": "labels"}
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")


def softmax(logits: Floats) -> Doubles:
    """Return class probabilities. A single logit is that of the second of two classes."""
    _check_finite(logits)
    values = np.pad(logits, ((0, 0), (1, 0))) if logits.shape[1] == 1 else logits
    shares: Doubles = np.exp(values - values.max(1, keepdims=True), dtype=np.float64)
    shares /= shares.sum(1, keepdims=True)
    return shares


def outputs_of(card: Card, logits: Floats) -> Doubles:
    """Return what the logits stand for: each class's probability, or the number [rows, 1]."""
    if card.label_type == "class":
        return softmax(logits)
    _check_finite(logits)
    if card.label_type == "list":
        return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(np.float64))))
    return card.value_center + card.value_scale * logits.astype(np.float64)


@dataclass(frozen=True)
class Predictions:
    subject: Literal["node", "graph"]
    ids: Cells
    types: Cells | None
    card: Card
    logits: Floats | None
    """None if only embeddings were asked for."""
    show_logits: bool = False
    known: KnownLabels | None = None
    """A known label is reported in place of the prediction."""
    embeddings: Floats | None = None
    explanations: Sequence[object] | None = None

    def __post_init__(self) -> None:
        for table in (self.logits, self.embeddings):
            if table is not None:
                _check_finite(np.array([table.min(initial=0), table.max(initial=0)]))

    @property
    def is_short(self) -> bool:
        return len(self.ids) <= self._block_rows

    def as_json(self) -> Iterator[bytes]:
        """Yield a JSON array, in chunks."""
        yield b"["
        for rows in self._blocks():
            columns, probabilities = self._columns(rows)
            if probabilities:
                classes = self.card.classes
                columns["probabilities"] = [
                    dict(zip(classes, row, strict=True)) for row in probabilities
                ]
            for name, table in (
                ("logits", self.logits if self.show_logits else None),
                ("embedding", self.embeddings),
            ):
                if table is not None:
                    columns[name] = _rounded(table[rows])
            if self.explanations is not None:
                columns["explanation"] = self.explanations[rows]
            records = [
                dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
            ]
            yield b"," * bool(rows.start) + to_json(records, exclude_none=True)[1:-1]
        yield b"]"

    def as_csv(self) -> Iterator[bytes]:
        for rows in self._blocks():
            columns, numbers = self._columns(rows)
            names = [f"probability_{name}" for name in self.card.classes]
            if self.embeddings is not None:
                numbers = _rounded(self.embeddings[rows])
                names = [f"embedding_{index}" for index in range(self.embeddings.shape[1])]
            text = io.StringIO()
            writer = csv.writer(text)
            if not rows.start:
                writer.writerow([*columns, *names])
            writer.writerows(
                [*map(_escape_formula, row), *(numbers[place] if numbers else ())]
                for place, row in enumerate(zip(*columns.values(), strict=True))
            )
            yield text.getvalue().encode()

    @property
    def _block_rows(self) -> int:
        width = (
            len(self.card.classes)
            + 4
            + (0 if self.embeddings is None else self.embeddings.shape[1])
        )
        return max(BLOCK_VALUES // width, 1)

    def _blocks(self) -> Iterator[slice]:
        step = self._block_rows
        return (slice(start, start + step) for start in range(0, len(self.ids), step))

    def _columns(self, rows: slice) -> tuple[dict[str, Sequence[object]], list[list[float]]]:
        """Return the columns that JSON and CSV share, and the classes' probabilities, if any."""
        columns: dict[str, Sequence[object]] = {self.subject: self.ids[rows].to_pylist()}
        if self.types is not None:
            columns["type"] = self.types[rows].to_pylist()
        if self.logits is None:
            return columns, []
        outputs, kind = outputs_of(self.card, self.logits[rows]), self.card.label_type
        own = (
            outputs.argmax(1) if kind == "class" else outputs >= 0.5 if kind == "list" else outputs
        )
        columns[FIELDS[kind]] = predicted = self._written(own)
        if self.known is not None:
            is_known = self.known.is_known[rows]
            given = np.where(is_known, self.known.values[rows].T, own.T).T
            columns |= {
                FIELDS[kind]: self._written(given),
                "known": is_known.tolist(),
                "predicted": predicted,
            }
        if kind == "class":
            columns["score"] = _rounded(outputs.max(1))
        return columns, [] if kind == "number" else _rounded(outputs)

    def _written(self, labels: NDArray[Any]) -> Sequence[object]:
        """Write labels that are laid out as in `KnownLabels`."""
        names = np.array(self.card.classes, object)
        if self.card.label_type == "list":
            return [names[flags].tolist() for flags in labels]
        return list((names[labels] if self.card.label_type == "class" else labels[:, 0]).tolist())


def _check_finite(values: Floats) -> None:
    if not np.isfinite(values).all():
        raise GraphError(
            "the model's output overflows: features or weights are too large for it",
            code="overflow",
        )


def _rounded(values: Floats | Doubles) -> list[list[float]]:
    return list(values.astype(np.float64).round(DECIMALS).tolist())


def _escape_formula(cell: object) -> object:
    """Format a CSV cell, escaping one that a spreadsheet would run as a formula."""
    if isinstance(cell, bool):
        return str(cell).lower()
    cell = "|".join(cell) if isinstance(cell, list) else cell
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
