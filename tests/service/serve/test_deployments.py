import pytest

from attendant.core.errors import StartupError
from attendant.runtime.bundles import Bundles
from attendant.service.config.schema import Config
from attendant.service.serve import deployments


def check(monkeypatch, *wanted):
    nodes = [{"Alive": True, "Resources": {"CPU": 2}}]
    monkeypatch.setattr(deployments.ray, "nodes", lambda: nodes)
    monkeypatch.setattr(deployments, "_may_grow", lambda: False)
    models = {f"m{at}": {"source": "s", "deployment": each} for at, each in enumerate(wanted)}
    deployments.check_cluster_capacity(Config(models=models), Bundles({}, {}))


@pytest.mark.parametrize(
    ("wanted", "said"),
    [
        ([{"num_cpus": 3}], "m0 needs 3 CPU, and the most on any node is 2"),
        ([{"num_gpus": 0.5}], "0.5 GPU"),
        ([{"min_replicas": 3}], "need 3 CPU, and there are 2"),
        ([{"num_cpus": 2}, {"min_replicas": 0}], "never start from zero"),
    ],
)
def test_a_config_that_could_never_be_placed_is_refused(monkeypatch, wanted, said):
    check(monkeypatch, {}, {"min_replicas": 0}, {"min_replicas": 0})  # These two take turns.
    with pytest.raises(StartupError, match=said):
        check(monkeypatch, *wanted)


def test_a_stopping_replica_waits_for_the_longest_recording(media, int8):
    class Replica: ...

    def waits(bundle):
        config = Config(models={"m": {"source": "s"}}, limits={"media_seconds": 7200})
        made = deployments.make_deployment(Replica, "m", config, Bundles({"m": bundle}))
        return made._deployment_config.graceful_shutdown_timeout_s

    assert (waits(int8), waits(media.bundle("whisper", "int8"))) == (305, 7505)
