import asyncio
import threading

import pytest

from attendant.core.concurrency import current_tenant
from attendant.core.errors import EngineError, EngineStoppedError
from attendant.core.metrics import EngineMetrics, Metrics
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.engine.encoder_batcher import EncoderBackends, EncoderBatcher
from attendant.runtime.engine.pool import EngineOptions


class Runner:
    """Holds its first batch until it is let go, so that the others queue."""

    threads = 1

    def __init__(self):
        self.batches, self.began, self.go = [], threading.Event(), threading.Event()
        self.is_broken = False

    def run(self, inputs):
        self.batches.append(list(inputs))
        self.began.set()
        assert self.go.wait(10)
        self.is_broken |= "fatal" in inputs
        if "bad" in inputs or self.is_broken:
            raise RuntimeError
        return [text.upper() for text in inputs]


def queued(*requests, tenants=None, before_going=lambda batcher, tasks: None):
    runner = Runner()
    backends = EncoderBackends(1, runner, runner, batch_tokens=10, tokens_in=len, canary="canary")
    options = EngineOptions(threads=1, max_requests=8, stuck_s=0)
    batcher = EncoderBatcher(backends, options, CoreLimiter(1), EngineMetrics(Metrics(), "m"))

    async def main():
        def start(inputs):
            current_tenant.set(tenants.get(inputs[0], "other") if tenants else None)
            return asyncio.create_task(batcher.run(inputs, lambda index, text: f"{index}{text}"))

        first = start(["first"])
        await asyncio.to_thread(runner.began.wait)
        tasks = list(map(start, requests))
        await asyncio.sleep(0)
        before_going(batcher, tasks)
        await asyncio.sleep(0)
        runner.go.set()
        return (await asyncio.gather(first, *tasks, return_exceptions=True))[1:]

    try:
        return asyncio.run(main()), runner.batches[1:]
    finally:
        batcher.close()


def test_batches_are_cut_by_tokens_and_results_keep_their_order():
    results, batches = queued(["cccc", "a", "x" * 12, "bbb", "dddd"])
    assert results == [["0CCCC", "1A", "2" + "X" * 12, "3BBB", "4DDDD"]]
    assert [list(map(len, batch)) for batch in batches] == [[1, 3], [4, 4], [12]]


def test_a_short_request_does_not_wait_for_a_long_one():
    _, batches = queued(["aa"] * 100, ["b"])
    assert "b" in batches[0]


def test_the_oldest_goes_first_with_those_of_like_length():
    _, batches = queued(["aaaa"], ["b"], ["c" * 9], ["ddddd"], ["e"])
    assert batches == [["aaaa", "ddddd"], ["b", "e"], ["c" * 9]]


def test_an_input_that_fails_fails_its_own_request_alone():
    (one, bad, other), _ = queued(["a"], ["bad", "more"], ["b"])
    assert (one, other) == (["0A"], ["0B"])
    assert isinstance(bad, EngineError)


def test_a_model_that_fails_on_all_inputs_is_stopped():
    (fatal, later), _ = queued(["fatal"], ["x" * 10])
    assert (type(fatal), type(later)) == (EngineError, EngineStoppedError)


def test_a_request_keeps_its_own_error_if_the_model_stops_before_the_loop_wakes():
    def hold_the_loop(batcher, _):
        batcher._backends.one_thread.go.set()
        batcher._threads[0].join(10)

    (fatal,), _ = queued(["fatal"], before_going=hold_the_loop)
    assert type(fatal) is EngineError


def test_a_tenant_does_not_wait_for_the_many_requests_of_another():
    _, batches = queued(*[["a" * 10]] * 50, ["b"], tenants={"b": "b"})
    assert batches[0] == ["b"]


def test_what_a_gone_client_sent_is_not_run():
    results, batches = queued(["gone"], ["b"], before_going=lambda _, tasks: tasks[0].cancel())
    assert (results[1], batches) == (["0B"], [["b"]])


@pytest.mark.parametrize("requests", [[["a"]], [["a"] * 30, ["b"]]])
def test_a_stuck_batcher_fails_all_that_it_holds(requests):
    results, _ = queued(*requests, before_going=lambda batcher, _: batcher.stop_if_stuck())
    assert all(isinstance(result, EngineStoppedError) for result in results)
