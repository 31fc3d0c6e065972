"""The GPU as its driver describes it, and whether ONNX Runtime can use it.

ONNX Runtime itself would fall back to the CPU with a log line.
"""

import ctypes
import math
import os
import weakref
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from attendant.core.errors import DeviceError
from attendant.runtime.bundle.files import Device, HalfPrecision, Precision

PROVIDER = "CUDAExecutionProvider"
DRIVER = "libcuda.so.1"
ERRORS_ONLY = 3
CUDA_VERSION = 13000
LEAST_MINOR = {7: 5, 8: 0, 9: 0, 12: 0}
"""By major version, the least compute capability that the wheel has code for."""
CAPABILITY_ATTRIBUTES = (75, 76)


@dataclass(frozen=True)
class Card:
    """The first GPU that this process sees."""

    capability: tuple[int, int]
    driver: int
    """The newest CUDA version that its driver runs: 13000 is 13.0."""

    @property
    def has_bf16(self) -> bool:
        return self.capability >= (8, 0)


@cache
def _driver() -> ctypes.CDLL | None:
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        return None
    return None if driver.cuInit(0) else driver


def _ask(function: str, *arguments: int) -> int:
    """Call a function of the driver whose first argument takes its answer."""
    answer = ctypes.c_int()
    return 0 if getattr(_driver(), function)(ctypes.byref(answer), *arguments) else answer.value


def count_gpus() -> int:
    """How many GPUs the driver shows to this process."""
    return _ask("cuDeviceGetCount") if _driver() else 0


def card() -> Card | None:
    if not count_gpus():
        return None
    major, minor = (_ask("cuDeviceGetAttribute", part, 0) for part in CAPABILITY_ATTRIBUTES)
    return Card((major, minor), _ask("cuDriverGetVersion"))


def memory() -> tuple[int, int]:
    """The card's free bytes, and all its bytes."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if failed := _call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total)):
        raise DeviceError(f"the GPU does not say how much memory it has (CUDA error {failed})")
    return free.value, total.value


def allocate_zeros(size: int, owner: object) -> int:
    """The address of memory that lives as long as `owner`.

    ONNX Runtime's allocator would round the size up to a power of two.
    """
    address, count = ctypes.c_uint64(), ctypes.c_size_t(max(size, 1))
    if not (failed := _call("cuMemAlloc_v2", ctypes.byref(address), count)):
        weakref.finalize(owner, _call, "cuMemFree_v2", address)
        failed = _call("cuMemsetD8_v2", address, 0, count) or _call("cuCtxSynchronize")
    if failed:
        raise DeviceError(
            f"the GPU could not give {size // 2**20:,} MB more to a KV cache "
            f"(CUDA error {failed}); lower cache_mb"
        )
    return address.value


def _call(function: str, *arguments: object) -> int:
    """Call the driver in the card's context. Returns its error, or 0."""
    driver = _driver()
    assert driver is not None
    driver.cuCtxPushCurrent_v2(_context())
    error: int = getattr(driver, function)(*arguments)
    driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
    return error


def used_memory() -> int:
    free, total = memory()
    return total - free


@cache
def _context() -> ctypes.c_void_p:
    """The card's primary context, which ONNX Runtime uses too."""
    driver, context = _driver(), ctypes.c_void_p()
    assert driver is not None
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    return context


def check_card(found: Card) -> None:
    """Refuse a card or a driver for which ONNX Runtime's wheel has no code."""
    if found.driver < CUDA_VERSION:
        raise DeviceError(
            f"the NVIDIA driver runs CUDA {found.driver // 1000}.{found.driver % 1000 // 10}, and "
            "ONNX Runtime needs CUDA 13; upgrade the driver to version 580 or later"
        )
    major, minor = found.capability
    # Code for one capability runs on the later ones of the same major version.
    if minor < LEAST_MINOR.get(major, math.inf):
        raise DeviceError(
            f"ONNX Runtime has no kernels for this GPU of compute capability {major}.{minor}; "
            "it has them for 7.5, 8.x, 9.x and 12.x"
        )


def require_gpu() -> None:
    if (found := card()) is None:
        raise DeviceError(
            "a model is to run on cuda, and no NVIDIA GPU is visible here; "
            "check the driver and CUDA_VISIBLE_DEVICES, or give the model the device cpu"
        )
    check_card(found)
    import onnxruntime  # Counting needs none of it.

    if PROVIDER not in onnxruntime.get_available_providers():
        raise DeviceError("this build of ONNX Runtime has no CUDA; install onnxruntime-gpu")
    # From Hopper on, attention would build a cuDNN plan for each new shape, at 55 ms or more.
    os.environ.setdefault("ORT_ENABLE_CUDNN_FLASH_ATTENTION", "0")
    onnxruntime.set_default_logger_severity(ERRORS_ONLY)  # Or each `ScatterND` warns.
    onnxruntime.preload_dlls()  # Finds CUDA and cuDNN where pip has put them.


def check_provider(in_use: Collection[str]) -> None:
    if PROVIDER not in in_use:
        raise DeviceError(
            "ONNX Runtime could not start CUDA; it needs CUDA 13 and cuDNN 9, "
            "which the extra `cuda` installs"
        )


def precision_on(device: Device, wanted: Precision | None) -> Precision:
    """The wanted precision if the device supports it, or the device's default if none is given."""
    if device == "cpu":
        if wanted == "bf16":
            raise DeviceError("bf16 is for a GPU; on a CPU, use int8, int4 or fp32")
        return wanted or "int8"
    if wanted in ("fp32", "int8"):
        raise DeviceError(
            f"ONNX Runtime has no CUDA kernels for our {wanted} graphs; "
            "on a GPU, use fp16, bf16 or int4"
        )
    return wanted or half_precision()


def half_precision() -> HalfPrecision:
    """bf16, unless this machine has a card that lacks it."""
    return "fp16" if (found := card()) and not found.has_bf16 else "bf16"
