"""Find the bundle for each configured model, and export it if there is none yet."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from attendant.export.bundle import (
    Bundle,
    Outline,
    Precision,
    is_bundle,
    open_bundle,
    read_manifest,
)
from attendant.export.gcn.bundle import GraphBundle, open_graph_bundle
from attendant.export.gcn.process import export_gcn_in_subprocess, is_graph_source
from attendant.export.process import export_in_subprocess
from attendant.service.config import Config, ModelConfig, default_name
from attendant.service.errors import StartupError
from attendant.service.home import attendant_home
from attendant.service.translation.prompts import prompts_for


@dataclass(frozen=True)
class Bundles:
    """By the models' names, in the order of the config."""

    text: dict[str, Bundle]
    graph: dict[str, GraphBundle]


def expand(source: str) -> str:
    """Resolve `~`, which no shell has done in a config file or after `NAME=`."""
    return os.path.expanduser(source)  # noqa: PTH111 - `Path` would drop the "./" of a folder.


def home_folder(source: str, revision: str | None, precision: Precision) -> Path:
    """Where a source's bundle is kept. Finding it needs no network.

    A hub id keeps its first export. A folder is exported again whenever one of its files changes.
    """
    identity = [source, revision]
    if Path(source).is_dir():
        files = sorted(file for file in Path(source).resolve().iterdir() if file.is_file())
        identity[:1] = [f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files]
    digest = hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]
    return attendant_home() / "bundles" / f"{default_name(source)[:64]}-{precision}-{digest}"


def open_any_bundle(folder: Path) -> Bundle | GraphBundle:
    is_graph = read_manifest(folder, Outline).kind == "graph"
    return open_graph_bundle(folder) if is_graph else open_bundle(folder)


def ensure_bundles(config: Config) -> Bundles:
    bundles = Bundles({}, {})
    for name, model in config.models.items():
        if isinstance(bundle := _ensure_bundle(model), GraphBundle):
            bundles.graph[name] = bundle
        else:
            prompts_for(name, model, bundle.manifest)  # Fails here rather than in a replica.
            bundles.text[name] = bundle
    return bundles


def _ensure_bundle(model: ModelConfig) -> Bundle | GraphBundle:
    source = expand(model.source)
    if is_bundle(Path(source)):
        return _given_bundle(Path(source).resolve(), model)
    if is_graph_source(source):
        return _exported(
            home_folder(source, None, "fp32"), lambda out: export_gcn_in_subprocess(source, out)
        )
    precision = model.precision or "int8"
    return _exported(
        home_folder(source, model.revision, precision),
        lambda out: export_in_subprocess(source, out, precision, model.revision),
    )


def _exported(folder: Path, export: Callable[[Path], None]) -> Bundle | GraphBundle:
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / ".lock"):
            if not folder.exists():
                export(folder)
    return open_any_bundle(folder)


def _given_bundle(folder: Path, model: ModelConfig) -> Bundle | GraphBundle:
    if isinstance(bundle := open_any_bundle(folder), GraphBundle):
        return bundle
    for key in ("precision", "revision"):
        wanted, actual = getattr(model, key), getattr(bundle.manifest, key)
        if wanted not in (None, actual):
            raise StartupError(
                f"the bundle {folder} has the {key} {actual}, not {wanted}; "
                f"leave the {key} out, or give the checkpoint as the source"
            )
    return bundle
