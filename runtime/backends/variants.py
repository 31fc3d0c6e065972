"""A quantized bundle's two graph variants: native where our kernels run, and else portable."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from attendant.runtime.backends.kernels import library_path
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.files import NATIVE, QUANTIZED, Precision
from attendant.runtime.bundle.transformer import Bundle

Kind = TypeVar("Kind", Bundle, EncoderBundle)


def gets_native(precision: Precision) -> bool:
    """Whether an export here adds the native graphs. It has to run them, to verify them."""
    return precision in QUANTIZED and library_path() is not None


def runs_native(bundle: Bundle | EncoderBundle) -> bool:
    return (
        bundle.manifest.native and bundle.device == "cpu" and gets_native(bundle.manifest.precision)
    )


def graph_file(bundle: Bundle | EncoderBundle, name: str) -> Path:
    """The file of this graph, in the variant that runs here."""
    return bundle.folder / (NATIVE[name] if runs_native(bundle) else name)


def portable(bundle: Kind) -> Kind:
    """The bundle as it runs where our kernels do not."""
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"native": False}))


def variants_of(bundle: Kind) -> list[Kind]:
    """The bundle in each graph variant that can run here."""
    return [bundle, portable(bundle)] if runs_native(bundle) else [bundle]


def why_portable(bundle: Bundle | EncoderBundle) -> str | None:
    """For a quantized bundle that runs more slowly than it could: the cause, and the way out."""
    if bundle.manifest.precision not in QUANTIZED or runs_native(bundle):
        return None
    if library_path():
        command = ["attendant", "export", bundle.manifest.source, "--out", str(bundle.folder)]
        command += ["--revision", bundle.manifest.revision] if bundle.manifest.revision else []
        return f"its bundle was made without the kernels; export it again: {shlex.join(command)}"
    return (
        "Attendant's kernels need an x86-64 processor with AVX2 or an ARM one with dot products, "
        "and a C compiler to install"
    )
