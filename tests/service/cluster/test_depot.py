import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from attendant.export.errors import BundleError, ExportError
from attendant.service.bundles import Bundles, Wanted
from attendant.service.cluster import depot
from attendant.service.cluster.depot import Depot, fetch_bundles, share_bundles
from attendant.service.config import Config
from attendant.service.errors import StartupError
from attendant.service.store.store import open_store


@pytest.fixture
def depots(place, monkeypatch):
    monkeypatch.setattr(depot, "POLL_S", 0.05)
    # SeaweedFS holds up writes to one key for a second each.
    monkeypatch.setattr(depot, "LEASE_S", 9 if place.startswith("s3") else 2)
    return [Depot(open_store(Config(store=place))) for _ in range(3)]


def test_of_three_who_want_a_model_one_exports_it(depots, int8):
    exports = []

    def export():
        exports.append(time.sleep(depot.LEASE_S + 0.5))  # So the lease has to be renewed.
        return int8

    with ThreadPoolExecutor(3) as pool:
        blobs = set(pool.map(lambda each: each.provide(Wanted("tiny", export)), depots))
    assert (len(exports), len(blobs)) == (1, 1)
    assert depots[0].outline(*blobs).manifest == int8.manifest


def test_another_takes_over_from_an_exporter_that_failed_or_died(depots, int8):
    def fail():
        raise ExportError("no")

    with pytest.raises(ExportError):
        depots[0].provide(Wanted("tiny", fail))
    depots[0].store.objects.create("bundles/leases/tiny/1.json", depot._lease(0.3))
    blob = depots[1].provide(Wanted("tiny", lambda: int8))
    assert depots[2].provide(Wanted("tiny", fail)) == blob


def test_a_node_fetches_only_what_it_runs_and_checks_it(place, int8, fp32, tmp_path, monkeypatch):
    models = {"one": {"source": str(int8.folder)}, "other": {"source": str(fp32.folder)}}
    config = Config(store=place, models=models)
    shared = share_bundles(config)
    monkeypatch.setenv("ATTENDANT_HOME", str(tmp_path / "node"))
    folder = fetch_bundles(config, shared, ["one"]).text["one"].folder
    assert list(tmp_path.glob("node/fetched/*/weights.bin")) == [folder / "weights.bin"]
    assert (folder / "weights.bin").read_bytes() == (int8.folder / "weights.bin").read_bytes()

    open_store(config).objects.write(f"bundles/blobs/{shared.blobs['other']}/weights.bin", b"cut")
    with pytest.raises(BundleError, match="checksum"):
        fetch_bundles(config, shared, ["other"])
    assert len(list(tmp_path.glob("node/fetched/*/weights.bin"))) == 1


def test_without_a_store_a_node_that_lacks_the_folder_says_so(int8, tmp_path):
    bundles = Bundles({"tiny": replace(int8, folder=tmp_path / "elsewhere")}, {})
    with pytest.raises(StartupError, match="set store"):
        fetch_bundles(Config(), bundles, ["tiny"])
