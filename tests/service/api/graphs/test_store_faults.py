"""A store that is full, or in which something is damaged."""

import errno
import shutil
from pathlib import Path

import pytest

from attendant.core.errors import BundleError, GraphError
from attendant.service.api.errors import describe
from attendant.service.store import folder, jobs
from attendant.service.store.jobs import StoredJob
from attendant.service.store.records import JobEnd, JobResult, ModelRecord, new_id
from attendant.service.store.store import CHECKSUMS
from attendant.service.tasks.graphs import fitting
from tests.graph_samples import finished, random_arrays, random_bundle

NODES = "/v1/graphs/classify-nodes"
RESULT = JobResult(validation=None, features=[], warnings=[])


@pytest.fixture
def store(client):
    return client.app.state.services.store


@pytest.fixture
def root(store):
    return store.objects.root / store.key()


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return random_bundle(tmp_path_factory.mktemp("bundle") / "random").folder


def upload(client):
    return client.post("/v1/graphs", files={"file": random_arrays(40).npz()})


def publish(store, name, bundle, copy):
    shape = {"task": "node", "classes": [], "features": [], "validation": None}
    record = ModelRecord(tenant=store.tenant, name=name, version=new_id("model"), **shape)
    store.publish_model(record, shutil.copytree(bundle, copy / name), replace=True)
    return record


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def flip_a_bit(file):
    data = file.read_bytes()
    file.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def truncate_without_checksums(file):
    (file.parent / CHECKSUMS).unlink()
    truncate(file)


def lose_the_folder(file):
    shutil.rmtree(file.parent)


HARMS = [truncate, flip_a_bit, Path.unlink, truncate_without_checksums, lose_the_folder]


def assert_names(response, name):
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (409, "store_damaged")
    assert name in error["message"]
    assert "/" not in error["message"]


def test_a_damaged_graph_record_is_named_and_the_rest_are_listed(client, root):
    start, first, damaged, last = (upload(client).json()["id"] for _ in range(4))
    truncate(root / "graphs" / f"{damaged}.json")
    page = client.get("/v1/graphs", params={"after": start, "limit": 2}).json()
    assert ([each["id"] for each in page["data"]], page["damaged"]) == ([first, last], [damaged])
    assert_names(client.get(f"/v1/graphs/{damaged}"), damaged)
    assert client.delete(f"/v1/graphs/{damaged}").status_code == 200
    assert not list(root.rglob(f"{damaged}*"))


@pytest.mark.parametrize("name", ["columns.arrow", "edges_indices.npy", "graph.json"])
@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_table_is_named(client, make_client, root, harm, name):
    graph = upload(make_client()).json()["id"]
    harm(root / "blobs" / graph / name)
    assert_names(client.post(NODES, json={"model": "node", "graph": graph}), graph)
    assert_names(client.post(f"/v1/graphs/{graph}/fit", json={"name": "m"}), graph)
    assert client.delete(f"/v1/graphs/{graph}").status_code == 200


@pytest.mark.parametrize("harm", [*HARMS, None])
def test_a_damaged_model_is_named_and_the_rest_are_listed(
    client, store, root, bundle, tmp_path, harm
):
    publish(store, "sound", bundle, tmp_path)
    record = publish(store, "harmed", bundle, tmp_path)
    if harm:
        harm(root / "blobs" / record.version / "send_0.onnx")
    else:
        truncate(next(file for file in root.glob("models/*") if "harmed" in file.read_text()))
    graph = upload(client).json()["id"]
    assert_names(client.post(NODES, json={"model": "harmed", "graph": graph}), "harmed")
    assert client.post(NODES, json={"model": "sound", "graph": graph}).status_code == 200
    assert "sound" in [card["id"] for card in client.get("/v1/models").json()["data"]]
    assert client.delete("/v1/models/harmed").status_code == 200
    assert client.get("/v1/models/harmed").status_code == 404


