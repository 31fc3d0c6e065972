"""The API over some models, in this process and without Ray."""

from contextlib import contextmanager

from fastapi.testclient import TestClient

from attendant.service.api.app import make_api
from attendant.service.api.state import make_services
from attendant.service.config.sources import validate_config
from attendant.service.serve.bundles import ensure_bundles
from tests.graph_samples import ThreadWorkers


@contextmanager
def serving(models, **settings):
    config = validate_config({"models": models, **settings})
    services = make_services(config, ensure_bundles(config), ThreadWorkers())
    try:
        with TestClient(make_api(services), "http://localhost") as client:
            yield client
    finally:
        services.registry.close()
