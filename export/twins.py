"""Which of its two sets of graphs an int8 bundle runs: the native ones wherever it can."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from attendant.export.bundle import NATIVE, Bundle, Precision
from attendant.export.encoders.bundle import EncoderBundle
from attendant.export.kernels import library_path

Kind = TypeVar("Kind", Bundle, EncoderBundle)


def gets_native(precision: Precision) -> bool:
    """Whether an export here adds the native graphs. It has to run them, to verify them."""
    return precision == "int8" and library_path() is not None


def runs_native(bundle: Bundle | EncoderBundle) -> bool:
    return (
        bundle.manifest.native and bundle.device == "cpu" and gets_native(bundle.manifest.precision)
    )


def graph_file(bundle: Bundle | EncoderBundle, name: str) -> Path:
    """The graph of this name, or its native twin."""
    return bundle.folder / (NATIVE[name] if runs_native(bundle) else name)


def portable(bundle: Kind) -> Kind:
    """The bundle as it runs where our kernels do not."""
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"native": False}))


def forms_of(bundle: Kind) -> list[Kind]:
    """Each way in which it can run here."""
    return [bundle, portable(bundle)] if runs_native(bundle) else [bundle]


def why_portable(bundle: Bundle | EncoderBundle) -> str | None:
    """For an int8 bundle that runs more slowly than it could: the cause, and the way out."""
    if bundle.manifest.precision != "int8" or runs_native(bundle):
        return None
    if library_path():
        command = ["attendant", "export", bundle.manifest.source, "--out", str(bundle.folder)]
        command += ["--revision", bundle.manifest.revision] if bundle.manifest.revision else []
        return f"its bundle was made without the kernels; export it again: {shlex.join(command)}"
    return "Attendant's kernels need an x86-64 processor with AVX2, and a C compiler to install"
