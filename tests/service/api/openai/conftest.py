from dataclasses import replace

import openai
import pytest
from fastapi.testclient import TestClient

from attendant.runtime.bundle.transformer import Chat
from attendant.runtime.engine.sampler import Sampler
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.api.app import make_api
from attendant.service.api.state import make_services
from attendant.service.config.sources import validate_config
from attendant.service.serve.bundles import ensure_bundles
from tests.chat_templates import TEMPLATES
from tests.graph_samples import ThreadWorkers
from tests.tiny_decoders import END


@pytest.fixture(scope="module")
def tools_http(llama_int8):
    """One tiny model, as `thinker` with a template that has tools and reasoning, and as `plain`."""
    source = {"source": str(llama_int8.folder)}
    config = validate_config({"models": {"thinker": source, "plain": source}})
    bundles = ensure_bundles(config)
    bundle = bundles.by_name["thinker"]
    manifest = bundle.manifest.model_copy(
        update={"chat": Chat(template=TEMPLATES["tagged"], tokens={})}
    )
    bundles.by_name["thinker"] = replace(bundle, manifest=manifest)
    services = make_services(config, bundles, ThreadWorkers())
    with TestClient(make_api(services), "http://localhost") as http:
        yield http
    services.registry.close()


@pytest.fixture(scope="module")
def sdk(tools_http):
    return openai.OpenAI(
        base_url=f"{tools_http.base_url}/v1",
        api_key="none",
        http_client=tools_http,
        max_retries=0,
        _strict_response_validation=True,
    )


@pytest.fixture
def writes(monkeypatch, llama_int8):
    """Make the model write a text, and then end. Any grammar still has to accept each token."""

    def write(text):
        ids = [*Vocabulary(llama_int8).encode(text, marks=False), END]
        monkeypatch.setattr(Sampler, "_choose", lambda self, prediction: ids[self._length])
        return ids

    return write
