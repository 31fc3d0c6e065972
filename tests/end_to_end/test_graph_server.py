"""Graphs through a real server, with Ray's workers and the command line."""

import csv
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import torch
from torch_geometric.nn import models

from attendant.service.cli.main import main
from attendant.service.serve.children import is_alive
from attendant.service.serve.network import free_ports
from loadtests.graphs.generated import power_law
from loadtests.server import ATTENDANT, running
from tests.graph_samples import finished, random_arrays, random_bundle
from tests.programs import until
from tests.swarm import swarm

NODES = "/v1/graphs/classify-nodes"
PAPER = {"model": "citations", "graph": {"nodes": [{"id": "a", "title": "Dialogue systems"}]}}


@contextmanager
def serving(home, *sources, **environment):
    command = [ATTENDANT, "serve", *(f"--model={source}" for source in sources)]
    with (
        running(command, free_ports(1)[0], {"ATTENDANT_HOME": str(home)} | environment) as server,
        httpx.Client(base_url=server.url, timeout=120) as client,
    ):
        yield server, client


def long_fit(client):
    graph = client.post("/v1/graphs", files={"file": power_law(40_000, 200_000).npz()}).json()["id"]
    job = client.post(f"/v1/graphs/{graph}/fit", json={"name": "slow"}).json()
    give_up = time.monotonic() + 90
    while not (job := client.get(f"/v1/jobs/{job['id']}").json())["progress"]:
        assert job["error"] is None
        assert time.monotonic() < give_up
        time.sleep(0.1)
    assert job["status"] == "running"
    return job


def kill_all(server):
    """Frozen first, so that none starts another in between."""
    frozen = set()
    while found := set(server.processes()) - frozen:
        for process in found:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        frozen |= found
    for process in frozen:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_the_default_model_answers_beside_a_fit_which_can_be_cancelled(server):
    with httpx.Client(base_url=server.url, timeout=120) as client:
        job = long_fit(client)
        (worker,) = [
            process
            for process in server.processes()
            if "_run_limited" in " ".join(process.cmdline())
        ]
        assert worker.nice() > psutil.Process().nice()
        assert client.post(NODES, json=PAPER).json()["predictions"][0]["label"] == "NLP"
        assert client.delete(f"/v1/jobs/{job['id']}").json()["status"] == "cancelled"
        worker.wait(20)
        assert client.get(f"/v1/jobs/{job['id']}").json()["status"] == "cancelled"
        assert client.get("/v1/models/slow").status_code == 404


def test_label_writes_a_csv_or_the_servers_complaint(server, tmp_path):
    def attendant(*arguments):
        return subprocess.run([ATTENDANT, *arguments], cwd=tmp_path, capture_output=True, text=True)

    files = attendant("example").stdout.split()
    done = attendant("label", *files, "--label", "field", "--out", "out.csv", "--url", server.url)
    assert "accuracy 0.9" in done.stderr or "accuracy 1.0" in done.stderr
    rows = list(csv.DictReader((tmp_path / "out.csv").open()))
    assert (len(rows), {row["label"] for row in rows}) == (600, {"NLP", "CV"})
    failed = attendant("label", *files, "--label", "topic", "--url", server.url)
    assert (failed.returncode, failed.stderr.count("\n"), "'topic'" in failed.stderr) == (
        1,
        1,
        True,
    )


def test_a_damaged_record_is_named_in_the_log(server, home):
    graph = httpx.post(f"{server.url}/v1/graphs", json={"nodes": ["a"]}).json()["id"]
    (home / "tenants/default/graphs" / f"{graph}.json").write_text("damaged")
    assert httpx.delete(f"{server.url}/v1/graphs/{graph}").status_code == 200
    until(lambda: f'"record": "tenants/default/graphs/{graph}.json"' in server.log.read_text())


def test_the_locust_scenario_runs(server, tmp_path):
    assert swarm("graphs", server, tmp_path)["new node"]["Failure Count"] == "0"


def test_trained_and_imported_models_are_served(tmp_path, example, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for name, content in example.items():
        (tmp_path / name).write_bytes(content)
    assert (
        main(
            [
                "train",
                "graph",
                "nodes",
                "edges",
                "--label",
                "field",
                "--features",
                "title",
                "--out",
                "citations",
            ]
        )
        == 0
    )
    arrays, model = random_arrays(200), models.GCN(5, 16, 2, 3).eval()
    logits = model(torch.from_numpy(arrays.x), torch.from_numpy(arrays.edge_index)).detach().numpy()
    torch.save(model.state_dict(), "gcn.pt")
    (tmp_path / "gcn.yaml").write_text("conv: GCNConv\ndirected: true\n")
    (tmp_path / "sample.npz").write_bytes(arrays.npz(logits=logits))
    assert (
        main(
            [
                "export",
                "gcn.pt",
                "--graph-config",
                "gcn.yaml",
                "--check",
                "sample.npz",
                "--out",
                "own",
            ]
        )
        == 0
    )

    with serving(
        tmp_path / "home", "./citations", "./own", ATTENDANT_LIMITS_WORKER_MEMORY_MB="40"
    ) as (_, client):
        assert client.post(NODES, json=PAPER).json()["predictions"][0]["label"] == "NLP"
        fields = {"model": "own", "logits": "true", "directed": "true"}
        served = client.post(NODES, files={"file": arrays.npz()}, data=fields).json()["predictions"]
        np.testing.assert_allclose([row["logits"] for row in served], logits, atol=1e-4)
        heavy = client.post(
            "/v1/graphs", files={"file": arrays.npz(x=np.zeros((200, 400_000), np.int8))}
        )
        assert (heavy.status_code, heavy.json()["error"]["code"]) == (413, "out_of_memory")


def kill_the_command(server):
    processes = server.processes()
    (folder,) = {Path(p.environ()["HOME"]).parent for p in processes if p.name() == "raylet"}
    server.process.kill()
    until(lambda: not folder.exists())
    until(lambda: not any(map(is_alive, processes)), 10)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    "kill", [kill_the_command, pytest.param(kill_all, marks=pytest.mark.thorough)]
)
def test_after_a_kill_nothing_acknowledged_is_lost_and_a_job_says_so(tmp_path, example, kill):
    source = random_bundle(tmp_path / "random").folder
    with serving(tmp_path, source) as (server, client):
        graph = client.post("/v1/graphs", files=example).json()
        done = finished(
            client,
            client.post(
                f"/v1/graphs/{graph['id']}/fit", json={"name": "kept", "label": "field"}
            ).json(),
        )
        before = client.post(NODES, json={"model": "kept", "graph": graph["id"]}).json()
        cut = long_fit(client)
        kill(server)
    with serving(tmp_path, source) as (_, client):
        assert client.get(f"/v1/graphs/{graph['id']}").json() == graph
        assert client.get(f"/v1/jobs/{done['id']}").json() == done
        assert client.post(NODES, json={"model": "kept", "graph": graph["id"]}).json() == before
        assert finished(client, cut)["error"]["code"] == "job_interrupted"
