import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from attendant.core.errors import (
    ConflictError,
    NotFoundError,
    StoreError,
    TooLargeError,
    UnavailableError,
)
from attendant.service.config.schema import Config
from attendant.service.store import jobs, store
from attendant.service.store.jobs import StoredJob, sweep_jobs
from attendant.service.store.records import GraphRecord, JobResult, ModelRecord, new_id
from attendant.service.store.store import Store, open_store


@pytest.fixture
def replicas(place):
    return [open_store(Config(store=place, limits={"store_bytes": 1000})) for _ in range(2)]


@pytest.fixture
def blob(tmp_path):
    def make(content):
        (folder := tmp_path / secrets.token_hex(4)).mkdir()
        (folder / "data").write_bytes(content)
        return folder

    return make


def graph_record():
    sizes = {"node_count": 1, "edge_count": 0, "directed": False, "graph_column": None}
    return GraphRecord(tenant="default", id=new_id("graph"), columns=[], warnings=[], **sizes)


def model_record(name):
    return ModelRecord(
        tenant="default",
        name=name,
        version=new_id("model"),
        task="node",
        classes=[],
        features=[],
        validation=None,
    )


def content_of(replica, name):
    with replica.blob(name) as folder:
        return (folder / "data").read_bytes()


def blobs(replica):
    return {entry.key.split("/")[-2] for entry in replica.objects.entries(replica.key("blobs"))}


def test_what_one_replica_keeps_another_finds(replicas, blob):
    one, other = replicas
    records = [graph_record() for _ in range(3)]
    for record in records:
        one.add_graph(record, blob(record.id.encode()))
    assert list(other.graphs(records[0].id)) == records[1:]
    assert content_of(other, records[2].id) == records[2].id.encode()
    other.delete_graph(records[2].id)
    with pytest.raises(NotFoundError):
        one.graph(records[2].id)
    assert blobs(one) == {record.id for record in records[:2]}
    assert not list(Store(one.objects, 1000, "another-tenant").graphs(""))


def test_a_name_goes_to_one_of_those_who_race_for_it(replicas, blob):
    def publish(index):
        try:
            replicas[index % 2].publish_model(
                record := model_record("m"), blob(b"x"), replace=False
            )
        except ConflictError:
            return None
        return record

    with ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, pool.map(publish, range(6)))
    assert (replicas[0].models(), blobs(replicas[0])) == ([winner], {winner.version})
    replicas[1].publish_model(newer := model_record("m"), blob(b"y"), replace=True)
    assert (replicas[0].model("m"), blobs(replicas[0])) == (newer, {newer.version})


def test_the_quota_holds_and_deleting_frees_space(replicas, blob):
    one, other = replicas
    one.add_graph(first := graph_record(), blob(bytes(600)))
    with pytest.raises(TooLargeError, match="quota of 1,000"):
        other.add_graph(graph_record(), blob(bytes(600)))
    one.delete_graph(first.id)
    other.add_graph(second := graph_record(), blob(bytes(600)))
    assert blobs(one) == {second.id}


def test_the_sweep_takes_only_old_blobs_that_nothing_names(replicas, blob, monkeypatch):
    one = replicas[0]
    one.add_graph(graph := graph_record(), blob(b"g"))
    one.publish_model(model := model_record("m"), blob(b"m"), replace=False)
    one.objects.upload(one.key("blobs", "orphan"), blob(b"o"))
    one.sweep()
    assert "orphan" in blobs(one)
    monkeypatch.setattr(store, "ORPHAN_S", -5)
    one.sweep()
    assert blobs(one) == {graph.id, model.version}


def test_a_job_whose_lease_runs_out_says_so(replicas, monkeypatch):
    job, seen = (StoredJob(replica, "job-" + "0" * 24) for replica in replicas)
    job.renew(0)
    job.report(0.5)
    assert (seen.state().progress, seen.state().end) == (0.5, None)
    monkeypatch.setattr(jobs, "LEASE_S", -1)
    job.renew(0)
    assert seen.state().end.error.code == "job_interrupted"
    seen.cancel()
    assert (job.end().status, job.is_wanted()) == ("failed", False)
    monkeypatch.setattr(jobs, "RETENTION_S", -5)
    sweep_jobs(job.store)
    with pytest.raises(NotFoundError):
        seen.state()


@pytest.mark.parametrize("dies_in", ["publish_model", "finish"])
@pytest.mark.parametrize("then", ["nothing", "replaced", "deleted"])
def test_a_job_has_succeeded_exactly_if_its_model_was_served(tmp_path, blob, dies_in, then):
    one = open_store(Config(store=str(tmp_path / "store")))
    result = JobResult(validation=None, features=[], warnings=[])

    def fit(job, record):
        job.begin()
        job.publish(record, blob(b"m"), True, result)

    def die(dying, *_):
        if dying in (one, job):
            raise KeyboardInterrupt

    fit(StoredJob(one, new_id("job")), model_record("m"))
    job, record = StoredJob(one, new_id("job")), model_record("m")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jobs, "LEASE_S", -1)
        patch.setattr(Store if dies_in == "publish_model" else StoredJob, dies_in, die)
        with pytest.raises(KeyboardInterrupt):
            fit(job, record)
    was_served = one.model("m").version == record.version
    if then == "replaced":
        fit(StoredJob(one, new_id("job")), model_record("m"))
    elif then == "deleted":
        jobs.settle_job_of(one, "m")
        one.delete_model("m")
    assert was_served == (dies_in == "finish")
    assert job.state().end.status == ("succeeded" if was_served else "failed")


def test_the_sweep_spares_the_bundle_of_a_damaged_record(replicas, blob, monkeypatch):
    one = replicas[0]
    one.publish_model(model := model_record("m"), blob(b"m"), replace=False)
    (entry,) = one.objects.entries(one.key("models"))
    one.objects.write(entry.key, b"{")
    monkeypatch.setattr(store, "ORPHAN_S", -5)
    one.sweep()
    assert blobs(one) == {model.version}
    one.delete_model("m")
    one.sweep()
    assert not blobs(one)


def test_a_newer_record_is_not_misread(replicas):
    one, name = replicas[0], new_id("graph")
    one.objects.write(
        one.key("graphs", f"{name}.json"), json.dumps({"format_version": 99}).encode()
    )
    with pytest.raises(UnavailableError, match="upgrade"):
        one.graph(name)


@pytest.mark.parametrize("name", ["../models/x", "", "graph-1\0", "x" * 5000])
def test_an_id_is_never_a_path(replicas, name):
    with pytest.raises(NotFoundError):
        replicas[0].graph(name)


def test_a_sound_store_passes_the_check_and_keeps_nothing_of_it(place, replicas):
    store.check_store(Config(store=place))
    assert not replicas[0].objects.entries("probes")


def test_a_bucket_that_is_not_there_is_a_store_error(s3):
    with pytest.raises(StoreError):
        open_store(Config(store="s3://absent")).names("models")
