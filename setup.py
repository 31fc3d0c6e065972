"""Compiles the kernels, whose flags depend on the processor. All else is in `pyproject.toml`."""

import platform
from pathlib import Path

from setuptools import Extension, setup

KERNELS = Path("runtime/backends/kernels")
FLAGS = ["-O3", "-ffp-contract=off", "-fvisibility=hidden"]
X86_FLAGS = ["-mavx2", "-mfma", "-mf16c"]
ARM_FLAGS = ["-march=armv8.2-a+dotprod"]

if __name__ == "__main__":
    is_arm = platform.machine() in ("aarch64", "arm64")
    kernels = Extension(
        "attendant.runtime.backends.kernels._native",
        sorted(map(str, KERNELS.glob("*.c"))),
        depends=sorted(map(str, KERNELS.glob("*.h"))),
        libraries=["m"],
        extra_compile_args=FLAGS + (ARM_FLAGS if is_arm else X86_FLAGS),
        optional=True,  # Without them the package works, more slowly.
    )
    setup(ext_modules=[kernels])