def test_blobs_without_checksums_open(client, store, root, bundle, tmp_path):
    graph, model = upload(client).json()["id"], publish(store, "first", bundle, tmp_path)
    for blob in (graph, model.version):
        (root / "blobs" / blob / CHECKSUMS).unlink()
    answer = client.post(NODES, json={"model": "first", "graph": graph}).json()
    assert len(answer["predictions"]) == 40


@pytest.mark.parametrize("name", ["jobs/{}.json", "job-ends/{}.json", "blobs/{}/predictions"])
def test_a_damaged_job_is_named(client, store, root, tmp_path, name):
    (job := StoredJob(store, new_id("job"))).begin()
    (output := tmp_path / "output").mkdir()
    (output / "predictions").write_text("[]")
    with store.new_blob(job.id, output):
        job.finish(JobEnd(tenant=store.tenant, status="succeeded", result=RESULT, output="json"))
    truncate(root / name.format(job.id))
    assert_names(client.get(f"/v1/jobs/{job.id}"), job.id)
    assert client.delete(f"/v1/jobs/{job.id}").status_code == 200
    assert not list(root.rglob(f"{job.id}*"))


@pytest.fixture
def fill(root, monkeypatch):
    """Once called, the store's volume holds no more bytes than it does then."""

    def used():
        return sum(file.stat().st_size for file in root.rglob("*") if file.is_file())

    def fill_up():
        room = used()

        def flush(path):
            if used() > room:
                raise OSError(errno.ENOSPC, "No space left on device", str(path))

        monkeypatch.setattr(folder, "_flush", flush)

    return fill_up


def test_a_full_store_refuses_more_and_can_be_emptied(client, store, root, fill, monkeypatch):
    graph = upload(client).json()["id"]
    monkeypatch.setattr(jobs, "LEASE_S", -1)
    (orphan := StoredJob(store, new_id("job"))).renew(0)
    before = set(root.glob("blobs/*"))
    fill()
    for response in (upload(client), client.post(f"/v1/graphs/{graph}/fit", json={"name": "m"})):
        assert (response.status_code, response.json()["error"]["code"]) == (503, "disk_full")
    assert set(root.glob("blobs/*")) == before
    assert client.get(f"/v1/jobs/{orphan.id}").json()["error"]["code"] == "job_interrupted"
    assert client.delete(f"/v1/graphs/{graph}").status_code == 200
    assert client.post("/v1/graphs", json={"nodes": ["a"]}).status_code == 201


def test_a_job_says_that_the_store_filled_while_it_ran(client, fill, monkeypatch):
    def train(fit, job, scratch):
        fill()
        job.report(0.5)

    monkeypatch.setattr(fitting, "_train", train)
    job = client.post(f"/v1/graphs/{upload(client).json()['id']}/fit", json={"name": "m"}).json()
    ended = finished(client, job)
    assert (ended["status"], ended["error"]["code"]) == ("failed", "disk_full")


@pytest.mark.parametrize(
    "failure",
    [
        shutil.Error([("/a", "/b", "[Errno 28] No space left on device: '/b'")]),
        OSError("800000 requested and 4096 written"),
        OSError(errno.EDQUOT, "Disk quota exceeded"),
    ],
)
def test_a_full_disk_is_known_in_any_librarys_words(failure):
    (blamed := GraphError("the file is no valid gzip")).__context__ = failure
    assert [describe(each)[1].error.code for each in (failure, blamed)] == ["disk_full"] * 2


def test_no_message_shows_a_folder_of_the_server(home):
    def message(error):
        return describe(error)[1].error.message

    assert message(BundleError("the bundle /srv/a/b is damaged")) == "the bundle b is damaged"
    assert message(GraphError(f"cannot read '{home}/scratch/7/nodes'")) == "cannot read 'nodes'"
    assert message(GraphError("GET /v1/graphs lists them")) == "GET /v1/graphs lists them"
