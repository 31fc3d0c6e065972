"""A copy task is trained, exported and served by the real commands, with a real server."""

import json
import random
import subprocess
import time

import httpx
import numpy as np
import yaml

from attendant.service.serve.network import free_ports
from loadtests.server import ATTENDANT, running

WORDS = ["red", "fox", "old", "sea", "tin", "owl", "map", "sun"]
SETTINGS = (
    "--layers 1 --width 32 --heads 2 --feed-forward 64 --dropout 0 --batch-tokens 400 "
    "--learning-rate 0.01 --warmup-steps 50 --steps 200 --checkpoint-steps 100 --max-tokens 32"
)


def test_a_trained_model_is_served_beside_an_encoder_in_its_own_deployment(encoders, tmp_path):
    chance, embedder = random.Random(0), encoders.bundle("embedder")
    lines = list(
        dict.fromkeys(" ".join(chance.sample(WORDS, chance.randint(2, 5))) for _ in range(3000))
    )
    for name, part in {"train.en": lines[50:], "train.de": lines[50:], "test": lines[:50]}.items():
        (tmp_path / name).write_text("\n".join(part))
    models = {
        "copy": {"source": str(tmp_path / "copy"), "quality_checks": False},
        "far": {"source": str(embedder.folder), "deployment": {"num_cpus": 0}},
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"models": models}))

    def attendant(line):
        return subprocess.check_output([ATTENDANT, *line.split()], cwd=tmp_path, text=True)

    started = time.monotonic()
    attendant(f"train translation train.en train.de --out copy {SETTINGS}")
    command = [ATTENDANT, "serve", "--config", str(tmp_path / "config.yaml")]
    with running(command, free_ports(1)[0]) as server:
        print(f"Trained, exported and serving after {time.monotonic() - started:.0f} s")
        scored = attendant(f"eval translation test test --target de --json --url {server.url}")
        assert json.loads(scored)["bleu"] > 95

        def post(route, **body):
            return httpx.post(f"{server.url}/v1/{route}", json=body, timeout=60).json()

        cross = post("attention", input="red fox sun")["cross"]
        assert cross["query_tokens"] == ["<pad>", "▁red", "▁fox", "▁sun"]
        vectors = [entry["embedding"] for entry in post("embeddings", input=lines[:2])["data"]]
        np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [1, 1], atol=1e-5)
        assert post("attention", input="cat", model="far")["encoder"]["key_tokens"][1] == "cat"
        assert post("embeddings", input="a " * 99)["warnings"][0]["code"] == "windowed"
        assert "not this model's own" in post("embeddings", input=[9, 9])["error"]["message"]
