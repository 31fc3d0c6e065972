"""Tiny models in deployments of their own, on a head and two nodes with logical GPUs.

The tests share one cluster, and each leaves it serving. With `-s`, they print what they measured.
"""

import itertools
import json
import os
import re
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy

import httpx
import psutil
import pytest

from loadtests.server import ATTENDANT
from loadtests.traffic import Ask, meanwhile
from tests.cluster import QUIETLY, local_cluster
from tests.graph_samples import random_arrays, random_bundle
from tests.programs import until

SECRET = "Quixotic zephyrs"
TEXTS = [f"{SECRET} came {count} times. They left." for count in range(4)]
WHOLE = [Ask("whole", "/v1/translate", {"text": text, "target": "de"}) for text in TEXTS]
STREAMED = [Ask("streamed", ask.path, ask.body | {"stream": True}) for ask in WHOLE]
GRAPH = {"nodes": [{"id": at, "features": [at, 1, 0, 2, 1]} for at in range(3)], "edges": [[0, 1]]}
KEYS = {"ATTENDANT_API_KEYS": "key-1,other:key-2", "ATTENDANT_API_KEY": "key-1"}


@pytest.fixture(scope="module")
def config(int8, llama_int8, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    quick = {"num_cpus": 0, "upscale_delay_s": 0, "downscale_delay_s": 3}
    return {
        "store": str(folder / "store"),
        "deployment": {"num_cpus": 1},
        "models": {
            "tiny": {
                "source": str(int8.folder),
                "quality_checks": False,
                "device": "cpu",
                "threads": 1,
                "deployment": quick | {"num_gpus": 0.5, "max_replicas": 3, "target_load": 40},
            },
            "llama": {"source": str(llama_int8.folder), "deployment": quick | {"min_replicas": 0}},
            "gcn": {
                "source": str(random_bundle(folder / "gcn", directed=False).folder),
                "deployment": quick | {"min_replicas": 0},
            },
        },
    }


@pytest.fixture(scope="module")
def cluster(config):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ATTENDANT_API_KEY", "key-1")
        with local_cluster(**KEYS) as cluster:
            cluster.add_nodes(1, 1)
            cluster.deploy(config)
            yield cluster


@pytest.fixture(scope="module")
def client(cluster):
    headers = {"Authorization": "Bearer key-1"}
    with httpx.Client(base_url=cluster.url, headers=headers, timeout=90) as client:
        until(lambda: client.get("/health/ready").is_success)
        yield client


def answers_now(client):
    answers = {
        client.post(ask.path, json=ask.body).raise_for_status().content for ask in WHOLE + STREAMED
    }
    assert len(answers) > 2
    return answers


@contextmanager
def load(cluster, clients):
    """Requests are answered before the block, and after it."""
    with meanwhile(cluster.url, itertools.cycle(WHOLE + STREAMED), clients, 0.02) as outcomes:
        until(lambda: len(outcomes) > clients)
        yield outcomes
        ended = time.monotonic()
        until(lambda: any(each.is_whole and each.sent > ended for each in outcomes))


def longest_gap(outcomes):
    ends = sorted(each.sent + each.seconds for each in outcomes if each.is_whole)
    return max(after - before for before, after in itertools.pairwise(ends))


def total(client, series):
    found = re.findall(rf"^attendant_{re.escape(series)} (.*)$", client.get("/metrics").text, re.M)
    return sum(map(float, found))


def status(client, model):
    return client.get(f"/v1/models/{model}").json()["status"]


def test_replicas_follow_the_load_and_fill_the_gpus(cluster, client):
    right, (first,) = answers_now(client), cluster.replicas("model-tiny")
    series = 'requests_total{route="/v1/translate",status="200"}'
    before = total(client, series)
    with load(cluster, 32) as outcomes:
        three = until(lambda: len(pids := cluster.replicas("model-tiny")) == 3 and pids)
        placed = Counter(map(cluster.node_of, three))
        until(lambda: total(client, 'replicas{model="tiny"}') == 3)
    with load(cluster, 1) as trickle:
        until(lambda: len(cluster.application()["deployments"]["model-tiny"]["replicas"]) == 1)

    assert first in three
    assert (set(placed), sorted(placed.values())) == (set(cluster.workers), [1, 2])
    assert {each.answer for each in outcomes + trickle} <= right
    assert total(client, series) == before + len(outcomes) + len(trickle)
    # What the replicas that have gone had counted is still in the sum.
    firsts = 'first_token_seconds_count{model="tiny"}'
    until(lambda: total(client, firsts) == total(client, series), 10)
    assert all(any((node.home / "fetched").glob("*/weights.bin")) for node in cluster.workers)
    assert not any((cluster.head.home / "fetched").glob("*/weights.bin"))


def test_a_model_starts_from_zero_for_a_request_and_goes_back(cluster, client, llama_int8):
    assert (status(client, "llama"), client.get("/health/ready").status_code) == ("idle", 200)
    body = {"model": "llama", "prompt": "Hi", "temperature": 0, "logprobs": 2, "ignore_eos": True}
    started = time.monotonic()
    whole = client.post("/v1/completions", json=body).json()["choices"][0]
    print(f"From zero replicas to an answer: {time.monotonic() - started:.1f} s")
    events = client.post("/v1/completions", json=body | {"stream": True}).text.split("\n\n")[:-2]
    chunks = [json.loads(event.removeprefix("data: "))["choices"][0] for event in events]
    refused = client.post("/v1/completions", json=body | {"max_tokens": 10**6})

    assert len(whole["logprobs"]["top_logprobs"]) == 16
    assert "".join(chunk["text"] for chunk in chunks) == whole["text"]
    assert (refused.status_code, refused.json()["error"]["code"]) == (
        400,
        "context_length_exceeded",
    )
    assert status(client, "llama") == "ready"
    until(lambda: status(client, "llama") == "idle")


def test_a_graph_model_answers_from_its_own_deployment(client, config):
    def classify(key="key-1", **request):
        headers = {"Authorization": f"Bearer {key}"}
        return client.post("/v1/graphs/classify-nodes", headers=headers, **request)

    inline = classify(json={"model": "gcn", "graph": GRAPH}).json()
    stored = client.post("/v1/graphs", json=GRAPH).json()["id"]
    assert len(inline["predictions"]) == 3
    assert classify(json={"model": "gcn", "graph": stored}).json() == inline
    assert classify("key-2", json={"model": "gcn", "graph": stored}).status_code == 404

    nodes = [{"id": at, "features": [at % 7, 1, 0, 2, 1]} for at in range(9000)]
    file = json.dumps({"nodes": nodes, "edges": [[0, 1]]})
    long = classify(data={"model": "gcn", "output": "csv"}, files={"file": file})
    assert (long.headers["content-type"][:8], len(long.text.splitlines())) == ("text/csv", 9001)
    assert os.listdir(f"{config['store']}/tenants/default/blobs") == [stored]  # noqa: PTH208


def test_fits_take_turns_on_the_nodes_and_keep_off_the_head(cluster, client):
    def workers():
        ours = {each.pid for node in (cluster.head, *cluster.workers) for each in node.processes()}
        titles = {
            each.pid: each.info["cmdline"] or [""] for each in psutil.process_iter(["cmdline"])
        }
        return [pid for pid in ours if "_run_limited" in titles.get(pid, [""])[0]]

    def fit(key):
        """For each tenant, since one may not have both running jobs."""
        headers, files = {"Authorization": f"Bearer {key}"}, {"file": random_arrays(20_000).npz()}
        graph = client.post("/v1/graphs", files=files, headers=headers).json()["id"]
        job = client.post(f"/v1/graphs/{graph}/fit", json={"name": "slow"}, headers=headers)
        return job.json()["id"], headers

    jobs = [fit("key-1"), fit("key-2")]
    placed = set(map(cluster.node_of, until(lambda: len(pids := workers()) == 2 and pids)))
    for job, headers in jobs:
        client.delete(f"/v1/jobs/{job}", headers=headers)
    assert placed == set(cluster.workers)


def test_a_new_version_rolls_out_under_load(cluster, client, config, fp32):
    newer = deepcopy(config)
    newer["models"]["tiny"]["source"] = str(fp32.folder)
    newer["models"]["tiny"]["deployment"]["max_replicas"] = 1  # The next tests harm that one.
    old, before = (
        answers_now(client),
        cluster.replicas("model-tiny") | cluster.replicas("attendant"),
    )
    with load(cluster, 3) as outcomes:
        cluster.deploy(newer)
    assert client.get("/v1/models/tiny").json()["precision"] == "fp32"
    assert not before & (cluster.replicas("model-tiny") | cluster.replicas("attendant"))
    assert all(each.is_whole for each in outcomes)
    assert {each.answer for each in outcomes} <= old | answers_now(client)


def kill_the_replica(cluster, pid):
    os.kill(pid, signal.SIGKILL)


def lose_its_node(cluster, pid):
    cluster.node_of(pid).kill()


@pytest.mark.parametrize("harm", [kill_the_replica, lose_its_node])
def test_after_a_loss_each_request_gets_its_answer_or_a_503(cluster, client, harm):
    right, (pid,) = answers_now(client), cluster.replicas("model-tiny")
    document = {"text": "Take one of them. " * 3000, "target": "de", "stream": True}
    with load(cluster, 3) as outcomes, client.stream("POST", "/v1/translate", json=document) as cut:
        lines = cut.iter_lines()
        assert "delta" in next(lines)
        harm(cluster, pid)
        *_, last = filter(None, lines)
    print(f"{harm.__name__}: no answer for {longest_gap(outcomes):.1f} s")

    assert json.loads(last.removeprefix("data: "))["error"]["code"] == "replica_lost"
    for each in outcomes:
        assert each.answer in right or (
            each.ask in STREAMED and each.error["code"] == "replica_lost"
        )
    if harm is kill_the_replica:  # A lost node may take the aggregator, and the counts, with it.
        until(lambda: total(client, 'retries_total{model="tiny"}') > 0)
    cluster.settle()


def test_sigterm_drains_a_node(cluster, client):
    right, (pid,) = answers_now(client), cluster.replicas("model-tiny")
    cluster.add_nodes(1)
    node = cluster.node_of(pid)
    with load(cluster, 3) as outcomes:
        node.process.terminate()
        node.process.wait(90)
    assert {each.answer for each in outcomes} <= right
    assert pid not in cluster.replicas("model-tiny")


def test_the_requests_of_a_killed_http_replica_are_sent_again(cluster, client):
    right, (pid,) = answers_now(client), cluster.replicas("attendant")
    with load(cluster, 3) as outcomes, ThreadPoolExecutor(1) as pool:
        os.kill(pid, signal.SIGSTOP)
        storing = pool.submit(client.post, "/v1/graphs", json=GRAPH)
        time.sleep(0.5)
        os.kill(pid, signal.SIGKILL)
    print(f"The HTTP replica killed: no answer for {longest_gap(outcomes):.1f} s")
    assert {each.answer for each in outcomes if each.is_whole} <= right
    assert all(each.is_whole for each in outcomes if each.ask.name == "whole")
    assert not any(b"Timeout" in each.answer for each in outcomes)
    assert storing.result().status_code == 500  # It might have been stored, so it is not repeated.


def test_the_logs_follow_a_request_and_hold_no_text_or_key(cluster, client):
    client.post("/v1/translate", json={"text": SECRET, SECRET: 1}, headers={"X-Request-ID": "r-17"})
    line = until(lambda: re.search(r'^\{.*"r-17".*', cluster.logs(), re.M))
    assert json.loads(line[0]).items() >= {"status": 400, "tenant": "default"}.items()
    assert not re.search(f"{SECRET}|key-[12]", cluster.logs())


def test_the_probes_of_the_manifests_answer_without_a_token(cluster):
    assert httpx.get(f"{cluster.dashboard}/api/gcs_healthz").status_code == 200
    assert httpx.get(f"{cluster.url}/-/healthz").status_code == 200
    assert httpx.get(f"{cluster.dashboard}/api/serve/applications/").status_code == 401


@pytest.mark.thorough
def test_attendant_serve_and_serve_run_take_over_the_cluster(cluster, client, config, int8):
    join = [ATTENDANT, "serve", "--address", cluster.address, "--detach"]
    greedy = deepcopy(config)
    greedy["models"]["tiny"]["deployment"] |= {"min_replicas": 9, "max_replicas": 9}
    (file := cluster.folder / "attendant.yaml").write_text(json.dumps(greedy))
    refused = cluster.run(*join, "--config", file)
    assert (refused.returncode, "need 4.5 GPU" in refused.stderr) == (1, True)

    joined = cluster.run(*join, "--model", f"joined={int8.folder}")
    assert (joined.returncode, cluster.url in joined.stdout) == (0, True), joined.stderr
    until(lambda: client.get("/v1/models/joined").is_success)

    file = cluster.serve_config({"models": {"run": {"source": str(int8.folder)}}})
    ran = cluster.run(
        *QUIETLY, "serve", "run", file, "--address", cluster.address, "--non-blocking"
    )
    assert ran.returncode == 0, ran.stderr
    until(
        lambda: client.post("/v1/translate", json=WHOLE[0].body).json().get("model") == "run", 240
    )
