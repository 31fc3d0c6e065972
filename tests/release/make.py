"""Makes the files that `tests/test_release_formats.py` opens, with the code of release 0.1.0.

Install that release (commit 1c25ad5) with its kernels, and run this from its checkout:

    PYTHONPATH=. python PATH/TO/tests/release/make.py

It writes `files.tar.xz` and `answers.json` beside itself. All weights are random.
"""

import asyncio
import json
import os
import tarfile
import time
from contextlib import chdir, contextmanager
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
from fastapi.testclient import TestClient
from PIL import Image

from tests import tiny, tiny_barts, tiny_decoders, tiny_encoders

HERE = Path(__file__).resolve().parent
TEXT = "the cat is in the house"
KEPT = "bundles store graph-checkpoint trained-checkpoint text.en text.de image.png"
TRAINING = (
    "train translation text.en text.de --out trained-checkpoint --layers 1 --width 16 --heads 2 "
    "--feed-forward 16 --vocabulary 80 --batch-tokens 200 --max-tokens 32 --warmup-steps 2 "
    "--checkpoint-steps 2 --average 2 --steps 4"
)


def released(name):
    """Something of the release's, by a name that today's code need not have."""
    return resolve_name(f"attendant.{name}")


def run(command):
    assert released("service.cli.main:main")(command.split()) == 0


def write_bundles():
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    t5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_decoder_layers": 2}
    llama = {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 96}
    tiny.save_checkpoint(Path("sources/t5"), **t5, n_positions=64, tie_word_embeddings=False)
    tiny_decoders.save_checkpoint(Path("sources/llama"), **small, **llama, head_dim=16)
    for name, family, task, settings in [
        ("embedder", "bert", "embedding", {}),
        ("traced", "bert", "classification", {"hidden_act": "mish"}),
        ("vit", "vit", "image-classification", {}),
    ]:
        tiny_encoders.save_checkpoint(Path("sources", name), family, task, **small, **settings)
    tiny_encoders.add_modules(Path("sources/embedder"), ["mean_tokens"])
    for side, case in (("en", str), ("de", str.upper)):
        Path(f"text.{side}").write_text(case("\n".join(tiny_barts.corpus())))
    run(TRAINING)

    export = released("export.pipeline:export_bundle")
    for name in ("t5", "llama", "embedder"):
        assert export(f"sources/{name}", Path("bundles", name)).bundle.manifest.native
    for name in ("traced", "vit"):
        export(f"sources/{name}", Path("bundles", name), precision="fp32")
    export("trained-checkpoint", Path("bundles/trained"), precision="fp32")


def write_graph_model():
    random = np.random.default_rng(0)
    kinds = [("red", "blue")[node % 2] if node < 56 else "" for node in range(60)]
    nodes = [
        f"n{node},{node % 2 + random.normal():.2f},{random.choice(['a', 'b', 'c'])},{kind}"
        for node, kind in enumerate(kinds)
    ]
    edges = [f"n{node},n{(node + step) % 60}" for node in range(60) for step in (2, 6)]
    Path("nodes.csv").write_text("\n".join(["id,size,shape,kind", *nodes]))
    Path("edges.csv").write_text("\n".join(["source,target", *edges]))
    run("train graph nodes.csv edges.csv --label kind --out graph-checkpoint")
    checkpoint = released("models.gcn.checkpoint:load_graph_checkpoint")(Path("graph-checkpoint"))
    released("export.gcn.pipeline:export_gcn")(checkpoint, "graph-checkpoint", Path("bundles/gcn"))


class Threads:
    async def run(self, work, *, here=False):
        return await asyncio.to_thread(work)


@contextmanager
def serving():
    models = {folder.name: {"source": str(folder)} for folder in sorted(Path("bundles").iterdir())}
    config = released("service.config_sources:validate_config")(
        {"models": models, "store": "store"}
    )
    bundles = released("service.bundles:ensure_bundles")(config)
    services = released("service.http.state:make_services")(config, bundles, Threads())
    with TestClient(released("service.http.api:make_api")(services), "http://localhost") as client:
        yield client


