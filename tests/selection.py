"""Which tests run, and which of them share a process when several run side by side."""

import os

import pytest

# They use the default models' bundles, which take a minute to export.
WITH_THE_SERVER = {"test_real_decoders.py", "test_real_speech.py"}


def pytest_addoption(parser):
    parser.addoption(
        "--thorough", action="store_true", help="also the slowest tests, and larger samples"
    )
    parser.addoption("--screenshots", metavar="DIR", help="keep pictures of the playground there")


def pytest_configure(config):
    if config.getoption("numprocesses"):  # PyTorch's threads spin while they wait for a core.
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def thorough(pytestconfig):
    return pytestconfig.getoption("thorough")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A file stays together, and so do all that need the server. The longest groups start first."""
    served = {item.path for item in items if {"server", "t5"} & {*item.fixturenames}}
    served |= {item.path for item in items if item.path.name in WITH_THE_SERVER}
    for item in items:
        group = "server" if item.path in served else f"{item.path.parent.name}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
        if item.get_closest_marker("thorough") and not config.getoption("thorough"):
            item.add_marker(pytest.mark.skip("it runs with --thorough"))
    items.sort(key=lambda item: (item.path not in served, "cluster" not in item.fixturenames))


def pytest_make_parametrize_id(val):
    """An archive holds the time, and all processes have to give a test the same name."""
    return "bytes" if isinstance(val, bytes) else None
