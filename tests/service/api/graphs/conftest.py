from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from attendant.service.api.app import make_api
from attendant.service.api.state import make_services
from attendant.service.config.sources import validate_config
from attendant.service.serve.bundles import ensure_bundles
from tests.graph_samples import ThreadWorkers, random_bundle


@pytest.fixture(scope="module")
def make_client(tmp_path_factory):
    """Replicas of one store, with a random model for each task, and without Ray."""
    folder = tmp_path_factory.mktemp("graphs")
    shapes = {"node": {}, "link": {"widths": (5, 8)}, "graph": {"head_widths": (4, 2)}}
    models = {
        task: {"source": str(random_bundle(folder / task, task=task, **shape).folder)}
        for task, shape in shapes.items()
    }
    with ExitStack() as stack:

        def make(**limits):
            config = validate_config(
                {"models": models, "limits": limits, "store": str(folder / "store")}
            )
            services = make_services(config, ensure_bundles(config), ThreadWorkers())
            return stack.enter_context(TestClient(make_api(services), "http://localhost"))

        yield make


@pytest.fixture(scope="module")
def client(make_client):
    return make_client()
