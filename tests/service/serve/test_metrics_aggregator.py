import asyncio
from types import SimpleNamespace

import pytest
from ray.exceptions import ActorDiedError

from attendant.core import errors
from attendant.core.metrics import EngineMetrics
from attendant.service.serve import metrics_aggregator
from attendant.service.serve.metrics_aggregator import AggregatedMetrics, MetricsAggregator


class AggregatorHandle:
    def __init__(self):
        self.aggregator, self.loses_answers = MetricsAggregator(), False

    def options(self, method_name):
        self._method = getattr(self.aggregator, method_name)
        return self

    def remote(self, *arguments):
        async def call(method=self._method):
            answer = await method(*arguments)
            if self.loses_answers:
                raise ActorDiedError
            return answer

        return asyncio.ensure_future(call())


def test_each_count_is_summed_once_and_outlasts_its_replica(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(metrics_aggregator, "time", clock)

    async def scenario():
        handle = AggregatorHandle()
        one, other = AggregatedMetrics(handle), AggregatedMetrics(handle)
        for metrics in (one, other):
            metrics.requests.labels("/r", 200).inc()
            metrics.replicas.labels("m").set(1)
        handle.loses_answers = True
        with pytest.raises(errors.UnavailableError):
            await one.exposition()
        handle.loses_answers = False
        one.requests.labels("/r", 200).inc()
        await one.exposition()
        both = await other.exposition()
        clock.now += metrics_aggregator.GAUGE_TTL_S + 1
        return both, await other.exposition()

    both, alone = asyncio.run(scenario())
    for text, replicas in ((both, b"2.0"), (alone, b"1.0")):
        assert b'attendant_requests_total{route="/r",status="200"} 3.0' in text
        assert b'attendant_replicas{model="m"} ' + replicas in text


def test_replicas_add_up_their_caches_but_not_their_gpus():
    async def scenario():
        handle = AggregatorHandle()
        for used in (5, 3):
            metrics = AggregatedMetrics(handle)
            engine = EngineMetrics(metrics, "m")
            engine.cache_used.set(used)
            engine.gpu_memory.set(used)
            text = await metrics.exposition()
        return text

    text = asyncio.run(scenario())
    assert b'attendant_cache_used_bytes{model="m"} 8.0' in text
    assert b'attendant_gpu_memory_bytes{model="m"} 5.0' in text
