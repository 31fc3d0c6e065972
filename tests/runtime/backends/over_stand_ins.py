"""Call a test module's function in a process that has CUDA's provider over `cuda_stand_ins`."""

import json
import mmap
import re
import subprocess
import sys
from pathlib import Path

from tests.programs import installed
from tests.runtime.backends import cuda_stand_ins

NO_BYTES = "size_t *bytes) { return *bytes = 0; }"
CUDNN_BODIES = {
    "cudnnGetVersion": "() { return 91000; }",
    "cudnnCreate": "(void **handle) { *handle = handle; return 0; }",
    "cudnnGetReductionIndicesSize": f"(void *a, void *b, void *c, void *d, {NO_BYTES}",
    "cudnnGetReductionWorkspaceSize": f"(void *a, void *b, void *c, void *d, {NO_BYTES}",
}


def write_cudnn(folder):
    """The provider opens cuDNN by name when a reduction first runs, so it is not linked to it."""
    with cuda_stand_ins.PROVIDER.open("rb") as file:
        provider = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    names = {name.decode() for name in re.findall(rb"cudnn[A-Z]\w+(?=\0)", provider)}
    functions = (f"int {name}{CUDNN_BODIES.get(name, '() { return 0; }')}" for name in names)
    source = "\n".join(["#include <stddef.h>", *functions])
    command = [installed("cc"), "-xc", "-", "-shared", "-fPIC", "-o", folder / "libcudnn.so"]
    subprocess.run(command, input=source, text=True, check=True)


def call(scratch, function, *arguments):
    """Returns what the function does. Its arguments reach it as strings."""
    environment = cuda_stand_ins.environment(scratch)
    write_cudnn(scratch)
    program = (
        f"import json, sys; from {function.__module__} import {function.__name__} as function; "
        "print(json.dumps(function(*sys.argv[1:])))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        env=environment,
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    assert not done.returncode, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
