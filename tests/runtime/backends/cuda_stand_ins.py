"""Stand-ins for NVIDIA's libraries, so that ONNX Runtime's real CUDA provider loads without a GPU.

Memory is the host's, and every other call succeeds and does nothing. So the provider places nodes
and checks their inputs as it would on a GPU, and computes nothing.
"""

import os
import re
import subprocess
from pathlib import Path

import onnxruntime
import pytest

from tests.programs import installed

PROVIDER = Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
ALLOCATE = "(void **to, size_t size) { return !(*to = calloc(1, size + 1)); }"
COPY = "(void *to, void *from, size_t size) { memmove(to, from, size); return 0; }"
ONE = "(int *count) { *count = 1; return 0; }"
# By offset in `cudaDeviceProp`: shared memory, the warp, threads, version 8.0, and processors.
PROPERTIES = {296: 49152, 308: 32, 320: 1024, 360: 8, 384: 108}
DESCRIBE = "".join(f"to[{offset // 4}] = {value};" for offset, value in PROPERTIES.items())
BODIES = {
    "cudaGetDeviceProperties": f"(int *to) {{ memset(to, 0, 800); {DESCRIBE} return 0; }}",
    "cudaMalloc": ALLOCATE,
    "cudaMallocHost": ALLOCATE,
    "cudaMemcpy": COPY,
    "cudaMemcpyAsync": COPY,
    "cudaGetDeviceCount": ONE,
    "cuDeviceGetCount": ONE,
    "cudaGetDevice": "(int *device) { return *device = 0; }",
}


def environment(folder):
    """For a process that is to use them."""
    if not PROVIDER.exists():
        pytest.skip("this build of ONNX Runtime has no CUDA provider")
    listed = subprocess.check_output(
        [installed("nm"), "-D", "--undefined-only", PROVIDER], text=True
    )
    libraries = {"libcuda.so.1": ["cuInit", "cuDeviceGetCount"], "libcurand.so.10": []}
    for name, library in re.findall(r"U (_*cu\w+)(?:@(\S+))?", listed):
        libraries.setdefault(library or "libcuda.so.1", []).append(name)
    for library, names in libraries.items():
        functions = (f"int {name}{BODIES.get(name, '() { return 0; }')}" for name in set(names))
        source = "\n".join(["#include <stdlib.h>", "#include <string.h>", *functions])
        options = [
            "-shared",
            "-fPIC",
            f"-Wl,-soname,{library},--default-symver",
            "-o",
            folder / library,
        ]
        subprocess.run([installed("cc"), "-xc", "-", *options], input=source, text=True, check=True)
    return {**os.environ, "LD_LIBRARY_PATH": str(folder)}
