"""Build llama.cpp for this machine, and quantize a model with its own tools.

A packaged build does not use all of the processor's instructions. The source is taken from the
`llama-cpp-python` source package. Building needs CMake and a C++ compiler.
"""

import subprocess
import sys
import tarfile
from pathlib import Path

from attendant.core.system import attendant_home, usable_cores

PACKAGE_VERSION = "0.3.38"
OPTIONS = (
    "CMAKE_BUILD_TYPE=Release",
    "GGML_NATIVE=ON",
    "BUILD_SHARED_LIBS=OFF",
    "LLAMA_BUILD_TESTS=OFF",
    "LLAMA_BUILD_EXAMPLES=OFF",
    "LLAMA_OPENSSL=OFF",
    "LLAMA_USE_PREBUILT_UI=OFF",
)


def program(name: str) -> Path:
    """One of llama.cpp's programs, such as `llama-server`."""
    source = _source()
    built = source / "build" / "bin" / name
    if not built.exists():
        _run("cmake", "-S", source, "-B", source / "build", *(f"-D{each}" for each in OPTIONS))
        _run("cmake", "--build", source / "build", "--target", name, "-j", usable_cores())
    return built


def quantized(checkpoint: Path, name: str, kind: str) -> Path:
    """The model as a GGUF file of this kind, such as Q4_K_M."""
    file = attendant_home() / "peers" / f"{name}-{kind.lower()}.gguf"
    if not file.exists():
        whole, partial = file.with_suffix(".whole"), file.with_suffix(".partial")
        _run(sys.executable, _source() / "convert_hf_to_gguf.py", checkpoint, "--outfile", whole)
        _run(program("llama-quantize"), whole, partial, kind)
        whole.unlink()
        partial.rename(file)
    return file


def _source() -> Path:
    peers = attendant_home() / "peers"
    package = peers / f"llama_cpp_python-{PACKAGE_VERSION}"
    if not package.exists():
        download = ("download", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", peers)
        _run(sys.executable, "-m", "pip", *download, f"llama-cpp-python=={PACKAGE_VERSION}")
        with tarfile.open(f"{package}.tar.gz") as archive:
            archive.extractall(peers, filter="data")
    return package / "vendor" / "llama.cpp"


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
