"""Every operation in `/docs`, sent as the page fills it in. Only ids and files are added."""

import json
from io import BytesIO

import httpx
import numpy as np
import pytest
import torch
from safetensors.torch import save
from torch_geometric.nn.models import GCN

from attendant.export.images import sample_images
from tests.graph_samples import random_arrays
from tests.media_samples import audio_file, numbered_frames, video_file, vowels
from tests.programs import until

KEY = "open-sesame"
TYPING_PAUSE_MS = 450
"""Swagger UI takes in what was typed only after a pause."""
ENCODERS = ("classify", "rerank", "fill-mask", "entities", "answer", "images/classify")
MEDIA = (
    "images/detect",
    "images/complete",
    "videos/classify",
    "audio/transcriptions",
    "audio/translations",
)
OF_SHOWROOM = {f"/v1/{route}" for route in (*ENCODERS, *MEDIA)}
"""The routes whose models the default server lacks."""
FIRST = (
    *("/v1/graphs", "/v1/graphs/{graph}/fit", "/v1/glossaries", "/v2/glossaries", "/v3/glossaries"),
    *("/v2/document", "/v2/document/{document_id}", "/translate_file", "/v1/models"),
)
"""The posts that make what others need."""


def sample_files():
    torch.manual_seed(0)
    model, graph = GCN(5, 16, 2, 3).eval(), random_arrays(80)
    logits = model(torch.from_numpy(graph.x), torch.from_numpy(graph.edge_index)).detach()
    np.savez(check := BytesIO(), x=graph.x, edge_index=graph.edge_index, logits=logits)
    sample_images()[0].save(image := BytesIO(), "png")
    text = {"file": ("a.json", '["The café is small."]'.encode())}
    picture, sound = {"file": ("a.png", image.getvalue())}, {"file": ("a", audio_file(vowels(1)))}
    return {
        **dict.fromkeys(("/v1/translate/file", "/translate_file", "/v2/document"), text),
        "/v1/translation-memory": {"file": ("a.tmx", b"<tmx><body/></tmx>")},
        **dict.fromkeys(("/v1/images/classify", "/v1/images/detect"), picture),
        **dict.fromkeys(("/v1/audio/transcriptions", "/v1/audio/translations"), sound),
        "/v1/videos/classify": {"file": ("a.mp4", video_file(numbered_frames(4)))},
        "/v1/models": {
            "weights": ("a", save(model.state_dict())),
            "config": ("a", b"conv: GCNConv"),
            "check": ("a", check.getvalue()),
        },
    }


class Reader:
    """Tries operations out on the page, and passes the ids in their answers on to later ones."""

    def __init__(self, page, url):
        self.page, self.url, self.files = page, url, sample_files()
        self.ids = {"/v1/examples": "papers.csv", "/v1/models": "topics"}

    def run(self, method, path):
        block = self.page.locator(
            f".opblock-{method}", has=self.page.locator(f'[data-path="{path}"]')
        ).first
        block.locator(".opblock-summary-control").dispatch_event("click")
        block.locator(".try-out__btn").dispatch_event("click")
        if "{" in path:
            block.locator('[data-param-in="path"] input').fill(self.ids[path.partition("/{")[0]])
        if path.startswith("/v2/document/"):
            block.locator("textarea").fill(json.dumps({"document_key": self.ids["key"]}))
        for role, (name, data) in self.files.get(path, {}).items() if method == "post" else ():
            file = {"name": name, "mimeType": "text/plain", "buffer": data}
            block.locator(f'[data-property-name="{role}"] input[type=file]').set_input_files(file)
        if "{" in path:
            self.page.wait_for_timeout(TYPING_PAUSE_MS)
        with self.page.expect_response(
            lambda answer: answer.request.resource_type == "fetch"
        ) as sent:
            block.locator(".execute").dispatch_event("click")
        response = sent.value
        assert response.ok, f"{method} {path}: {response.text()}"
        if method == "post" and path in FIRST:
            self._remember(path, response.json())
        if path == "/v1/translate/file":
            assert "Café" in response.text()
        block.locator(".opblock-summary-control").dispatch_event("click")

    def _remember(self, path, answer):
        if path.endswith("/fit"):
            until(lambda: httpx.get(f"{self.url}/v1/jobs/{answer['id']}").json()["result"])
        elif path == "/translate_file":
            self.ids["/download_file"] = answer["translatedFileUrl"].rpartition("/")[2]
        elif path == "/v2/document":
            self.ids |= {path: answer["document_id"], "key": answer["document_key"]}
        else:
            self.ids[path] = answer.get("id") or answer.get("glossary_id")


def operations(server):
    paths = httpx.get(f"{server.url}/openapi.json").json()["paths"]

    def order(operation):
        method, path = operation
        place = FIRST.index(path) if method == "post" and path in FIRST else len(FIRST)
        return place, method == "delete", -len(path)

    return sorted(((method, path) for path in paths for method in paths[path]), key=order)


@pytest.fixture
def prepared(server):
    """A model of molecules, and a job with an output, which no example makes."""
    molecules = "smiles,oxygen\n" + "".join(f"{'C' * n}O,yes\n{'C' * n}N,no\n" for n in range(1, 9))
    with httpx.Client(base_url=server.url, timeout=60) as http:
        graph = http.post("/v1/graphs", files={"file": ("a.csv", molecules)}).headers["location"]
        fit = http.post(f"{graph}/fit", json={"name": "molecules", "label": "oxygen"})
        fields = {"target": "de", "async": "true"}
        job = http.post("/v1/translate/file", data=fields, files={"file": ("a.txt", "Hello")})
        until(
            lambda: all(http.get(each.headers["location"]).json()["result"] for each in (fit, job))
        )
        yield {"/v1/jobs": job.json()["id"]}
        for path in (graph, "/v1/models/molecules", "/v1/models/links", "/v1/models/topics"):
            http.delete(path)


@pytest.mark.thorough
def test_every_example_works_as_it_is_filled_in(server, visit, prepared):
    reader = Reader(visit(server, "docs", reduced_motion="reduce"), server.url)
    reader.ids |= prepared
    for method, path in operations(server):
        if path not in OF_SHOWROOM:
            reader.run(method, path)


def test_the_examples_of_encoders_and_media_work_with_a_key(showroom, visit):
    page = visit(showroom, "docs")
    page.get_by_role("button", name="Authorize").first.click()
    page.locator(".auth-container input").fill(KEY)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Close").last.click()
    reader = Reader(page, showroom.url)
    for path in sorted(OF_SHOWROOM):
        reader.run("post", path)
