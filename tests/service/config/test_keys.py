import pickle

import pytest

from attendant.core.errors import StartupError
from attendant.service.config.keys import Keys, NodeKeys
from attendant.service.config.schema import Config
from attendant.service.serve.network import check_exposure


@pytest.fixture
def keys(monkeypatch):
    def read(api, metrics=""):
        monkeypatch.setenv("ATTENDANT_API_KEYS", api)
        monkeypatch.setenv("ATTENDANT_METRICS_KEY", metrics)
        return Keys.from_environment()

    return read


def test_a_replica_has_its_nodes_keys_and_never_none_in_place_of_some(keys):
    before, built = keys("old,kept"), pickle.loads(pickle.dumps(NodeKeys(required=True)))
    keys("kept")
    assert [built.read().tenant_of(key) for key in (b"old", b"kept")] == [None, "default"]
    keys("")
    with pytest.raises(StartupError, match="this node has none"):
        built.read()
    locked = built.reread(before)
    assert not any(locked.tenant_of(key) or locked.opens_metrics(key) for key in (b"", b"kept"))


def test_a_file_takes_the_variables_place_and_may_not_be_empty(keys, tmp_path, monkeypatch):
    (file := tmp_path / "keys").write_text("acme:new\n")
    monkeypatch.setenv("ATTENDANT_API_KEYS_FILE", str(file))
    assert list(map(keys("old").tenant_of, (b"old", b"new"))) == [None, "acme"]
    file.write_text("")
    with pytest.raises(StartupError, match="holds no key"):
        keys("old")


def test_each_key_names_its_tenant(keys):
    read = keys(" sesame , acme:old,acme: new:er\r\n,")
    given = [b"sesame", b"old", b"new:er", b"acme:old", b"sesam", b""]
    assert list(map(read.tenant_of, given)) == ["default", "acme", "acme", None, None, None]
    assert b"sesame" not in pickle.dumps(read)


@pytest.mark.parametrize(
    ("api", "metrics"),
    [
        (" , ", ""),
        ("acme:", ""),
        ("../up:sesame", ""),
        ("Acme:sesame", ""),
        ("open sesame", ""),
        ("sésame", ""),
        ("one:sesame,other:sesame", ""),
        ("sesame", "sesame"),
        ("sesame", " "),
    ],
)
def test_a_mistake_stops_the_start_and_quotes_no_key(keys, api, metrics):
    with pytest.raises(StartupError, match="ATTENDANT_") as refusal:
        keys(api, metrics)
    assert "same" not in str(refusal.value)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "10.0.0.1", "serve.internal"])
def test_beyond_loopback_it_takes_a_key_or_the_flag(keys, host):
    with pytest.raises(StartupError, match="ATTENDANT_API_KEYS"):
        check_exposure(host, Config(), keys("", "for-metrics-only"))
    check_exposure(host, Config(), keys("sesame"))
    check_exposure(host, Config(allow_unauthenticated=True), keys(""))
