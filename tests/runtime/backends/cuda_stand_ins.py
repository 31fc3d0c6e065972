"""Stand-ins for NVIDIA's libraries, so that ONNX Runtime's real CUDA provider loads without a GPU.

Memory is the host's, and every other call succeeds and does nothing. So the provider places nodes
and checks their inputs as it would on a GPU, and computes nothing. What it copies to the host is
zeros. Each call is counted.
"""

import ctypes
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import onnxruntime
import pytest

from tests.programs import installed

PROVIDER = Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
ALLOCATE = "(void **to, size_t size)", "return !(*to = calloc(1, size + 1));"
ON_THE_CARD = ALLOCATE[0], f"bytes[0][5] += size; {ALLOCATE[1]}"
COPY = (
    "(void *to, void *from, size_t size, int way)",
    "bytes[capturing][way] += size; way == 2 ? memset(to, 0, size) : memmove(to, from, size);",
)
ONE = "(int *count)", "*count = 1;"
HANDLE = "(void **to)", "*to = malloc(1);"
# By offset in `cudaDeviceProp`: shared memory, the warp, threads, version 8.0, and processors.
PROPERTIES = {296: 49152, 308: 32, 320: 1024, 360: 8, 384: 108}
DESCRIBE = "".join(f"to[{offset // 4}] = {value};" for offset, value in PROPERTIES.items())
CARD_BYTES = 4 * 2**30
BODIES = {
    "cudaGetDeviceProperties": ("(int *to)", f"memset(to, 0, 800); {DESCRIBE}"),
    "cudaMalloc": ON_THE_CARD,
    "cuMemAlloc_v2": ON_THE_CARD,
    "cudaMallocHost": ALLOCATE,
    "cudaMemcpy": COPY,
    "cudaMemcpyAsync": COPY,
    "cudaGetDeviceCount": ONE,
    "cuDeviceGetCount": ONE,
    "cudaGetDevice": ("(int *device)", "*device = 0;"),
    "cudaFuncGetAttributes": ("(int *to)", "to[8] = to[9] = 80;"),  # The code's versions.
    "cudaStreamBeginCapture": ("()", "capturing = 1;"),
    "cudaStreamEndCapture": ("(void *stream, void **graph)", "capturing = 0; *graph = malloc(1);"),
    "cudaStreamIsCapturing": ("(void *stream, int *status)", "*status = capturing;"),
    "cudaGraphInstantiate": HANDLE,
    "cuDriverGetVersion": ("(int *version)", "*version = 13000;"),
    "cuDeviceGetAttribute": ("(int *to, int attribute)", "*to = attribute == 75 ? 8 : 0;"),
    "cuMemGetInfo_v2": ("(size_t *free, size_t *all)", f"*free = *all = {CARD_BYTES}UL;"),
}
DRIVER_CALLS = [name for name in BODIES if not name.startswith("cuda")]
DRIVER_CALLS += ["cuMemsetD8_v2", "cuMemFree_v2", "cuCtxSynchronize"]
DRIVER_CALLS += ["cuInit", "cuDevicePrimaryCtxRetain", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2"]
WAYS = {1: "bytes to the device", 2: "bytes to the host", 5: "bytes allocated"}


def _libraries():
    listed = subprocess.check_output(
        [installed("nm"), "-D", "--undefined-only", PROVIDER], text=True
    )
    libraries = {"libcuda.so.1": set(DRIVER_CALLS), "libcurand.so.10": set()}
    for name, library in re.findall(r"U (_*cu\w+)(?:@(\S+))?", listed):
        libraries.setdefault(library or "libcuda.so.1", set()).add(name)
    return libraries


def _function(name):
    parameters, body = BODIES.get(name, ("()", ""))
    counted = f"{name}_calls[capturing]++; {body} return 0;"
    return f"long {name}_calls[2]; int {name}{parameters} {{ {counted} }}"


def environment(folder):
    """For a process that is to use them."""
    if not PROVIDER.exists():
        pytest.skip("this build of ONNX Runtime has no CUDA provider")
    for library, names in _libraries().items():
        head = [
            "#include <stdlib.h>",
            "#include <string.h>",
            "static int capturing; long bytes[2][6];",
        ]
        source = "\n".join([*head, *map(_function, names)])
        options = ["-shared", "-fPIC", f"-Wl,-soname,{library},--default-symver"]
        command = [installed("cc"), "-xc", "-", *options, "-o", folder / library]
        subprocess.run(command, input=source, text=True, check=True)
    return {**os.environ, "LD_LIBRARY_PATH": str(folder)}


def counter():
    """In such a process: a function that counts all calls, or the runtime's during a capture."""
    libraries = {ctypes.CDLL(library): names for library, names in _libraries().items()}

    def count(in_capture=False):
        counts = Counter()
        for library, names in libraries.items():
            for name in names:
                counts[name] += (ctypes.c_long * 2).in_dll(library, f"{name}_calls")[in_capture]
            for way, name in WAYS.items():
                counts[name] += (ctypes.c_long * 6 * 2).in_dll(library, "bytes")[in_capture][way]
        return +counts

    return count
