import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from attendant.export.runtime.cache import Cache
from attendant.export.runtime.runner import Runner
from attendant.service.engine.engine import Engine
from attendant.service.engine.request import Prompt, SearchOptions
from attendant.service.errors import (
    EngineError,
    InvalidRequestError,
    QueueFullError,
    UnavailableError,
)
from tests.decoding import Lanes, decode
from tests.tiny import random_sources


@pytest.fixture
def lanes(int8):
    return Lanes(int8, rows=8, cache_bytes=2**20)


@pytest.fixture
def engine(lanes):
    engine = Engine(lanes.each, max_requests=2)
    yield engine
    engine.close()


def collect(engine, sources, beam_size=1):
    async def run():
        prompts = [Prompt(source, (0,), 24) for source in sources]
        return [result async for result in engine.decode(prompts, SearchOptions(beam_size))]

    return asyncio.run(asyncio.wait_for(run(), 30))


def test_results_come_in_the_order_of_the_prompts(engine, int8):
    sources = random_sources(20)
    assert collect(engine, sources) == decode(Lanes(int8), sources)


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
    monkeypatch.setattr(Cache, "copy", None)
    for _ in range(2):
        with pytest.raises(UnavailableError):
            collect(engine, random_sources(1))
    assert not engine.running


@pytest.mark.parametrize("fails_on_all", [False, True])
def test_an_engine_is_stopped_if_it_fails_on_all_inputs_and_not_for_one(
    engine, monkeypatch, fails_on_all
):
    encode = Runner.encode

    def failing(runner, sources):
        if fails_on_all or [9, 9, 1] in sources.values():
            raise RuntimeError
        encode(runner, sources)

    monkeypatch.setattr(Runner, "encode", failing)
    with pytest.raises(EngineError):
        collect(engine, [[9, 9, 1]])
    engine.stop_if_broken()
    while engine.running and engine.load:
        time.sleep(0.001)
    time.sleep(0.05)
    assert engine.running != fails_on_all


def test_many_requests_at_once_each_get_their_own_result(engine, int8):
    sources = random_sources(40, seed=3)
    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(lambda source: collect(engine, [source], 2)[0], sources))
    assert results == decode(Lanes(int8), sources, beam_size=2)
