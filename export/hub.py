"""Find a checkpoint: in a folder, or on the Hugging Face hub."""

from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from attendant.core.errors import CheckpointError, first_line
from attendant.models.checkpoint import read_header
from attendant.models.weights import WEIGHT_FILES

SMALL_FILES = ["*.json", "*.model", "*.spm", "*.txt", "*.jinja"]
PROBE_TIMEOUT_S = 30


@dataclass(frozen=True)
class LocatedCheckpoint:
    folder: Path
    revision: str | None


def locate(source: str, revision: str | None) -> LocatedCheckpoint:
    if Path(source).is_dir():
        if revision is not None:
            raise CheckpointError(f"{source} is a folder, which has no revision; leave that out")
        return LocatedCheckpoint(Path(source), None)
    if Path(source).exists():
        raise CheckpointError(f"{source} is a file; give the folder that holds the checkpoint")
    try:
        return _download(source, revision)
    except CheckpointError:
        raise
    except errors.HFValidationError:
        raise CheckpointError(f"{source} is neither a folder nor a Hugging Face id") from None
    except errors.RevisionNotFoundError:
        raise CheckpointError(f"{source} has no revision {revision!r}") from None
    except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError):
        raise CheckpointError(
            f"{source} is neither a folder nor a model that the Hugging Face hub lets you read; "
            "check the name, or set HF_TOKEN for a private model"
        ) from None
    except Exception as error:  # The hub's client passes on whatever its HTTP library raises.
        if isinstance(error, OSError) and error.errno:
            raise  # A local failure, such as a full disk.
        raise CheckpointError(
            f"cannot download {source} from the Hugging Face hub "
            f"({first_line(error.__cause__ or error)}); check the name and the network, "
            "or give a checkpoint folder"
        ) from None


def _download(source: str, revision: str | None) -> LocatedCheckpoint:
    config_url = huggingface_hub.hf_hub_url(source, "config.json", revision=revision)
    try:
        # A download would spend half a minute on retries before it said that there is no network.
        huggingface_hub.get_hf_file_metadata(config_url, timeout=PROBE_TIMEOUT_S)
        offline = False
    except Exception:
        cached = huggingface_hub.try_to_load_from_cache(source, "config.json", revision=revision)
        if not isinstance(cached, str):
            raise
        offline = True

    config_file = huggingface_hub.hf_hub_download(
        source, "config.json", revision=revision, local_files_only=offline
    )
    read_header(Path(config_file))  # Refuse an architecture before its weights are downloaded.
    folder = Path(config_file).parent
    for weights in WEIGHT_FILES:
        huggingface_hub.snapshot_download(
            source,
            revision=revision,
            allow_patterns=[*SMALL_FILES, weights, f"*/{weights}"],
            ignore_patterns=["[!0-9]*/*"],  # sentence-transformers numbers its modules' folders.
            local_files_only=offline,
        )
        if any(folder.glob(weights)):
            break
    # The hub's cache names a snapshot after its commit.
    return LocatedCheckpoint(folder, folder.name)
