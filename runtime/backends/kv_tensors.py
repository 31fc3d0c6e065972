"""The memory of a KV cache: its layout, its pages, and copies within it.

A *slot* is one token's key or value for one head of one layer.
"""

import math
import mmap
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from attendant.runtime.backends.base import BLOCK_TOKENS, RowCopy
from attendant.runtime.backends.cuda import allocate_zeros
from attendant.runtime.backends.packing import Indices, concat_ranges
from attendant.runtime.backends.session import BoundSession, Session, View
from attendant.runtime.backends.variants import runs_native
from attendant.runtime.bundle.files import HalfPrecision, Precision
from attendant.runtime.bundle.transformer import Bundle, Shape

# Python names this flag only from 3.13. Without it, Linux refuses a range larger than its memory.
MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0

COPY_SLOTS = 4096
"""The most slots in one copy. A copy passes through a buffer that ONNX Runtime never frees."""
NATIVE_CACHE = np.dtype(np.float16)


class HostPages:
    """Host memory that costs nothing until it is written, and can be released page by page."""

    device = "cpu"
    page_size = mmap.PAGESIZE

    def __init__(self, size: int) -> None:
        self._map = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANON | MAP_NORESERVE)
        if sys.platform == "linux":
            # One token in a huge page would commit all 2 MB of it.
            with suppress(OSError):
                self._map.madvise(mmap.MADV_NOHUGEPAGE)
        self.bytes = np.frombuffer(self._map, np.uint8)
        self.address: int = self.bytes.ctypes.data

    def release(self, offset: int, size: int) -> None:
        self._map.madvise(mmap.MADV_DONTNEED, offset, size)


class DevicePages:
    """A GPU's memory, which is all taken at once and kept."""

    device = "cuda"
    page_size = 1

    def __init__(self, size: int) -> None:
        # Attention multiplies what lies past a row's end by zero, so that must not be NaN.
        self.address = allocate_zeros(size, self)

    def release(self, offset: int, size: int) -> None:
        """Only a whole allocation could be given back."""


PAGES: dict[str, type[HostPages] | type[DevicePages]] = {"cpu": HostPages, "cuda": DevicePages}


def copy_slots(copier: BoundSession, from_slots: Indices, to_slots: Indices) -> None:
    for start in range(0, len(from_slots), COPY_SLOTS):
        part = slice(start, start + COPY_SLOTS)
        copier.run({"from_slots": from_slots[part], "to_slots": to_slots[part]})


def half_type(precision: HalfPrecision) -> np.dtype[Any]:
    import ml_dtypes  # It takes most of a second, which a server on a CPU is spared.

    return np.dtype(np.float16 if precision == "fp16" else ml_dtypes.bfloat16)


def cache_type(precision: Precision) -> np.dtype[Any]:
    return np.dtype(np.float16 if precision == "fp16" else np.float32)


def layout_of(bundle: Bundle) -> tuple[Shape, np.dtype[Any]]:
    """The shape and the type in which a bundle's graphs keep keys and values.

    A native graph keeps a token's heads together, as if they were one, and in fp16. Its attention
    is bound by memory, and so reads one long stretch where it would read many short ones.
    """
    shape = bundle.manifest.shape
    if paged := bundle.manifest.paged:  # On a CPU, its reference computes in fp32.
        return shape, half_type(paged) if bundle.device == "cuda" else np.dtype(np.float32)
    if not runs_native(bundle):
        return shape, cache_type(bundle.manifest.precision)
    joined = {"heads": 1, "head_size": shape.heads * shape.head_size}
    return shape.model_copy(update=joined), NATIVE_CACHE


def token_bytes(shape: Shape, dtype: DTypeLike = np.float32) -> int:
    """The bytes of one token's keys and values, in all layers."""
    return 2 * shape.layers * shape.heads * shape.head_size * np.dtype(dtype).itemsize


def held_tokens(shape: Shape, tokens: int) -> int:
    """The most tokens that a sequence of this length has in the cache, summed over its layers."""
    windows = shape.windows or [None] * shape.layers
    return sum(
        min(tokens, max(w, BLOCK_TOKENS) + 2 * BLOCK_TOKENS) if w else tokens for w in windows
    )


