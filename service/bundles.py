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
from attendant.export.errors import ResourceError
from attendant.export.gcn.bundle import GraphBundle, open_graph_bundle
from attendant.export.gcn.process import export_gcn_in_subprocess, is_graph_source
from attendant.export.process import export_in_subprocess, say
from attendant.service.config import Config, ModelConfig, default_name
from attendant.service.encoding.prompts import with_prompts
from attendant.service.errors import StartupError
from attendant.service.generation.defaults import defaults_for, with_checkpoint_settings
from attendant.service.home import attendant_home
from attendant.service.translation.prompts import prompts_for

AnyBundle = Bundle | EncoderBundle | GraphBundle
Kind = TypeVar("Kind", Bundle, EncoderBundle, GraphBundle)
GENERATOR_KEYS = ("languages", "context", "cache_mb", "generation")
EMBEDDER_KEYS = ("prompts", "default_prompt_name")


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
    export: Callable[[Path, str | None], None] | None = None
    """Exports a revision of its source into a folder. None for a bundle that was given."""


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
    found = {name: up_to_date(wanted(config, name), lambda w: w.obtain()) for name in config.models}
    return sort_bundles(config, found)


def up_to_date(model: Wanted, obtain: Callable[[Wanted], AnyBundle]) -> AnyBundle:
    """A kept export of an older format lacks what this release reads from a checkpoint.

    The same commit is exported again, so the weights do not change. The old bundle stays, for the
    release that made it.
    """
    bundle = obtain(model)
    newest = type(bundle.manifest).model_fields["format_version"].default
    if isinstance(bundle, GraphBundle) or not model.export:
        return bundle
    if (kept := bundle.manifest.format_version) >= newest:
        return bundle
    folder = attendant_home() / "bundles" / f"{model.name}-format{newest}"
    export = partial(model.export, folder, bundle.manifest.revision)
    try:
        return obtain(Wanted(folder.name, partial(_exported, folder, export)))
    except (ResourceError, OSError) as error:
        say(
            f"Serving {bundle.manifest.source} from its bundle of format {kept}, which may lack "
            f"the checkpoint's prompts and settings. It could not be exported again: {error}"
        )
        return bundle


def wanted(config: Config, name: str) -> Wanted:
    model, device = config.models[name], config.device_of(name) or "cpu"
    source = expand(model.source)
    if is_bundle(folder := Path(source)):
        mark = checksum(folder / MANIFEST)[:12] if (folder / MANIFEST).is_file() else "damaged"
        return Wanted(f"given-{mark}", partial(_given_bundle, folder.resolve(), model))
    if is_graph_source(source):
        folder = home_folder(source, None, "fp32")
        import_graph = partial(export_gcn_in_subprocess, source, folder)
        return Wanted(folder.name, partial(_exported, folder, import_graph))
    precision = precision_on(device, model.precision)
    folder = home_folder(source, model.revision, precision, device)

    def export(out: Path, revision: str | None) -> None:
        export_in_subprocess(source, out, precision, revision, device)

    obtain = partial(_exported, folder, partial(export, folder, model.revision))
    return Wanted(folder.name, obtain, export)


def is_exported(config: Config, name: str) -> bool:
    """Whether this machine has exported the model already."""
    return (attendant_home() / "bundles" / wanted(config, name).name).is_dir()


def sort_bundles(config: Config, found: dict[str, AnyBundle]) -> Bundles:
    """Also checks each against its config, so that a mistake fails here and not in a replica."""
    bundles = Bundles({}, {})
    for name, bundle in found.items():
        model = config.models[name]
        embeds = isinstance(bundle, EncoderBundle) and bundle.manifest.embedding
        if not embeds and (key := next((k for k in EMBEDDER_KEYS if getattr(model, k)), None)):
            raise StartupError(f"{name} embeds no text; leave its {key} out")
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
            bundles.encoders[name] = with_prompts(name, model, replace(bundle, device=device))
            continue
        prompts_for(name, model, bundle.manifest)
        if model.context and bundle.manifest.kind != "decoder":
            raise StartupError(f"{name} is not a decoder; leave its context out")
        bundles.text[name] = with_checkpoint_settings(name, replace(bundle, device=device))
        defaults_for(config, name, bundle.manifest)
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
