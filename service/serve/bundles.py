"""Find the bundle for each configured model, and export it if there is none yet."""

import hashlib
import os
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from attendant.core.errors import ResourceError, StartupError
from attendant.core.system import attendant_home
from attendant.export.gcn.process import export_gcn_in_subprocess, is_graph_source
from attendant.export.process import export_in_subprocess, say
from attendant.runtime.backends.cache_sizes import cache_room
from attendant.runtime.backends.cuda import precision_on
from attendant.runtime.bundle.encoder import EncoderBundle
from attendant.runtime.bundle.files import (
    MANIFEST,
    WEIGHTS,
    Device,
    Precision,
    checksum,
    is_bundle,
)
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.bundles import AnyBundle, Bundles, open_any_bundle
from attendant.runtime.gcn.bundle import GraphBundle
from attendant.service.config.schema import Config, ModelConfig, default_name
from attendant.service.store.bundles import BundleSource, BundleStore
from attendant.service.store.store import open_store
from attendant.service.tasks.encoders.prompts import with_prompts
from attendant.service.tasks.generation.defaults import with_defaults
from attendant.service.tasks.media.reader import require_decoders
from attendant.service.tasks.translation.prompts import prompts_for

GENERATOR_KEYS = ("languages", "context", "cache_mb", "generation")
EMBEDDER_KEYS = ("prompts", "default_prompt_name")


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


def ensure_bundles(config: Config) -> Bundles:
    """Open each model's bundle on this machine, after exporting those that are missing."""
    found = {name: _latest(config, name, lambda each: each.obtain()) for name in config.models}
    return configure_bundles(config, _with_cache_room(config, found))


def _with_cache_room(config: Config, bundles: dict[str, AnyBundle]) -> dict[str, AnyBundle]:
    """Share this machine's memory among the KV caches of all replicas, which all run on it."""
    replicas = {
        name: (model.deployment or config.deployment).most_replicas
        for name, model in config.models.items()
    }
    weights = sum(
        replicas[n] * (each.folder / WEIGHTS).stat().st_size for n, each in bundles.items()
    )
    decoders = {name: each for name, each in bundles.items() if isinstance(each, Bundle)}
    room = cache_room(weights) / max(sum(map(replicas.__getitem__, decoders)), 1)
    return bundles | {name: replace(each, cache_room=room) for name, each in decoders.items()}


def _latest(config: Config, name: str, obtain: Callable[[BundleSource], AnyBundle]) -> AnyBundle:
    """Obtain the bundle, and export its checkpoint again if the bundle has an older format.

    An older format lacks the checkpoint's prompts and generation settings. The same commit is
    exported, so the weights do not change, and the old bundle stays for the release that made it.
    A bundle that stays old, because it was given as the source or this export fails, gets only the
    generation settings, from `with_defaults`, and only if its checkpoint is on this machine.
    """
    bundle = obtain(model := bundle_source(config, name))
    newest = type(bundle.manifest).model_fields["format_version"].default
    if isinstance(bundle, GraphBundle) or not model.export:
        return bundle
    if (kept := bundle.manifest.format_version) >= newest:
        return bundle
    folder = attendant_home() / "bundles" / f"{model.name}-format{newest}"
    export = partial(model.export, folder, bundle.manifest.revision)
    try:
        return obtain(BundleSource(folder.name, partial(_open_or_export, folder, export)))
    except (ResourceError, OSError) as error:
        say(
            f"Serving {bundle.manifest.source} from its bundle of format {kept}, which may lack "
            f"the checkpoint's prompts and settings. It could not be exported again: {error}"
        )
        return bundle


