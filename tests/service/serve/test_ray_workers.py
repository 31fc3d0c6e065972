import psutil
import pytest
from ray._common.constants import HEAD_NODE_RESOURCE_NAME

from attendant.core import system
from attendant.core.errors import TooLargeError
from attendant.service.serve import ray_workers

MB = 2**20
VERSION_1 = "4:memory:/docker/a1\n2:cpu,cpuacct:/docker/a1\n0::/\n"
PERIOD = {"cpu/cpu.cfs_period_us": 100_000}
LIMITED = {
    "v1 container": (
        VERSION_1,
        PERIOD | {"cpu/cpu.cfs_quota_us": 350_000, "memory/memory.limit_in_bytes": 600 * MB},
    ),
    "v2 container": ("0::/\n", {"cpu.max": "350000 100000", "memory.max": 600 * MB}),
    "v2 unit in a limited slice": (
        "0::/a.slice/b.service\n",
        {
            "a.slice/cpu.max": "800000 100000",
            "a.slice/memory.max": 600 * MB,
            "a.slice/b.service/cpu.max": "350000 100000",
            "a.slice/b.service/memory.max": "max",
        },
    ),
}
UNLIMITED = {
    "v1": (
        VERSION_1,
        PERIOD | {"cpu/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": 2**63 - 4096},
    ),
    "v2": ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}),
    "none": ("", {}),
}


@pytest.fixture
def enter(tmp_path, monkeypatch):
    def lay_out(membership, files):
        for name, value in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(value))
        monkeypatch.setattr(system, "MOUNT", tmp_path)
        monkeypatch.setattr(system, "MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
        monkeypatch.setattr("os.cpu_count", lambda: 64)

    return lay_out


@pytest.mark.parametrize("name", LIMITED)
def test_a_container_limits_the_cores_and_a_fit(enter, name, monkeypatch):
    def greedy():
        raise MemoryError

    enter(*LIMITED[name])
    monkeypatch.setattr("os.nice", lambda _: 0)
    monkeypatch.setattr("resource.setrlimit", lambda *_: None)
    refusal = ray_workers._run_limited(greedy, None)
    assert (type(refusal), "300 MB" in str(refusal)) == (TooLargeError, True)
    assert system.usable_cores() == 3


@pytest.mark.parametrize("name", UNLIMITED)
def test_without_a_limit_the_machine_counts(enter, name):
    enter(*UNLIMITED[name])
    assert (system.usable_cores(), system.usable_memory()) == (64, psutil.virtual_memory().total)


def test_a_fit_keeps_off_the_head_while_another_node_lives():
    head = {"NodeID": "head", "Alive": True, "Resources": {HEAD_NODE_RESOURCE_NAME: 1}}
    lost = {"NodeID": "lost", "Alive": False, "Resources": {}}
    worker = {"NodeID": "worker", "Alive": True, "Resources": {"CPU": 4}}
    assert ray_workers.nodes_for_fits([head, lost, worker]) == ["worker"]
    assert ray_workers.nodes_for_fits([head, lost]) == ["head"]
