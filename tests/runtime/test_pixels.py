import pytest
import transformers
from PIL import Image

from attendant.export.images import images_of
from attendant.runtime.pixels import fitted

PROCESSOR = transformers.DetrImageProcessorPil(size={"shortest_edge": 80, "longest_edge": 133})


@pytest.mark.parametrize("size", [(451, 300), (300, 451), (80, 80), (80, 900), (999, 71), (7, 5)])
def test_a_detectors_image_has_the_size_that_transformers_gives_it(size):
    image = Image.new("RGB", size)
    expected = PROCESSOR(image, return_tensors="np")["pixel_values"].shape[2:]
    assert fitted(image, images_of(PROCESSOR, any_size=True)).shape[:2] == expected


def test_a_thin_strip_keeps_a_row():
    strip = Image.new("RGB", (5000, 1))
    assert fitted(strip, images_of(PROCESSOR, any_size=True)).shape[0] == 1
