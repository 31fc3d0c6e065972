"""The key-value cache: allocated once, with a row for each hypothesis being decoded."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from attendant.export.bundle import CACHE_COPY, Bundle, Precision, Shape
from attendant.export.runtime.pages import PAGES
from attendant.export.runtime.session import BoundSession, Session, View
from attendant.export.runtime.step import MAX_DRAFTS
from attendant.export.twins import graph_file, runs_native

Indices = NDArray[np.int64]

COPY_SLOTS = 4096
"""Copied at once. A copy passes through a buffer, which ONNX Runtime would never give back."""
PADDING = MAX_DRAFTS + 1
"""Each row of a decoder's run needs room for as many tokens as the longest has."""
NATIVE_CACHE = np.dtype(np.float16)


@dataclass(frozen=True, slots=True)
class RowCopy:
    """Make `to_row` equal to `from_row`. In one batch of copies, no row is read and written."""

    from_row: int
    to_row: int
    shared: int | None = None
    """Where the rows have one source: how many target tokens they already have in common."""


def spans(starts: Indices, stops: Indices) -> tuple[Indices, Indices]:
    """For the ranges start..stop laid end to end: which range each item is of, and its value."""
    sizes = stops - starts
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) + (stops - sizes.cumsum())[owners]


def copy_slots(copier: BoundSession, from_slots: Indices, to_slots: Indices) -> None:
    for start in range(0, len(from_slots), COPY_SLOTS):
        part = slice(start, start + COPY_SLOTS)
        copier.run({"from_slots": from_slots[part], "to_slots": to_slots[part]})


def cache_type(precision: Precision) -> np.dtype[Any]:
    return np.dtype(np.float16 if precision == "fp16" else np.float32)


def layout_of(bundle: Bundle) -> tuple[Shape, np.dtype[Any]]:
    """A native graph keeps a token's heads together, as if they were one, and in half the bytes.

    Its attention waits for memory, and so reads one long stretch where it would read many short.
    """
    shape = bundle.manifest.shape
    if not runs_native(bundle):
        return shape, cache_type(bundle.manifest.precision)
    joined = {"heads": 1, "head_size": shape.heads * shape.head_size}
    return shape.model_copy(update=joined), NATIVE_CACHE


def token_bytes(shape: Shape, dtype: DTypeLike = np.float32) -> int:
    """What one token takes on one side of the cache."""
    return 2 * shape.layers * shape.heads * shape.head_size * np.dtype(dtype).itemsize


