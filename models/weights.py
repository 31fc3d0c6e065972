"""Reads a checkpoint's weights, a matrix at a time, so that a model need not fit in memory."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from attendant.core.errors import CheckpointError, first_line

WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
"""In order of preference. Each pattern also matches the shards of a large checkpoint."""
RESIDENT_BYTES = 2**29
"""What was read of a mapped file stays in memory, so it is mapped anew after this much."""


def read_weights(folder: Path) -> dict[str, Tensor]:
    """A checkpoint's tensors, mapped from its files. They take no memory until they are read."""
    files = next(filter(None, (sorted(folder.glob(pattern)) for pattern in WEIGHT_FILES)), None)
    if files is None:
        raise CheckpointError(f"{folder} has no model.safetensors or pytorch_model.bin")
    stored: dict[str, Tensor] = {}
    for file in files:
        try:
            if file.suffix == ".safetensors":
                stored |= load_file(file)
            else:
                stored |= torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
        except Exception as error:  # Neither reader has a base class for a damaged file.
            raise CheckpointError(f"{file} is not a file of weights: {first_line(error)}") from None
    return stored


class MappedWeights:
    """A checkpoint's tensors by name, of which only the last few that were read are in memory."""

    def __init__(self, read: Callable[[], Mapping[str, Tensor]]) -> None:
        self._read, self._resident = read, 0
        self.tensors = read()

    def note_read(self, size: int) -> None:
        self._resident += size
        if self._resident > RESIDENT_BYTES:
            self.tensors, self._resident = self._read(), 0


class StoredWeight:
    """Stands in for a module's matrix, and reads it from the checkpoint whenever it is used.

    It has the few methods of a tensor that the exporter needs. Any PyTorch function that is given
    one gets the matrix in fp32.
    """

    def __init__(
        self, source: MappedWeights, names: Sequence[str], shape: torch.Size, transposed: bool
    ) -> None:
        self._source, self._names, self._transposed = source, names, transposed
        self._factors: list[Tensor] = []
        self.shape, self.dtype = shape, source.tensors[names[0]].dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Tensor:
        start, stop, _ = rows.indices(len(self))
        parts = []
        for name in self._names:
            stored = self._source.tensors[name]
            part = (stored.T if self._transposed else stored)[max(start, 0) : max(stop, 0)]
            parts.append(part.to(torch.float32, memory_format=torch.contiguous_format, copy=True))
            start, stop = start - len(stored), stop - len(stored)
            self._source.note_read(part.nbytes)
        values = parts[0] if len(parts) == 1 else torch.cat(parts)
        for factors in self._factors:
            values *= factors.expand(self.shape)[rows]
        return values

    def detach(self) -> Tensor:
        return self[:]

    def numel(self) -> int:
        return self.shape.numel()

    def mul_(self, factors: Tensor) -> Self:
        self._factors.append(factors)
        return self

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Tensor],
        types: object,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        def call(*args: Any) -> Tensor:
            loaded = (each.detach() if isinstance(each, cls) else each for each in args)
            return function(*loaded, **(kwargs or {}))

        # A backward pass reads the matrix again, where autograd would have kept it.
        return (
            checkpoint(call, *args, use_reentrant=False) if torch.is_grad_enabled() else call(*args)
        )
