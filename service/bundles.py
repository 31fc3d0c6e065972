"""Find the bundle for each configured model, and export it if there is none yet."""

import hashlib
import os
from pathlib import Path

from filelock import FileLock

from attendant.export.bundle import Bundle, Precision, is_bundle, open_bundle
from attendant.export.process import export_in_subprocess
from attendant.service.config import Config, ModelConfig, default_name
from attendant.service.errors import StartupError
from attendant.service.translation.prompts import prompts_for


def attendant_home() -> Path:
    return Path(os.environ.get("ATTENDANT_HOME") or "~/.attendant").expanduser().resolve()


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


def ensure_bundles(config: Config) -> dict[str, Bundle]:
    bundles = {}
    for name, model in config.models.items():
        bundles[name] = _ensure_bundle(model)
        prompts_for(name, model, bundles[name].manifest)  # Fails here rather than in a replica.
    return bundles


def _ensure_bundle(model: ModelConfig) -> Bundle:
    source = expand(model.source)
    if is_bundle(Path(source)):
        return _given_bundle(Path(source).resolve(), model)
    precision = model.precision or "int8"
    folder = home_folder(source, model.revision, precision)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / ".lock"):
            if not folder.exists():
                export_in_subprocess(source, folder, precision, model.revision)
    return open_bundle(folder)


def _given_bundle(folder: Path, model: ModelConfig) -> Bundle:
    bundle = open_bundle(folder)
    for key in ("precision", "revision"):
        wanted, actual = getattr(model, key), getattr(bundle.manifest, key)
        if wanted not in (None, actual):
            raise StartupError(
                f"the bundle {folder} has the {key} {actual}, not {wanted}; "
                f"leave the {key} out, or give the checkpoint as the source"
            )
    return bundle
