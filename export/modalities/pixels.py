"""The export of a decoder whose tokens are the colours of a picture's pixels."""

import math
from pathlib import Path

import numpy as np

from attendant.core.errors import CheckpointError, ExportError
from attendant.export.images import images_of, load_processor, sample_images
from attendant.export.modalities.base import Samples
from attendant.export.reference import ReferenceWeights
from attendant.models.families.blueprint import Blueprint
from attendant.runtime.bundle.media import Palette
from attendant.runtime.bundle.transformer import Bundle, Manifest
from attendant.runtime.pixels import colour_tokens, fitted

SAMPLE_TOKENS = 256
AGREEMENT = 0.99
"""The least share of pixels with the original's token. One between two colours may get either."""


class PixelModality:
    def __init__(self, blueprint: Blueprint, checkpoint: Path, scratch: Path) -> None:
        self._start, self._processor = blueprint.start_tokens, load_processor(checkpoint)
        self.reference, config = ReferenceWeights(checkpoint, scratch), blueprint.config
        colours = np.asarray(self._processor.clusters)
        if colours.shape != (config.output_vocabulary, 3):
            raise CheckpointError(
                f"preprocessor_config.json should list {config.output_vocabulary} clusters"
            )
        self._palette = Palette(images=images_of(self._processor), colours=colours.tolist())
        if (pixels := math.prod(self._palette.size)) > config.max_positions:
            raise CheckpointError(
                f"preprocessor_config.json makes pictures of {pixels:,} pixels, and the model "
                f"reads {config.max_positions:,}"
            )

    def describe(self, manifest: Manifest, folder: Path) -> tuple[Manifest, list[str]]:
        return manifest.model_copy(update={"palette": self._palette}), []

    def calibration_tokens(self) -> list[int]:
        return self._checked_targets(seed=1)[0]

    def calibration(self, manifest: Manifest) -> Samples:
        return [], self._checked_targets(seed=1)

    def checked_samples(self, bundle: Bundle) -> Samples:
        targets = self._checked_targets(seed=0)
        return [[] for _ in targets], targets

    def _checked_targets(self, seed: int) -> list[list[int]]:
        targets = []
        for image in sample_images(seed):
            ours = colour_tokens(fitted(image, self._palette.images), self._palette)
            theirs = self._processor(image, return_tensors="np")["input_ids"][0]
            if np.mean(theirs == ours) < AGREEMENT:
                raise ExportError("the bundle's palette disagrees with the original")
            targets.append([*self._start, *ours[:-1]][:SAMPLE_TOKENS])
        return targets
