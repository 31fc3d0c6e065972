"""The inputs on which an encoder's bundle is verified."""

import numpy as np
from PIL import Image

from attendant.export.lowering.quantization import calibration_text
from attendant.export.verify import SAMPLES
from attendant.runtime.bundle.encoder import EncoderManifest
from attendant.runtime.encoder_tokenizer import Text

IMAGE_SIZES = ((320, 240), (131, 301), (64, 64))
SHORT = ("ok", "A cat sat on the mat.", "I did not enjoy this film at all.", "Anna flew to Oslo.")


def sample_texts(manifest: EncoderManifest, mask: str) -> list[Text]:
    """Texts or pairs that suit the model's task, of several lengths, with the longest last."""
    texts = [*SHORT, *(source for source, _ in SAMPLES[1:3]), calibration_text()[:600]]
    if manifest.task == "fill-mask":
        return [f"A {mask} said: {text}" for text in texts]
    pairs: list[Text] = [("Who is late?", text) for text in texts[2:]]
    if manifest.task == "answer":
        return pairs
    return [*texts, *pairs[-3:]] if manifest.task == "classification" else [*texts]


def sample_images(seed: int = 0) -> list[Image.Image]:
    """Random images in which, as in a photograph, coarse detail is stronger than fine."""
    chance, images = np.random.default_rng(seed), []
    for size in IMAGE_SIZES:
        layers = (
            Image.fromarray(chance.integers(0, 256, (cells, cells, 3), np.uint8)).resize(size)
            for cells in (3, 3, 7, 19, 61)
        )
        mixed = np.mean([np.asarray(layer) for layer in layers], axis=0)
        images.append(Image.fromarray(((mixed - 128) * 2 + 128).clip(0, 255).astype(np.uint8)))
    return images
