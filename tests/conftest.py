import os
import secrets
from pathlib import Path

import pytest
from hypothesis import settings

from attendant.export.pipeline import export_bundle
from attendant.graphs.example import write_example
from attendant.runtime.backends.kernels import library_path
from attendant.runtime.backends.variants import portable
from attendant.service.config.schema import DEFAULT_SOURCES
from attendant.service.evaluation.parallel_text import read_parallel_text
from attendant.service.serve.network import free_ports
from loadtests.server import ATTENDANT, running
from tests import programs, tiny, tiny_decoders, tiny_encoders, tiny_media
from tests.api import serving

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("ATTENDANT_")]:
            if name != "ATTENDANT_DATA":
                patch.delenv(name)
        patch.setenv("ATTENDANT_HOME", str(folder))
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield folder


@pytest.fixture(scope="session")
def kernels():
    if not library_path():
        pytest.skip("the kernels were not built, or this processor cannot run them")


@pytest.fixture(params=["native", "portable"])
def form(request):
    """Turns an int8 bundle into each of its graph variants."""
    if request.param == "portable":
        return portable
    request.getfixturevalue("kernels")
    return lambda bundle: bundle


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("ATTENDANT_DATA"):
        pytest.skip("ATTENDANT_DATA is not set")
    return Path(os.environ["ATTENDANT_DATA"])


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """The example graph's files, as an upload takes them."""
    nodes, edges = write_example(tmp_path_factory.mktemp("example"))
    return {"nodes": nodes.read_bytes(), "edges": edges.read_bytes()}


@pytest.fixture(scope="session")
def newstest(data):
    stem = data / "wmt14" / "newstest2014.en-de"
    return read_parallel_text(Path(f"{stem}.en"), Path(f"{stem}.de"))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints") / "Tiny"
    return tiny.save_checkpoint(folder, feed_forward_proj="gated-gelu", tie_word_embeddings=False)


@pytest.fixture(scope="session")
def reference(checkpoint):
    return tiny.load_reference(checkpoint)


@pytest.fixture(scope="session")
def fp32(checkpoint, tmp_path_factory):
    return export_bundle(str(checkpoint), tmp_path_factory.mktemp("fp32"), precision="fp32").bundle


@pytest.fixture(scope="session")
def int8(checkpoint, tmp_path_factory):
    return export_bundle(str(checkpoint), tmp_path_factory.mktemp("int8"), precision="int8").bundle


@pytest.fixture(scope="session")
def server(home):
    """`attendant serve` with its default models, exported on the way, and a short queue."""
    (port,) = free_ports(1)
    with running([ATTENDANT, "serve"], port, {"ATTENDANT_LIMITS_QUEUE_REQUESTS": "48"}) as started:
        yield started


@pytest.fixture(scope="session")
def t5(home):
    """The API over the real t5-small, without Ray. It shares its bundle with `server`."""
    with serving({"t5-small": {"source": DEFAULT_SOURCES["t5-small"]}}) as client:
        yield client


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with programs.seaweed(tmp_path_factory.mktemp("s3")) as bucket:
        yield bucket


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    """An empty store of each kind."""
    if request.param == "folder":
        return str(tmp_path / "store")
    return f"{request.getfixturevalue('s3')}/{secrets.token_hex(4)}"


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return tiny_decoders.save_checkpoint(tmp_path_factory.mktemp("checkpoints") / "Llama")


@pytest.fixture(scope="session")
def llama_reference(llama):
    return tiny_decoders.load_reference(llama)


@pytest.fixture(scope="session")
def llama_fp32(llama, tmp_path_factory):
    return export_bundle(str(llama), tmp_path_factory.mktemp("fp32"), precision="fp32").bundle


@pytest.fixture(scope="session")
def llama_int8(llama, tmp_path_factory):
    return export_bundle(str(llama), tmp_path_factory.mktemp("int8"), precision="int8").bundle


@pytest.fixture(scope="session")
def for_cuda(checkpoint, tmp_path_factory):
    """Until it is given another device, it runs on the CPU."""
    return export_bundle(str(checkpoint), tmp_path_factory.mktemp("cuda"), device="cuda").bundle


@pytest.fixture(scope="session")
def llama_for_cuda(llama, tmp_path_factory):
    return export_bundle(str(llama), tmp_path_factory.mktemp("cuda"), device="cuda").bundle


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    return tiny_encoders.Shelf(tmp_path_factory.mktemp("encoders"))


@pytest.fixture(scope="session")
def media(tmp_path_factory):
    return tiny_media.Shelf(tmp_path_factory.mktemp("media"))


@pytest.fixture(scope="session")
def showroom(tmp_path_factory, media):
    """A real server with tiny models for tasks that `server` lacks. Its key is `open-sesame`."""
    folder = tmp_path_factory.mktemp("showroom")
    shelf = tiny_encoders.Shelf(folder, max_position_embeddings=256)
    models = [f"--model={name}={shelf.bundle(name).folder}" for name, *_ in shelf.MODELS[:7]]
    models += [f"--model={name}={media.bundle(name).folder}" for name in media.MODELS]
    environment = {"ATTENDANT_API_KEYS": "open-sesame", "ATTENDANT_STORE": str(folder / "store")}
    with running([ATTENDANT, "serve", *models], free_ports(1)[0], environment) as started:
        yield started


@pytest.fixture(scope="session")
def mixtral(tmp_path_factory):
    return tiny_decoders.save_checkpoint(
        tmp_path_factory.mktemp("checkpoints") / "Mixtral", "mixtral"
    )


@pytest.fixture(scope="session")
def rows_for_cuda(mixtral, tmp_path_factory):
    """A decoder whose cache on a GPU has rows, and no pages."""
    return export_bundle(str(mixtral), tmp_path_factory.mktemp("cuda"), device="cuda").bundle