class KVTensor:
    """Keys and values, as [layers, keys and values, rows, heads, capacity, head_size].

    It lies on the copier's device. Every row has room for the longest text; on a CPU, only the
    pages that were written take memory. With no `tokens` it is empty, and has no layers.

    A layer with a sliding window gives back the pages that have left it, a block at a time.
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

        self._shape = shape
        # A whole block stays in any window, for the prefix cache to take.
        windows = [
            max(w, BLOCK_TOKENS) if w else capacity for w in shape.windows or [None] * self.layers
        ]
        self._windows = np.repeat(windows, 2 * shape.heads).astype(np.int64)
        """The window of each column of `_starts`."""
        self._slides = bool(shape.windows and tokens)

        slots = self._starts.size * capacity
        self._pages = pages(max(slots, 1) * self._slot_bytes)
        self.flat = View(self._pages.device, self._pages.address, (slots, shape.head_size), dtype)
        self._copier = copier.bind({"cache": self.flat})
        self.slot_mapping = np.arange(rows)
        """For each row, the row of memory that holds its keys and values."""
        self.lengths = np.zeros(rows, np.int64)
        self._written = np.zeros(rows, np.int64)

    def on_host(self) -> NDArray[Any]:
        """The whole tensor, if it is on the CPU. It is no copy."""
        assert isinstance(self._pages, HostPages)
        values = self._pages.bytes.view(self.flat.dtype)
        return values.reshape(len(self._names), len(self.lengths), *self._row_shape)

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

    def is_held(self, lengths: Indices | int, positions: Indices) -> NDArray[np.bool_] | slice:
        """Selects those `slots` of these positions that sequences of these lengths still have."""
        if not self._slides:
            return slice(None)
        return (positions[:, None] >= self._first_held(lengths)).ravel()

    def first_whole(self, row: int) -> int:
        """The first position from which a row has the keys and values of every layer."""
        return int(self._first_held(self.lengths[row]).max(initial=0))

    def allocate(self, rows: Indices) -> Indices:
        """The rows of memory that new sequences in these rows may be written to."""
        return rows

    def set_lengths(self, rows: Indices, lengths: Indices) -> None:
        if self._slides:
            moved = lengths // BLOCK_TOKENS != self.lengths[rows] // BLOCK_TOKENS
            for row, length in zip(rows[moved], lengths[moved], strict=True):
                self._release_behind(row, length)
        self.lengths[rows] = lengths
        self.mark_written(self.slot_mapping[rows], lengths)

    def mark_written(self, rows: range | Indices, lengths: Indices) -> None:
        """Note how far rows of memory were written, even past their ends, for `trim`."""
        self._written[rows] = np.maximum(self._written[rows], lengths)

    def copy(self, copies: Sequence[RowCopy]) -> None:
        if not copies:
            return
        from_rows, to_rows, starts = np.array(
            [(copy.from_row, copy.to_row, copy.shared or 0) for copy in copies]
        ).T
        owners, positions = concat_ranges(starts, self.lengths[from_rows])
        held = self.is_held(self.lengths[from_rows][owners], positions)
        ends = (self.slots(rows[owners], positions)[held] for rows in (from_rows, to_rows))
        copy_slots(self._copier, *ends)
        self.set_lengths(to_rows, self.lengths[from_rows])

    def row_bytes(self, tokens: int) -> int:
        if not self._slides:
            return int(self._whole_pages(tokens)) * self._token_bytes
        held = held_tokens(self._shape, tokens) + 2 * self._page_tokens * self.layers
        return held * self._token_bytes // self.layers

    def used_bytes(self) -> int:
        return sum(self.row_bytes(tokens) for tokens in self._in_use().tolist() if tokens)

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

    def _first_held(self, lengths: Indices | int) -> Indices:
        """For each length and each column of `_starts`, the first position that is still needed."""
        blocks = np.asarray(lengths)[..., None] // BLOCK_TOKENS
        return np.asarray(np.maximum(blocks * BLOCK_TOKENS - self._windows, 0))

    def _release_behind(self, row: int, length: int) -> None:
        behind = self._first_held(length) // self._page_tokens * self._page_tokens
        for slot, tokens in zip(self._starts[row].tolist(), behind.tolist(), strict=True):
            if tokens:
                self._pages.release(slot * self._slot_bytes, tokens * self._slot_bytes)

    def _in_use(self) -> Indices:
        """For each row of memory, how many of its tokens some sequence uses."""
        used = np.zeros_like(self.lengths)
        np.maximum.at(used, self.slot_mapping, self.lengths)
        return used

    def _whole_pages(self, tokens: int | Indices) -> Indices:
        return np.asarray(-(-tokens // self._page_tokens) * self._page_tokens)


class SharedKVTensor(KVTensor):
    """Cross-attention keys and values that beams share, since a source never changes.

    A copy only changes `slot_mapping`, which the native graph takes as an input.
    """

    def allocate(self, rows: Indices) -> Indices:
        staying, free = self.lengths > 0, np.ones(len(self.slot_mapping), bool)
        staying[rows] = False
        free[self.slot_mapping[staying]] = False
        return np.flatnonzero(free)[: len(rows)]

    def copy(self, copies: Sequence[RowCopy]) -> None:
        for copy in copies:
            self.slot_mapping[copy.to_row] = self.slot_mapping[copy.from_row]
            self.lengths[copy.to_row] = self.lengths[copy.from_row]
