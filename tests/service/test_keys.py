import pickle

import pytest

from attendant.service.config import Config
from attendant.service.errors import StartupError
from attendant.service.keys import Keys
from attendant.service.network import check_exposure


@pytest.fixture
def keys(monkeypatch):
    def read(api, metrics=""):
        monkeypatch.setenv("ATTENDANT_API_KEYS", api)
        monkeypatch.setenv("ATTENDANT_METRICS_KEY", metrics)
        return Keys.from_environment()

    return read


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
