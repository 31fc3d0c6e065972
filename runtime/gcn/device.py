"""A GCN bundle's graphs on a device, and the tables in its memory that they read and write."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from attendant.graphs.arrays import Floats
from attendant.runtime.backends import cuda
from attendant.runtime.backends.session import FATAL_ONLY
from attendant.runtime.bundle.files import WEIGHTS, Device

CUDA_OPTIONS = {"use_tf32": 0}
"""By default CUDA rounds an fp32 product's factors to 10 bits."""


@dataclass(frozen=True)
class Table:
    """Rows of fp32 in a device's memory. Slicing and reshaping it copies nothing."""

    memory: onnxruntime.OrtValue
    shape: tuple[int, ...]
    first: int = 0
    """Where it starts among the rows of `memory`."""

    def __getitem__(self, rows: slice) -> Self:
        start, stop, _ = rows.indices(self.shape[0])
        return replace(self, shape=(stop - start, *self.shape[1:]), first=self.first + start)

    def split_rows(self, parts: int) -> Self:
        """The same values as [rows, parts, width / parts]."""
        return replace(self, shape=(self.shape[0], parts, self.shape[1] // parts))

    def to_host(self) -> Floats:
        values: Floats = self.memory.numpy()[self.first : self.first + self.shape[0]]
        return values.reshape(self.shape)

    def binding(self) -> tuple[object, ...]:
        """What an I/O binding takes after a name."""
        address = self.memory.data_ptr() + self.first * self.memory.shape()[-1] * 4
        return self.memory.device_name(), 0, np.float32, self.shape, address


class DeviceSession:
    """One of a bundle's graphs, loaded from the contents of its files."""

    def __init__(self, files: Mapping[str, bytes], name: str, device: Device) -> None:
        options, weights = onnxruntime.SessionOptions(), files[WEIGHTS]
        options.intra_op_num_threads, options.log_severity_level = 1, FATAL_ONLY
        options.enable_mem_pattern = False  # Hardly two blocks have the same shape.
        if weights:
            options.add_external_initializers_from_files_in_memory(
                [WEIGHTS], [weights], [len(weights)]
            )
        self._device = device
        provider = (cuda.PROVIDER, CUDA_OPTIONS) if device == "cuda" else "CPUExecutionProvider"
        self._session = onnxruntime.InferenceSession(
            files[name], options, providers=[provider], enable_fallback=False
        )
        if device == "cuda":
            cuda.check_provider(self._session.get_providers())
        self.outputs: list[str] = [each.name for each in self._session.get_outputs()]

    def run(self, outputs: Mapping[str, Table], **inputs: Table | NDArray[Any]) -> None:
        """Fill the `outputs`. Several threads may run one session at once."""
        binding = self._session.io_binding()
        arrays = {n: np.ascontiguousarray(x) for n, x in inputs.items() if not isinstance(x, Table)}
        for name, value in inputs.items():
            if isinstance(value, Table):
                binding.bind_input(name, *value.binding())
            else:
                binding.bind_cpu_input(name, arrays[name])
        for name, table in outputs.items():
            binding.bind_output(name, *table.binding())
        self._session.run_with_iobinding(binding)

    def zeros(self, rows: int, width: int) -> Table:
        """A new table, if the graph is a bundle's `SUM`: the sum over no senders.

        Its memory goes back with the session's. What `OrtValue` allocates on a GPU never does.
        """
        binding = self._session.io_binding()
        inputs: dict[str, NDArray[Any]] = {
            "messages": np.zeros((1, width), np.float32),
            "senders": np.zeros((rows, 0), np.int32),
            "weights": np.zeros((rows, 0), np.float32),
        }
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("received", self._device)
        self._session.run_with_iobinding(binding)
        return Table(binding.get_outputs()[0], (rows, width))
