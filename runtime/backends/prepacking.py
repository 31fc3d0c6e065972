"""Prepacks a bundle's quantized matrices, into the order in which the native kernels read them.

A bundle stores each matrix once, as the portable operators take it. `kernels/tiles.h` and
`tiles_int4.h` describe the panels that are made of it here.
"""

import threading
from pathlib import Path
from typing import Literal
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, PositiveInt, TypeAdapter

from attendant.core.system import LARGE_BYTES, release_memory
from attendant.core.validation import Frozen
from attendant.runtime.backends.kernels import BLOCK, LANES, PANEL, QUAD, QUAD_BYTES, aligned
from attendant.runtime.bundle.files import MATRICES, PREPACKED, WEIGHTS

Bytes = NDArray[np.uint8]
BLOCK_BYTES = PANEL * (BLOCK // 2 + 2)
"""A panel's codes, scales and zero points for one block of inputs, in int4."""

_loaded: WeakValueDictionary[tuple[Path, int], NDArray[np.int8]] = WeakValueDictionary()
_lock = threading.Lock()


class MatrixPlace(Frozen):
    """An entry of `matrices.json`: where a matrix is in `weights.bin`, and where it goes."""

    bits: Literal[4, 8]
    outputs: PositiveInt
    inputs: PositiveInt
    offsets: tuple[NonNegativeInt, ...]
    """Of its codes, and in int4 also of its scales and its zero points."""
    start: NonNegativeInt
    """Its first byte among the prepacked weights."""

    @property
    def end(self) -> int:
        if self.bits == 4:
            return (
                self.start + _parts(self.outputs, PANEL) * _parts(self.inputs, BLOCK) * BLOCK_BYTES
            )
        return self.start + _parts(self.outputs, PANEL) * PANEL * _parts(self.inputs, LANES) * LANES


PLACES = TypeAdapter(list[MatrixPlace])


def prepacked_weights(folder: Path) -> NDArray[np.int8]:
    """The input `panels` of a bundle's native graphs. All of its sessions share one copy."""
    # Format 4 has the panels themselves, as a second copy of its matrices.
    file = folder / (MATRICES if (folder / MATRICES).exists() else PREPACKED)
    with _lock:
        if (weights := _loaded.get(key := (file, file.stat().st_mtime_ns))) is None:
            panels = _prepack(folder) if file.name == MATRICES else _read_panels(file)
            weights = _loaded[key] = panels.view(np.int8).reshape(-1, QUAD_BYTES)
        return weights


def _allocate(size: int) -> Bytes:
    """NumPy asks for huge pages, from which a step reads a third faster than from a mapped file."""
    return aligned((_parts(size, QUAD_BYTES) * QUAD_BYTES,), np.uint8)


def _read_panels(file: Path) -> Bytes:
    with file.open("rb") as stream:
        stream.readinto((panels := _allocate(file.stat().st_size)).data)
    return panels


def _prepack(folder: Path) -> Bytes:
    places = PLACES.validate_json((folder / MATRICES).read_bytes())
    panels = _allocate(max(place.end for place in places))
    for place in places:
        prepack = _prepack_int4 if place.bits == 4 else _prepack_int8
        prepack(folder / WEIGHTS, place, panels[place.start : place.end])
    if len(panels) > LARGE_BYTES:
        release_memory()  # The C library would keep hundreds of megabytes of what was read.
    return panels


def _prepack_int8(file: Path, place: MatrixPlace, into: Bytes) -> None:
    codes = _padded(_read(file, place.offsets[0], place.inputs, place.outputs), LANES, PANEL)
    quads = codes.reshape(len(codes) // QUAD, QUAD, -1, PANEL)
    panels = into.reshape(-1, len(quads), PANEL, QUAD)
    for byte in range(QUAD):  # One copy with an innermost axis of four would be slow.
        panels[..., byte] = quads[:, byte].swapaxes(0, 1)


def _prepack_int4(file: Path, place: MatrixPlace, into: Bytes) -> None:
    blocks = _parts(place.inputs, BLOCK)
    codes, scales, zeros = (
        _padded(_read(file, offset, place.outputs, width), PANEL, 1)
        for offset, width in zip(
            place.offsets, (blocks * BLOCK // 2, blocks, _parts(blocks, 2)), strict=True
        )
    )
    zeros = np.stack([zeros & 15, zeros >> 4], axis=-1).reshape(len(zeros), -1)[:, :blocks]

    def by_panel(rows: NDArray[np.integer]) -> Bytes:
        turned = np.ascontiguousarray(rows.reshape(-1, PANEL, rows.shape[1]).swapaxes(1, 2))
        return turned.view(np.uint8).reshape(len(turned), blocks, -1)

    parts = [by_panel(codes.view(np.uint32)), by_panel(scales), by_panel(zeros)]
    np.concatenate(parts, axis=-1, out=into.reshape(-1, blocks, BLOCK_BYTES))


def _read(file: Path, offset: int, rows: int, columns: int) -> Bytes:
    return np.fromfile(file, np.uint8, rows * columns, offset=offset).reshape(rows, columns)


def _padded(matrix: Bytes, *multiples: int) -> Bytes:
    lacking = [
        (0, -size % multiple) for size, multiple in zip(matrix.shape, multiples, strict=True)
    ]
    return np.pad(matrix, lacking) if np.any(lacking) else matrix


def _parts(whole: int, part: int) -> int:
    return -(-whole // part)
