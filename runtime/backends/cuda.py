"""Whether this process can use a GPU. ONNX Runtime would fall back to the CPU with a log line."""

import ctypes
from collections.abc import Collection

from attendant.core.errors import DeviceError

PROVIDER = "CUDAExecutionProvider"
DRIVER = "libcuda.so.1"


def count_gpus() -> int:
    """How many GPUs the driver shows to this process."""
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def require_gpu() -> None:
    if not count_gpus():
        raise DeviceError(
            "a model is to run on cuda, and no NVIDIA GPU is visible here; "
            "check the driver and CUDA_VISIBLE_DEVICES, or give the model the device cpu"
        )
    import onnxruntime  # Counting needs none of it.

    if PROVIDER not in onnxruntime.get_available_providers():
        raise DeviceError("this build of ONNX Runtime has no CUDA; install onnxruntime-gpu")
    onnxruntime.preload_dlls()  # Finds CUDA and cuDNN where pip has put them.


def check_provider(in_use: Collection[str]) -> None:
    if PROVIDER not in in_use:
        raise DeviceError(
            "ONNX Runtime could not start CUDA; it needs CUDA 13 and cuDNN 9, "
            "which the extra `cuda` installs"
        )
