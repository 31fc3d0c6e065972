"""Find the bundle for each configured model, and export it if there is none yet."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from attendant.export.bundle import (
    MANIFEST,
    Bundle,
    Device,
    Outline,
    Precision,
    checksum,
    is_bundle,
    open_bundle,
    precision_on,
    read_manifest,
)
from attendant.export.encoders.bundle import EncoderBundle, open_encoder_bundle
from attendant.export.gcn.bundle import GraphBundle, open_graph_bundle
from attendant.export.gcn.process import export_gcn_in_subprocess, is_graph_source
from attendant.export.process import export_in_subprocess
from attendant.service.config import Config, ModelConfig, default_name
from attendant.service.errors import StartupError
from attendant.service.home import attendant_home
from attendant.service.translation.prompts import prompts_for

AnyBundle = Bundle | EncoderBundle | GraphBundle
Kind = TypeVar("Kind", Bundle, EncoderBundle, GraphBundle)
GENERATOR_KEYS = ("languages", "context", "cache_mb")


@dataclass(frozen=True)
class Bundles:
    """By the models' names, in the order of the config."""

    text: dict[str, Bundle]
    graph: dict[str, GraphBundle]
    blobs: dict[str, str] = field(default_factory=dict)
    """For those that a node has to fetch: where the store keeps their files."""
    encoders: dict[str, EncoderBundle] = field(default_factory=dict)

    @property
    def transformers(self) -> dict[str, Bundle | EncoderBundle]:
        return {**self.text, **self.encoders}

    def __or__(self, other: "Bundles") -> "Bundles":
        return Bundles(
            self.text | other.text,
            self.graph | other.graph,
            self.blobs | other.blobs,
            self.encoders | other.encoders,
        )

    def only(self, name: str) -> "Bundles":
        def of(bundles: dict[str, Kind]) -> dict[str, Kind]:
            return {name: bundles[name]} if name in bundles else {}

        return Bundles(of(self.text), of(self.graph), self.blobs, of(self.encoders))


@dataclass(frozen=True)
class Wanted:
    """A configured model's bundle, which may not exist yet."""

    name: str
    """The same on every machine, and another for each version."""
    obtain: Callable[[], AnyBundle]


def expand(source: str) -> str:
    """Resolve `~`, which no shell has done in a config file or after `NAME=`."""
    return os.path.expanduser(source)  # noqa: PTH111 - `Path` would drop the "./" of a folder.


def home_folder(
    source: str, revision: str | None, precision: Precision, device: Device = "cpu"
) -> Path:
    """Where a source's bundle is kept. Finding it needs no network.

    A hub id keeps its first export. A folder is exported again whenever one of its files changes.
    """
    identity = [source, revision]
    if Path(source).is_dir():
        folder = Path(source).resolve()
        files = sorted(filter(Path.is_file, [*folder.iterdir(), *folder.glob("[0-9]_*/*")]))
        identity[:1] = [f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files]
    digest = hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]
    made = precision if device == "cpu" else f"{precision}-{device}"
    return attendant_home() / "bundles" / f"{default_name(source)[:64]}-{made}-{digest}"


def open_any_bundle(folder: Path) -> AnyBundle:
    if (kind := read_manifest(folder, Outline).kind) == "graph":
        return open_graph_bundle(folder)
    return open_encoder_bundle(folder) if kind == "encoder" else open_bundle(folder)


def ensure_bundles(config: Config) -> Bundles:
    return sort_bundles(config, {name: wanted(config, name).obtain() for name in config.models})


def wanted(config: Config, name: str) -> Wanted:
    model, device = config.models[name], config.device_of(name) or "cpu"
    source = expand(model.source)
    if is_bundle(folder := Path(source)):
        mark = checksum(folder / MANIFEST)[:12] if (folder / MANIFEST).is_file() else "damaged"
        return Wanted(f"given-{mark}", partial(_given_bundle, folder.resolve(), model))
    if is_graph_source(source):
        folder = home_folder(source, None, "fp32")
        export = partial(export_gcn_in_subprocess, source, folder)
    else:
        precision = precision_on(device, model.precision)
        folder = home_folder(source, model.revision, precision, device)
        export = partial(export_in_subprocess, source, folder, precision, model.revision, device)
    return Wanted(folder.name, partial(_exported, folder, export))


def is_exported(config: Config, name: str) -> bool:
    """Whether this machine has exported the model already."""
    return (attendant_home() / "bundles" / wanted(config, name).name).is_dir()


def sort_bundles(config: Config, found: dict[str, AnyBundle]) -> Bundles:
    """Also checks each against its config, so that a mistake fails here and not in a replica."""
    bundles = Bundles({}, {})
    for name, bundle in found.items():
        model = config.models[name]
        if isinstance(bundle, GraphBundle):
            if model.device == "cuda" or (model.deployment and config.device_of(name) == "cuda"):
                raise StartupError(f"{name} is a graph model, and runs on the CPU; give it no GPU")
            bundles.graph[name] = bundle
            continue
        device = config.device_of(name) or bundle.manifest.device
        if device not in ("cpu", bundle.manifest.device):
            raise StartupError(
                f"the bundle of {name} was made for a CPU; export it with --device {device}, "
                "or give the model the device cpu"
            )
        if isinstance(bundle, EncoderBundle):
            if key := next((key for key in GENERATOR_KEYS if getattr(model, key)), None):
                raise StartupError(f"{name} writes no text; leave its {key} out")
            bundles.encoders[name] = replace(bundle, device=device)
            continue
        prompts_for(name, model, bundle.manifest)
        if model.context and bundle.manifest.kind != "decoder":
            raise StartupError(f"{name} is not a decoder; leave its context out")
        bundles.text[name] = replace(bundle, device=device)
    return bundles


def _exported(folder: Path, export: Callable[[], None]) -> AnyBundle:
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / ".lock"):
            if not folder.exists():
                export()
    return open_any_bundle(folder)


def _given_bundle(folder: Path, model: ModelConfig) -> AnyBundle:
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