class KeyValues:
    """One side of the cache, as [layers, keys and values, rows, heads, capacity, head_size].

    It lies on the copier's device. Every row has room for the longest text; on a CPU, only the
    pages that were written take memory. A decoder's source side has no room, and no layers.
    """

    def __init__(
        self,
        side: str,
        shape: Shape,
        rows: int,
        tokens: int,
        copier: Session,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.layers = shape.layers if tokens else 0
        layers = range(self.layers)
        self._names = [f"{side}_{part}_{layer}" for layer in layers for part in ("keys", "values")]
        self._slot_bytes = shape.head_size * np.dtype(dtype).itemsize
        pages = PAGES[copier.device]
        self._page_tokens = pages.page_size // math.gcd(pages.page_size, self._slot_bytes)
        capacity = int(self._whole_pages(tokens))
        self._row_shape = (shape.heads, capacity, shape.head_size)
        starts = np.arange(len(self._names) * rows * shape.heads).reshape(-1, rows, shape.heads)
        self._starts = (starts * capacity).transpose(1, 0, 2).reshape(rows, -1)
        """The first slot of each head, as [rows, layers * 2 * heads]."""
        self._token_bytes: int = self._starts.shape[1] * self._slot_bytes

        slots = self._starts.size * capacity
        self._pages = pages(max(slots, 1) * self._slot_bytes)
        self.flat = View(self._pages.device, self._pages.address, (slots, shape.head_size), dtype)
        self.whole = replace(self.flat, shape=(len(self._names), rows, *self._row_shape))
        self._copier = copier.bind({"cache": self.flat})
        self.homes = np.arange(rows)
        """Where each row's keys and values lie."""
        self.lengths = np.zeros(rows, np.int64)
        self._written = np.zeros(rows, np.int64)

    def views(self, rows: range) -> dict[str, View]:
        """Each layer's keys and values for these rows, under the decoder's names for them."""
        firsts = self._starts[rows.start, :: self._row_shape[0]].tolist()
        return {
            name: View(
                self._pages.device,
                self._pages.address + first * self._slot_bytes,
                (len(rows), *self._row_shape),
                self.flat.dtype,
            )
            for name, first in zip(self._names, firsts, strict=True)
        }

    def slots(self, rows: Indices, positions: Indices) -> Indices:
        """Where these tokens lie in `flat`: for each token, all its layers and heads."""
        slots: Indices = self._starts[rows] + positions[:, None]
        return slots.ravel()

    def free_homes(self, rows: Indices) -> Indices:
        """Where these rows may be written anew."""
        return rows

    def set_lengths(self, rows: Indices, lengths: Indices) -> None:
        self.lengths[rows] = lengths
        self.mark_written(self.homes[rows], lengths)

    def mark_written(self, rows: range | Indices, lengths: Indices) -> None:
        """For memory that is written past the rows' ends, so that `trim` gives it back."""
        self._written[rows] = np.maximum(self._written[rows], lengths)

    def copy(self, copies: Sequence[RowCopy]) -> None:
        if not copies:
            return
        from_rows, to_rows, starts = np.array(
            [(copy.from_row, copy.to_row, copy.shared or 0) for copy in copies]
        ).T
        owners, positions = spans(starts, self.lengths[from_rows])
        ends = (self.slots(rows[owners], positions) for rows in (from_rows, to_rows))
        copy_slots(self._copier, *ends)
        self.set_lengths(to_rows, self.lengths[from_rows])

    def row_bytes(self, tokens: int) -> int:
        return int(self._whole_pages(tokens)) * self._token_bytes

    def stale_bytes(self) -> int:
        stale = self._whole_pages(self._written) - self._whole_pages(self._in_use())
        return int(stale.sum()) * self._token_bytes

    def trim(self) -> None:
        kept, held = self._whole_pages(self._in_use()), self._whole_pages(self._written)
        for row in np.flatnonzero(held > kept):
            size = int(held[row] - kept[row]) * self._slot_bytes
            for slot in (self._starts[row] + kept[row]).tolist():
                self._pages.release(slot * self._slot_bytes, size)
        self._written[:] = self._in_use()

    def _in_use(self) -> Indices:
        """The tokens in each home that some row has."""
        used = np.zeros_like(self.lengths)
        np.maximum.at(used, self.homes, self.lengths)
        return used

    def _whole_pages(self, tokens: int | Indices) -> Indices:
        return np.asarray(-(-tokens // self._page_tokens) * self._page_tokens)


class SharedSources(KeyValues):
    """For a graph that is told each row's home. A source never changes, so a copy shares it."""

    def free_homes(self, rows: Indices) -> Indices:
        staying, free = self.lengths > 0, np.ones(len(self.homes), bool)
        staying[rows] = False
        free[self.homes[staying]] = False
        return np.flatnonzero(free)[: len(rows)]

    def copy(self, copies: Sequence[RowCopy]) -> None:
        for copy in copies:
            self.homes[copy.to_row] = self.homes[copy.from_row]
            self.lengths[copy.to_row] = self.lengths[copy.from_row]


class Cache:
    """Keeps up to `spare_bytes` that no row uses any more, to save faulting them in again.

    A row takes the model's longest target, or `tokens` if that is given.
    """

    def __init__(
        self, bundle: Bundle, rows: int, spare_bytes: int = 0, tokens: int | None = None
    ) -> None:
        shape, dtype = layout_of(bundle)
        copier = Session(graph_file(bundle, CACHE_COPY), threads=1, device=bundle.device)
        self._spare_bytes = spare_bytes
        self.rows = rows
        self.tokens = tokens or shape.max_target_tokens
        sources = SharedSources if runs_native(bundle) else KeyValues
        self.source = sources("source", shape, rows, shape.max_source_tokens, copier, dtype)
        padding = PADDING if bundle.manifest.kind == "decoder" else 0
        self.target = KeyValues("target", shape, rows, self.tokens + padding, copier, dtype)

    def sides(self) -> dict[str, View]:
        """Those that it has, under a native graph's names for them."""
        sides = {"source": self.source, "target": self.target}
        return {name: side.whole for name, side in sides.items() if side.layers}

    def copy(self, copies: Sequence[RowCopy]) -> None:
        self.source.copy([copy for copy in copies if copy.shared is None])
        self.target.copy(copies)

    def clear(self, rows: Collection[int]) -> None:
        for row in rows:
            self.source.lengths[row] = self.target.lengths[row] = 0
        if rows and self.stale_bytes() > self._spare_bytes:
            self.trim()

    def row_bytes(self, source_tokens: int, target_tokens: int) -> int:
        """The memory that a row of these lengths takes."""
        return self.source.row_bytes(source_tokens) + self.target.row_bytes(target_tokens)

    def stale_bytes(self) -> int:
        """The memory still held past the ends of the rows, by what they held before."""
        return self.source.stale_bytes() + self.target.stale_bytes()

    def trim(self) -> None:
        """Hand the stale memory back to the system."""
        self.source.trim()
        self.target.trim()