def fill_store(client):
    """Returns the requests that read what it stored."""

    def finished(response):
        assert response.status_code == 202, response.text
        path = f"/v1/jobs/{response.json()['id']}"
        while (status := client.get(path).json()["status"]) in ("queued", "running"):
            time.sleep(0.1)
        assert status == "succeeded"
        return path

    files = {name: Path(f"{name}.csv").read_bytes() for name in ("nodes", "edges")}
    graph = client.post("/v1/graphs", files=files).json()["id"]
    fit = finished(client.post(f"/v1/graphs/{graph}/fit", json={"name": "fitted", "label": "kind"}))
    body = {"graph": graph, "label": "kind", "async": True}
    labels = finished(client.post("/v1/graphs/label", json=body))
    nodes = {"graph": graph, "node_ids": ["n0", "n57"], "logits": True}
    return {
        "stored graph": (f"/v1/graphs/{graph}", None),
        "stored edges": (f"/v1/graphs/{graph}/neighborhood?node=n0&limit=5", None),
        "fit job": (fit, None),
        "label job": (labels, None),
        "label job's output": (f"{labels}/output", None),
        "fitted model": ("/v1/graphs/classify-nodes", {"model": "fitted", **nodes}),
        "gcn": ("/v1/graphs/classify-nodes", {"model": "gcn", **nodes}),
    }


def bundle_requests():
    pixels = np.random.default_rng(0).integers(256, size=(4, 4, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("image.png")
    greedy = {"temperature": 0, "max_tokens": 6}
    chat = {"messages": [{"role": "user", "content": TEXT}], "logprobs": True, **greedy}
    completion = {"prompt": TEXT, "logprobs": 0, **greedy}
    translation = {"text": TEXT, "source": "en", "target": "de"}
    return {
        "t5": ("/v1/completions", {"model": "t5", **completion}),
        "t5 translation": ("/v1/translate", {"model": "t5", **translation}),
        "t5 attention": (
            "/v1/attention",
            {"model": "t5", "input": "a", "target": "b", "heads": [0], "layers": [0]},
        ),
        "llama": ("/v1/chat/completions", {"model": "llama", **chat}),
        "embedder": ("/v1/embeddings", {"model": "embedder", "input": TEXT}),
        "traced": ("/v1/classify", {"model": "traced", "input": TEXT}),
        "vit": ("/v1/images/classify", {"model": "vit", "file": "image.png"}),
        # The release could generate padding, which is the likeliest token of these weights.
        "trained": (
            "/v1/completions",
            {"model": "trained", "logit_bias": {"0": -100}, **completion},
        ),
    }


def answers_to(client, requests):
    answers = {}
    for name, (path, body) in requests.items():
        if body and "file" in body:
            files = {"file": Path(body["file"]).read_bytes()}
            response = client.post(path, data={"model": body["model"]}, files=files)
        else:
            response = client.request("POST" if body else "GET", path, json=body)
        assert response.status_code == 200, (name, response.text)
        answers[name] = response.json()
    return answers


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main():
    os.environ["ATTENDANT_HOME"] = str(Path("home").resolve())
    write_bundles()
    write_graph_model()
    with serving() as client:
        requests = bundle_requests() | fill_store(client)
        native = answers_to(client, requests)
    with (
        mock.patch.object(released("export.twins"), "library_path", return_value=None),
        serving() as client,
    ):
        portable = answers_to(client, requests)
    exchanges = {
        name: {"path": path, "body": body, "native": native[name], "portable": portable[name]}
        for name, (path, body) in requests.items()
    }
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in exchanges.items())
    (HERE / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    with tarfile.open(HERE / "files.tar.xz", "w:xz") as archive:
        for name in KEPT.split():
            archive.add(name, filter=anonymous)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, chdir(scratch):
        main()
