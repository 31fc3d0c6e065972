from contextlib import ExitStack

import pytest

from tests.api import serving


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
            config = {"models": models, "limits": limits, **(settings or {})}
            return stack.enter_context(serving(**config))

        yield make


@pytest.fixture(scope="module")
def client(make_client):
    return make_client()
