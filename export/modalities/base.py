"""The interface of a modality: a checkpoint's preprocessing, and the samples to try it on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from attendant.export.reference import ReferenceWeights
from attendant.runtime.backends.base import EncoderInput
from attendant.runtime.bundle.transformer import Bundle, Manifest

Samples = tuple[Sequence[EncoderInput], Sequence[list[int]]]
"""Sources, and the target of each."""


class Modality(Protocol):
    @property
    def reference(self) -> ReferenceWeights: ...

    def describe(self, manifest: Manifest, folder: Path) -> tuple[Manifest, list[str]]:
        """Write any tokenizers to the folder, and add to the manifest what the weights do not say.

        Also returns sentences to show to the user.
        """

    def calibration_tokens(self) -> list[int]:
        """A decoder-only model's input, on which its activations are measured."""

    def calibration(self, manifest: Manifest) -> Samples:
        """Rows of one length, to measure sensitivity on. A decoder-only model has no sources."""

    def checked_samples(self, bundle: Bundle) -> Samples:
        """At least two other samples, to verify on. Raises if they are preprocessed differently."""
