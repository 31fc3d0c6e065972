import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from attendant.core.errors import BundleError, ExportError, StartupError
from attendant.runtime.bundles import Bundles
from attendant.service.config.schema import Config
from attendant.service.serve.bundles import fetch_bundles, share_bundles
from attendant.service.store import bundles
from attendant.service.store.bundles import BundleSource, BundleStore
from attendant.service.store.records import ExportLease
from attendant.service.store.store import open_store
from tests.programs import until


@pytest.fixture
def stores(place, monkeypatch):
    monkeypatch.setattr(bundles, "POLL_S", 0.05)
    return [BundleStore(open_store(Config(store=place))) for _ in range(3)]


def test_of_three_who_want_a_model_one_exports_it(stores, int8, monkeypatch):
    exports, waiting = [], set()

    def sleep(seconds):
        waiting.add(threading.get_ident())
        time.sleep(seconds)

    def let_the_others_look_again():
        for _ in range(2):
            waiting.clear()
            until(lambda: len(waiting) == 2)

    def export():
        """Lasts longer than a lease, which therefore has to be renewed."""
        exports.append(clock.now)
        clock.now = 0.2
        until(
            lambda: stores[0].store.read(ExportLease, "bundles/leases/tiny/0.json").lease_end > 0.4
        )
        let_the_others_look_again()
        clock.now = 0.4
        let_the_others_look_again()
        return int8

    clock = SimpleNamespace(now=0, time=lambda: clock.now, sleep=sleep)
    monkeypatch.setattr(bundles, "time", clock)
    monkeypatch.setattr(bundles, "LEASE_S", 0.3)
    with ThreadPoolExecutor(3) as pool:
        blobs = set(pool.map(lambda each: each.ensure(BundleSource("tiny", export)), stores))
    assert (len(exports), len(blobs)) == (1, 1)
    assert stores[0].describe(*blobs).manifest == int8.manifest


def test_another_takes_over_from_an_exporter_that_failed_or_died(stores, int8):
    def fail():
        raise ExportError("no")

    with pytest.raises(ExportError):
        stores[0].ensure(BundleSource("tiny", fail))
    stores[0].store.objects.create("bundles/leases/tiny/1.json", bundles._lease(0.3))
    blob = stores[1].ensure(BundleSource("tiny", lambda: int8))
    assert stores[2].ensure(BundleSource("tiny", fail)) == blob


def test_a_node_fetches_only_what_it_runs_and_checks_it(place, int8, fp32, tmp_path, monkeypatch):
    models = {"one": {"source": str(int8.folder)}, "other": {"source": str(fp32.folder)}}
    config = Config(store=place, models=models)
    shared = share_bundles(config)
    monkeypatch.setenv("ATTENDANT_HOME", str(tmp_path / "node"))
    folder = fetch_bundles(config, shared, ["one"]).by_name["one"].folder
    assert list(tmp_path.glob("node/fetched/*/weights.bin")) == [folder / "weights.bin"]
    assert (folder / "weights.bin").read_bytes() == (int8.folder / "weights.bin").read_bytes()

    open_store(config).objects.write(f"bundles/blobs/{shared.blobs['other']}/weights.bin", b"cut")
    with pytest.raises(BundleError, match="checksum"):
        fetch_bundles(config, shared, ["other"])
    assert len(list(tmp_path.glob("node/fetched/*/weights.bin"))) == 1


def test_without_a_store_a_node_that_lacks_the_folder_says_so(int8, tmp_path):
    elsewhere = Bundles({"tiny": replace(int8, folder=tmp_path / "elsewhere")}, {})
    with pytest.raises(StartupError, match="set store"):
        fetch_bundles(Config(), elsewhere, ["tiny"])
