import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from attendant.core.errors import EngineError, InvalidRequestError, QueueFullError, UnavailableError
from attendant.core.metrics import EngineMetrics, Metrics
from attendant.runtime.backends.kv_cache import RowKVCache
from attendant.runtime.backends.onnx_backend import OnnxBackend
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.engine.engine import Engine
from attendant.runtime.engine.pool import EngineOptions
from attendant.runtime.engine.request import Prompt, SearchOptions
from tests.decoding import Workers, decode
from tests.programs import until
from tests.tiny import random_sources


@pytest.fixture
def engine(int8):
    options = EngineOptions(threads=2, max_requests=2, max_rows=8, cache_mb=1)
    engine = Engine(int8, options, CoreLimiter(2), EngineMetrics(Metrics(), "test"))
    yield engine
    engine.close()


def collect(engine, sources, beam_size=1):
    async def run():
        prompts = [Prompt(source, (0,), 24) for source in sources]
        return [result async for result in engine.decode(prompts, SearchOptions(beam_size))]

    return asyncio.run(asyncio.wait_for(run(), 30))


def test_results_come_in_the_order_of_the_prompts(engine, int8):
    sources = random_sources(20)
    assert collect(engine, sources) == decode(Workers(int8), sources)


def test_the_queue_is_bounded(engine):
    with engine.queue.slot():
        with engine.queue.slot(), pytest.raises(QueueFullError), engine.queue.slot():
            pass
        with engine.queue.slot():
            pass


@pytest.mark.parametrize(
    ("length", "beam_size", "way_out"), [(500, 4, "cache_mb"), (5, 9, "max_rows")]
)
def test_what_can_never_fit_is_refused(engine, length, beam_size, way_out):
    with pytest.raises(InvalidRequestError, match=way_out):
        collect(engine, [[5, 1], [5] * length], beam_size)


def test_an_engine_that_dies_answers_everyone(engine, monkeypatch):
    monkeypatch.setattr(RowKVCache, "copy", None)
    for _ in range(2):
        with pytest.raises(UnavailableError):
            collect(engine, random_sources(1))
    assert not engine.running


@pytest.mark.parametrize("fails_on_all", [False, True])
def test_an_engine_is_stopped_if_it_fails_on_all_inputs_and_not_for_one(
    engine, monkeypatch, fails_on_all
):
    encode, encoded = OnnxBackend.encode, []

    def failing(backend, sources):
        encoded.append(list(map(list, sources.values())))
        if fails_on_all or [9, 9, 1] in sources.values():
            raise RuntimeError
        encode(backend, sources)

    monkeypatch.setattr(OnnxBackend, "encode", failing)
    with pytest.raises(EngineError):
        collect(engine, [[9, 9, 1]])
    if fails_on_all:
        until(lambda: not engine.running, 10)
    else:
        until(lambda: [[0]] in encoded and not engine.load, 10)
        assert engine.running


def test_many_requests_at_once_each_get_their_own_result(engine, int8):
    sources = random_sources(40, seed=3)
    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(lambda source: collect(engine, [source], 2)[0], sources))
    assert results == decode(Workers(int8), sources, beam_size=2)
