"""Detection, video and pictures, against transformers."""

import io

import av
import numpy as np
import pytest
import torch
import transformers
from PIL import ExifTags, Image

from attendant.export.images import load_processor, load_video_processor, sample_images
from tests.media_samples import video_file
from tests.tiny_media import LABELS, SIDE

PHOTO = sample_images(seed=3)[0]


@pytest.fixture(scope="module")
def client(make_client, media):
    models = {name: {"source": str(media.bundle(name).folder)} for name in media.MODELS[1:]}
    return make_client({"models": models})


def png(image, **options):
    image.save(file := io.BytesIO(), "png", **options)
    return {"file": ("a.jpg", file.getvalue())}


def complete(client, files=None, **fields):
    response = client.post("/v1/images/complete", files=files, data=fields)
    assert response.headers["content-type"] == "image/png", response.text
    return np.asarray(Image.open(io.BytesIO(response.content)))


@pytest.mark.parametrize("size", [(333, 250), (90, 700), (61, 61)])
def test_objects_have_the_boxes_of_transformers(client, media, size):
    image, processor = PHOTO.resize(size), load_processor(media.checkpoint("detr"))
    model = transformers.AutoModelForObjectDetection.from_pretrained(media.checkpoint("detr"))
    with torch.no_grad():
        outputs = model(**processor(image, return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(outputs, 0, [size[::-1]])
    order = expected["scores"].argsort(descending=True)
    answer = client.post("/v1/images/detect", files=png(image), data={"threshold": "0"}).json()
    (found,) = answer["results"]
    assert [each["label"] for each in found] == [
        LABELS[n] for n in expected["labels"][order].tolist()
    ]
    np.testing.assert_allclose(
        [each["score"] for each in found], expected["scores"][order], atol=1e-4
    )
    boxes = expected["boxes"][order].numpy().clip(0, size * 2)
    np.testing.assert_allclose([[*each["box"].values()] for each in found], boxes, atol=0.1)
    between = {"threshold": str((found[1]["score"] + found[2]["score"]) / 2)}
    fewer = client.post("/v1/images/detect", files=png(image), data=between).json()
    assert fewer["results"] == [found[:2]]


def test_boxes_are_those_of_the_upright_picture(client):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    upright, turned = (
        client.post("/v1/images/detect", files=files, data={"threshold": "0"}).json()["results"]
        for files in (png(PHOTO), png(PHOTO.rotate(90, expand=True), exif=exif))
    )
    assert upright == turned != [[]]


def test_a_video_has_the_scores_of_transformers(client, media):
    data = video_file([PHOTO.resize((64, 48)).rotate(9 * n) for n in range(20)])
    frames = [frame.to_image() for frame in av.open(io.BytesIO(data)).decode()][::5]
    model = transformers.AutoModelForVideoClassification.from_pretrained(media.checkpoint("vivit"))
    inputs = load_video_processor(media.checkpoint("vivit"))(frames, return_tensors="pt")
    expected = dict(
        zip(LABELS.values(), model(**inputs).logits[0].softmax(0).tolist(), strict=True)
    )
    (found,) = client.post("/v1/videos/classify", files={"file": ("a", data)}).json()["results"]
    assert {each["label"]: each["score"] for each in found} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("rows", [None, 1, SIDE - 1])
def test_a_picture_is_finished_as_transformers_finishes_it(client, media, rows):
    checkpoint = media.checkpoint("imagegpt")
    processor = load_processor(checkpoint)
    model = transformers.ImageGPTForCausalImageModeling.from_pretrained(checkpoint)
    top = processor(PHOTO, return_tensors="np")["input_ids"][0, : (rows or SIDE // 2) * SIDE]
    tokens = model.generate(torch.tensor([[64, *top]]), max_length=SIDE**2 + 1, do_sample=False)
    expected = np.rint(127.5 * (np.array(processor.clusters)[tokens[0, 1:]] + 1))
    found = complete(client, png(PHOTO), temperature="0", rows=rows or "")
    np.testing.assert_array_equal(found, expected.reshape(SIDE, SIDE, 3))


def test_a_seed_repeats_a_sampled_picture(client):
    first, again, other = (complete(client, seed=seed) for seed in "112")
    assert (first.shape, (first == again).all(), (first == other).all()) == ((8, 8, 3), True, False)


@pytest.mark.parametrize(
    ("route", "files", "fields", "complaint"),
    [
        ("images/complete", png(PHOTO), {"rows": "8"}, "rows may be at most 7"),
        ("images/complete", None, {"rows": "2"}, "file is required"),
        ("images/detect", {"file": ("a.png", b"")}, {}, "not a JPEG, PNG or WebP"),
        ("images/detect", png(PHOTO), {"model": "vivit"}, "vivit does video-classification"),
        ("videos/classify", png(PHOTO), {}, "not one of MP4"),
    ],
)
def test_a_wrong_request_is_told_why(client, route, files, fields, complaint):
    response = client.post(f"/v1/{route}", files=files, data=fields)
    assert (response.status_code, complaint in response.text) == (400, True), response.text
