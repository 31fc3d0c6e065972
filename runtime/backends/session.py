"""An ONNX Runtime session whose caches are bound by address, and so are updated in place."""

import ctypes
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import DTypeLike, NDArray

from attendant.runtime.backends import cuda
from attendant.runtime.backends.kernels import library_path
from attendant.runtime.backends.prepacking import prepacked_weights
from attendant.runtime.bundle.files import NATIVE, Device

HUGE_PAGE = 2**21
MADV_COLLAPSE = 25
FATAL_ONLY = 4
ONNX_BFLOAT16 = 16
NO_CUDA_GRAPH = -1
STEP_GAP_US = 2000
"""Threads stay awake for this long, which spares waking them for the next step."""


@dataclass(frozen=True)
class View:
    """A contiguous tensor, by its address. Something else has to keep its memory alive."""

    device: str
    address: int
    shape: tuple[int, ...]
    dtype: DTypeLike = np.float32

    @property
    def place(self) -> tuple[object, ...]:
        """As an I/O binding takes it."""
        element = ONNX_BFLOAT16 if np.dtype(self.dtype).name == "bfloat16" else self.dtype
        return self.device, 0, element, self.shape, self.address


class DeviceArray:
    """An array that stays at one address on a device, as a CUDA graph needs."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, device: str) -> None:
        self._value = onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(shape, dtype), device)
        self._device, self._dtype = device, np.dtype(dtype)

    def view(self, shape: tuple[int, ...], offset: int = 0) -> View:
        address = self._value.data_ptr() + offset * self._dtype.itemsize
        return View(self._device, address, shape, self._dtype)

    def write(self, values: NDArray[Any]) -> None:
        self._value.update_inplace(values)

    def read(self) -> NDArray[Any]:
        return np.array(self._value.numpy())


class Session:
    def __init__(
        self,
        graph: Path,
        threads: int,
        *,
        steady: bool = False,
        seldom: bool = False,
        captures: bool = False,
        device: Device = "cpu",
    ) -> None:
        """`steady` tunes the session for running step after step, as a decoder does.

        `seldom` saves memory: it keeps none between runs, and no converted copy of its weights.
        `captures` lets `BoundSession.launch` record CUDA graphs.
        """
        self.device = device
        providers: list[object] = ["CPUExecutionProvider"]
        if device == "cuda":
            cuda.require_gpu()
            # Shapes are still worked out on the CPU.
            providers.insert(0, (cuda.PROVIDER, {"enable_cuda_graph": int(captures)}))
            steady = False
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        if device == "cuda":
            # The arena has to grow by doubling, as it never joins its regions. With the weights in
            # it, it would double those too, into the memory of other replicas on the card.
            options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        if kernels := library_path():
            options.register_custom_ops_library(kernels)
        options.log_severity_level = FATAL_ONLY  # Errors arrive as exceptions too.
        # Threads may spin between the operators of a run, but not while the session is idle.
        if steady:
            options.add_session_config_entry("session.intra_op.spin_duration_us", str(STEP_GAP_US))
        else:
            options.add_session_config_entry("session.force_spinning_stop", "1")
        # A memory plan is kept for each new combination of input shapes, and a native graph sees
        # too many. Its matrices are in huge pages already.
        steady_portable = steady and graph.name not in NATIVE.values()
        options.enable_mem_pattern = steady_portable
        if seldom:
            options.enable_cpu_mem_arena = False
            options.add_session_config_entry("session.disable_prepacking", "1")
            options.add_session_config_entry(
                "optimization.disable_specified_optimizers", "ConstantFolding"
            )
        with in_huge_pages() if steady_portable else nullcontext():
            self._session = onnxruntime.InferenceSession(
                graph, options, providers=providers, enable_fallback=False
            )
        if device == "cuda":
            cuda.check_provider(self._session.get_providers())
        names = [each.name for each in self._session.get_inputs()]
        self._prepacked = {"panels": prepacked_weights(graph.parent)} if "panels" in names else {}
        self.outputs: list[str] = [each.name for each in self._session.get_outputs()]
        self.inputs: list[str] = [name for name in names if name not in self._prepacked]

    def run(self, **inputs: NDArray[Any]) -> list[NDArray[Any]]:
        """Returns all outputs. Several threads may run one session at once."""
        return list(self._session.run(None, inputs | self._prepacked))

    def pick(
        self, outputs: Sequence[str], offered: Mapping[str, NDArray[Any]]
    ) -> list[NDArray[Any]]:
        """Returns these outputs. Inputs that the graph does not have are ignored."""
        inputs = {name: offered[name] for name in self.inputs if name in offered}
        return list(self._session.run(outputs, inputs | self._prepacked))

    def bind(self, caches: Mapping[str, View], **only_read: View) -> "BoundSession":
        bound = BoundSession(self._session, caches, **only_read)
        bound.keep(self._prepacked)
        return bound


class BoundSession:
    """A session with an I/O binding, which is slow to make and so worth keeping.

    Each cache is bound as both the input `name` and the output `new_name`.
    """

    def __init__(
        self, session: onnxruntime.InferenceSession, caches: Mapping[str, View], **only_read: View
    ) -> None:
        self._session = session
        self._binding = session.io_binding()
        self._inputs = frozenset(each.name for each in session.get_inputs())
        self._kept: list[NDArray[Any]] = []
        self._outputs = [f"new_{name}" for name in caches]
        self._cache_count = len(caches)
        self._device = next((view.device for view in caches.values()), "cpu")
        for name, view in {**caches, **only_read}.items():
            if name in self._inputs or name in caches:
                self._binding.bind_input(name, *view.place)
            if name in caches:
                self._binding.bind_output(f"new_{name}", *view.place)

    def keep(self, inputs: Mapping[str, NDArray[Any]]) -> None:
        """Bind inputs that all runs share. The binding itself does not keep them alive."""
        self._kept += inputs.values()
        self._feed(inputs)

    def write_to(self, outputs: Mapping[str, View]) -> None:
        for name, view in outputs.items():
            self._binding.bind_output(name, *view.place)

    def launch(self, inputs: Mapping[str, NDArray[Any]], cuda_graph: int = NO_CUDA_GRAPH) -> None:
        """Start a run whose outputs are all bound. On a GPU it goes on until `wait`.

        The first run with a `cuda_graph` number is recorded, and later ones replay it.
        """
        self._feed(inputs)
        options = onnxruntime.RunOptions()
        options.add_run_config_entry("gpu_graph_id", str(cuda_graph))
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._session.run_with_iobinding(self._binding, options)

    def wait(self) -> None:
        self._binding.synchronize_outputs()

    def run(
        self, inputs: Mapping[str, NDArray[Any]], outputs: Sequence[str] = ()
    ) -> list[NDArray[Any]]:
        """Returns these outputs. Inputs that the graph does not have are ignored."""
        self._feed(inputs)
        self._outputs += [name for name in outputs if name not in self._outputs]
        # An output stays bound to the last run's result, whose shape may differ, until bound anew.
        # What this run does not ask for stays on the device.
        for name in self._outputs[self._cache_count :]:
            self._binding.bind_output(name, "cpu" if name in outputs else self._device)
        self._session.run_with_iobinding(self._binding)
        results = self._binding.get_outputs_as_ortvaluevector()
        return [results[self._outputs.index(name)].numpy().copy() for name in outputs]

    def _feed(self, inputs: Mapping[str, NDArray[Any]]) -> None:
        for name in self._inputs.intersection(inputs):
            self._binding.bind_cpu_input(name, inputs[name])


@contextmanager
def in_huge_pages() -> Iterator[None]:
    """Move what the `with` block allocates into huge pages. That needs Linux 6.1 or later."""
    before = _anonymous_ranges()
    yield
    for start, end in _anonymous_ranges() - before:
        madvise = ctypes.CDLL(None).madvise
        for page in range(start + -start % HUGE_PAGE, end - HUGE_PAGE + 1, HUGE_PAGE):
            madvise(ctypes.c_void_p(page), ctypes.c_size_t(HUGE_PAGE), MADV_COLLAPSE)


def _anonymous_ranges() -> set[tuple[int, int]]:
    lines = Path("/proc/self/maps").read_bytes().splitlines() if sys.platform == "linux" else []
    ranges = set()
    for line in lines:
        span, rights, _, _, inode, *_ = line.split()
        if rights == b"rw-p" and inode == b"0":
            start, end = span.split(b"-")
            ranges.add((int(start, 16), int(end, 16)))
    return ranges
