"""The matrices of the native graphs. All sessions of a bundle share one copy."""

import threading
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from attendant.export.bundle import PANELS
from attendant.export.kernels import QUAD_BYTES

_loaded: WeakValueDictionary[tuple[Path, int], NDArray[np.int8]] = WeakValueDictionary()
_lock = threading.Lock()


def panels_of(folder: Path) -> NDArray[np.int8]:
    """Read, not mapped: NumPy asks for huge pages, from which a step reads a third faster."""
    file = folder / PANELS
    status = file.stat()
    with _lock:
        if (panels := _loaded.get(key := (file, status.st_mtime_ns))) is None:
            room = np.empty(status.st_size + QUAD_BYTES, np.int8)
            aligned = room[-room.ctypes.data % QUAD_BYTES :][: status.st_size]
            with file.open("rb") as stream:
                stream.readinto(aligned.data)
            panels = _loaded[key] = aligned.reshape(-1, QUAD_BYTES)
        return panels
