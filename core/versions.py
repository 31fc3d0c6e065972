"""The versions of every format that Attendant writes to disk, and the check made on reading one.

A new version only adds to the one before, so one reader serves all from `oldest` to `current`.
`oldest` is what release 0.1.0 wrote; `tests/test_release_formats.py` opens that release's files.
"""

from collections.abc import Callable
from dataclasses import dataclass

from pydantic import BaseModel

from attendant.core.errors import AttendantError


@dataclass(frozen=True)
class FormatVersions:
    """The oldest version of a format that this release reads, and the version that it writes."""

    oldest: int
    current: int


TRANSFORMER_BUNDLE = FormatVersions(oldest=4, current=5)
"""Covers the manifest, the graphs' inputs and outputs, and the native operators. Version 5 adds a
target tokenizer, a prompt for each target language, generation settings, refined layers, int4,
sliding windows, fused activations and residuals, cross-attention weights on CUDA, and models of
speech and of pixels, and stores each matrix once."""
ENCODER_BUNDLE = FormatVersions(oldest=4, current=5)
"""Version 5 adds an embedding model's named prompts, a classifier's pooling, a reranker's
template, int4, a packed graph for CUDA, video and detection, and stores each matrix once."""
GRAPH_BUNDLE = GRAPH_CHECKPOINT = FormatVersions(oldest=2, current=3)
"""Both hold a GCN's model card, to which version 3 adds fields."""
TRAINED_CHECKPOINT = FormatVersions(oldest=1, current=1)
TRAINING_JOURNAL = FormatVersions(oldest=1, current=1)
TRANSLATION_LOCK = FormatVersions(oldest=1, current=1)
STORE_RECORD = FormatVersions(oldest=1, current=2)
"""Version 2 adds column types, a graph's schema and appends, expiry, translated files, and the
scores of baselines, numbers and rankings. Other records stay at 1."""
STORED_GRAPH = FormatVersions(oldest=1, current=2)
"""Version 2 adds column types, the weight column, node types, edge tables and additions."""


class _Versioned(BaseModel):
    format_version: int


def check_version(
    versions: FormatVersions,
    document: str | bytes,
    subject: str,
    error: Callable[[str], AttendantError],
) -> None:
    """Raise `error` unless this release reads the `format_version` of a JSON document.

    `subject` names the document in the message. One with no version raises a `ValidationError`.
    """
    version = _Versioned.model_validate_json(document).format_version
    if version > versions.current:
        raise error(
            f"{subject} has format {version}, and this release reads up to {versions.current}; "
            "upgrade Attendant"
        )
    if version < versions.oldest:
        raise error(
            f"{subject} has format {version}, which is older than any release; "
            "delete it and make it again"
        )
