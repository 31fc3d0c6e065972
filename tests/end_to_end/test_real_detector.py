"""The real detr-resnet-50. The boxes here are those of transformers with timm's backbone."""

import pytest

from tests.api import serving

EXPECTED = {
    "chelsea.png": {"cat": (0.3, 0, 426.6, 299.9)},
    "coffee.png": {
        "cup": (172.4, 17.7, 410.8, 287.1),
        "dining table": (0, 1, 599.8, 395.5),
        "spoon": (325.1, 65.3, 425.8, 328.2),
    },
    "rocket.jpg": {},
}


@pytest.mark.thorough
def test_it_finds_the_cat_and_the_cup(data):
    with serving({"detr": {"source": "facebook/detr-resnet-50"}}) as client:
        for name, expected in EXPECTED.items():
            files = {"file": (data / "images" / name).read_bytes()}
            (found,) = client.post("/v1/images/detect", files=files).json()["results"]
            assert [each["label"] for each in found] == list(expected)
            for each in found:
                assert tuple(each["box"].values()) == pytest.approx(
                    expected[each["label"]], abs=0.2
                )
