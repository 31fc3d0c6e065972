"""Pack what `make gpu-check` needs, beyond PyTorch's and transformers' usual image, in 64 MiB.

ONNX Runtime's CUDA provider alone has 270 MB. Its code for other cards, and for mixtures of
experts, is overwritten with zeros. CUDA loads a module only when one of its kernels is launched.
"""

import argparse
import re
import struct
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow

PACKAGES = (
    "onnxruntime-gpu",
    "llguidance",
    "pydantic",
    "pydantic_core",
    "annotated-types",
    "typing-inspection",
)
UNUSED = ("libonnxruntime.so*", "*tensorrt*")
FATBIN = re.compile(b"\x50\xed\x55\xba\x01\x00\x10\x00")
EXPERTS = re.compile(b"GroupProblemShape|MoeFCGemm|fused_moe")
ENTRY = struct.Struct("<4xIQI8xI24xQ")
"""A module's header: its size, the code's, that compressed, the capability, and the full size."""


def unused_modules(library: bytes, capability: int) -> Iterator[slice]:
    for fatbin in FATBIN.finditer(library):
        at = fatbin.end() + 8
        end = at + int.from_bytes(library[fatbin.end() : at], "little")
        while at < end:
            header, size, packed, own, full = ENTRY.unpack_from(library, at)
            start, at = at + header, at + header + size
            code = library[start : start + packed]
            if own != capability or (
                packed and EXPERTS.search(pyarrow.decompress(code, full, "zstd", True))
            ):
                yield slice(start, at)


def slim(folder: Path, capability: int) -> None:
    for pattern in UNUSED:
        for file in folder.glob(pattern):
            file.unlink()
    library = bytearray(
        whole := (provider := folder / "libonnxruntime_providers_cuda.so").read_bytes()
    )
    for module in unused_modules(whole, capability):
        library[module] = bytes(module.stop - module.start)
    provider.write_bytes(library)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--python", default="3.12", help="the GPU machine's version")
    parser.add_argument("--capability", type=int, default=90, help="its card's; 90 is an H100")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        options = [
            "--no-deps",
            "--no-compile",
            "--only-binary",
            ":all:",
            "--python-version",
            args.python,
        ]
        options += ["--constraint", "constraints.txt", "--target", folder]
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", *options, *PACKAGES], check=True
        )
        slim(Path(folder, "onnxruntime", "capi"), args.capability)
        args.out.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(args.out, "w:xz") as archive:
            archive.add(folder, ".")
    print(f"{args.out}: {args.out.stat().st_size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