def bundle_source(config: Config, name: str) -> BundleSource:
    model, device = config.models[name], config.device_of(name) or "cpu"
    source = expand(model.source)
    if is_bundle(folder := Path(source)):
        mark = checksum(folder / MANIFEST)[:12] if (folder / MANIFEST).is_file() else "damaged"
        return BundleSource(f"given-{mark}", partial(_given_bundle, folder.resolve(), model))
    if is_graph_source(source):
        folder = home_folder(source, None, "fp32")
        import_graph = partial(export_gcn_in_subprocess, source, folder)
        return BundleSource(folder.name, partial(_open_or_export, folder, import_graph))
    precision = precision_on(device, model.precision)
    folder = home_folder(source, model.revision, precision, device)

    def export(out: Path, revision: str | None) -> None:
        export_in_subprocess(source, out, precision, revision, device)

    obtain = partial(_open_or_export, folder, partial(export, folder, model.revision))
    return BundleSource(folder.name, obtain, export)


def is_exported(config: Config, name: str) -> bool:
    """Whether this machine has exported the model already."""
    return (attendant_home() / "bundles" / bundle_source(config, name).name).is_dir()


def configure_bundles(config: Config, found: dict[str, AnyBundle]) -> Bundles:
    """Apply each model's config to its bundle, so that a mistake fails here, not in a replica."""
    bundles: dict[str, AnyBundle] = {}
    for name, bundle in found.items():
        model = config.models[name]
        embeds = isinstance(bundle, EncoderBundle) and bundle.manifest.embedding
        if not embeds and (key := next((k for k in EMBEDDER_KEYS if getattr(model, k)), None)):
            raise StartupError(f"{name} embeds no text; leave its {key} out")
        if isinstance(bundle, GraphBundle):
            bundles[name] = replace(bundle, device=config.device_of(name) or "cpu")
            continue
        device = config.device_of(name) or bundle.manifest.device
        if device not in ("cpu", bundle.manifest.device):
            raise StartupError(
                f"the bundle of {name} was made for a CPU; export it with --device {device}, "
                "or give the model the device cpu"
            )
        if _reads_media(bundle):
            require_decoders(name)
        if isinstance(bundle, EncoderBundle):
            if key := next((key for key in GENERATOR_KEYS if getattr(model, key)), None):
                raise StartupError(f"{name} writes no text; leave its {key} out")
            bundles[name] = with_prompts(name, model, replace(bundle, device=device))
            continue
        text_keys = [key for key in GENERATOR_KEYS if key != "cache_mb" and getattr(model, key)]
        if text_keys and not bundle.manifest.reads_text:
            raise StartupError(f"{name} reads no text; leave its {text_keys[0]} out")
        prompts_for(name, model, bundle.manifest)
        if model.context and bundle.manifest.kind != "decoder":
            raise StartupError(f"{name} is not a decoder; leave its context out")
        bundles[name] = with_defaults(config, name, replace(bundle, device=device))
    return Bundles(bundles)


def _reads_media(bundle: Bundle | EncoderBundle) -> bool:
    if isinstance(bundle, Bundle):
        return bundle.manifest.speech is not None
    return bundle.manifest.task == "video-classification"


def _open_or_export(folder: Path, export: Callable[[], None]) -> AnyBundle:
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


def share_bundles(config: Config) -> Bundles:
    """Export into the store what it lacks. Without a store, nodes must share this one's folders."""
    if config.store is None:
        return ensure_bundles(config)
    store = BundleStore(open_store(config))
    described = {
        name: _latest(config, name, lambda each: store.describe(store.ensure(each)))
        for name in config.models
    }
    blobs = {name: bundle.folder.name for name, bundle in described.items()}
    return replace(configure_bundles(config, described), blobs=blobs)


def fetch_bundles(config: Config, bundles: Bundles, names: Collection[str]) -> Bundles:
    """Download the named models' files to this node, and return bundles that point to them."""

    def here(name: str, bundle: AnyBundle) -> AnyBundle:
        if name not in names:
            return bundle
        if name in bundles.blobs:
            return replace(
                bundle, folder=BundleStore(open_store(config)).fetch(bundles.blobs[name])
            )
        if not bundle.folder.is_dir():
            raise StartupError(
                f"this node lacks {bundle.folder}; set store to a place that all nodes can reach"
            )
        return bundle

    return Bundles(
        {name: here(name, each) for name, each in bundles.by_name.items()}, bundles.blobs
    )
