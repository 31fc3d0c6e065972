from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from attendant.service.api.app import make_api
from attendant.service.api.state import make_services
from attendant.service.config.sources import validate_config
from attendant.service.serve.bundles import ensure_bundles
from tests.graph_samples import ThreadWorkers


@pytest.fixture(scope="module")
def make_client(int8, fp32):
    """The API over two tiny models, without Ray."""
    models = {
        "tiny": {"source": str(int8.folder)},
        "dutch": {"source": str(fp32.folder), "languages": ["nl-de"], "prompt": "Dutch: "},
    }
    for model in models.values():
        model["quality_checks"] = False  # All that random weights write is invented.
    with ExitStack() as stack:

        def make(settings=None, **limits):
            config = validate_config({"models": models, "limits": limits, **(settings or {})})
            services = make_services(config, ensure_bundles(config), ThreadWorkers())
            stack.callback(services.registry.close)
            return stack.enter_context(TestClient(make_api(services), "http://localhost"))

        yield make


@pytest.fixture(scope="module")
def client(make_client):
    return make_client()
