import asyncio
import math
from dataclasses import dataclass

import pytest

from attendant.core.errors import InvalidRequestError
from attendant.core.metrics import Metrics
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.service.config.sources import validate_config
from attendant.service.serve.bundles import ensure_bundles
from attendant.service.tasks import registry
from attendant.service.tasks.model import Task, TaskRequest


@dataclass(frozen=True, kw_only=True)
class ContextRequest(TaskRequest):
    pass


def load(model):
    async def answer(request):
        yield model.name, model.engine.context

    return answer


@pytest.fixture
def models(int8, llama_int8, monkeypatch):
    """With one more task, which only decoders can do."""
    task = Task(ContextRequest, lambda n, c, b: ["context"] * (b.manifest.kind == "decoder"), load)
    monkeypatch.setattr(registry, "TASKS", (*registry.TASKS, task))
    sources = {"t5": int8.folder, "llama": llama_int8.folder}
    config = validate_config({"models": {name: {"source": str(s)} for name, s in sources.items()}})
    loaded = registry.ModelRegistry(config, ensure_bundles(config), CoreLimiter(1), Metrics(), {})
    yield loaded
    loaded.close()


def test_a_model_gets_a_handler_only_for_what_it_can_do(models):
    handled = {
        name: {request.__name__ for request in model.host.handlers}
        for name, model in models.models.items()
    }
    assert handled["t5"] - handled["llama"] == {"TranslationRequest"}
    assert handled["llama"] - handled["t5"] == {"ContextRequest"}


def test_a_new_task_is_one_entry(models):
    model = models.find(None, "context")
    assert asyncio.run(model.answer(ContextRequest(deadline=math.inf))) == ("llama", model.context)
    with pytest.raises(InvalidRequestError, match="served for context: llama"):
        models.find("t5", "context")
