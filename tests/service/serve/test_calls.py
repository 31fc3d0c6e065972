"""Calls to replicas that follow a script, and the ledger, without a cluster."""

import asyncio
import math
import pickle
import time

import pytest
from ray.exceptions import ActorDiedError

from attendant.core import errors
from attendant.core.metrics import Metrics
from attendant.service.serve import calls, metrics_aggregator
from attendant.service.serve.calls import RemoteHost
from attendant.service.serve.metrics_aggregator import MetricsAggregator, SummedMetrics
from attendant.service.serve.packing import in_bursts
from attendant.service.tasks.model import TaskRequest

SILENCE = object()


class Scripted:
    """A handle. Each call plays the next script: messages, and what Ray raises."""

    def __init__(self, *scripts):
        self.scripts = list(scripts)
        self.cancelled = 0

    def options(self, **_):
        return self

    def remote(self, call):
        return Played(self, self.scripts.pop(0))


class Played:
    def __init__(self, handle, script):
        self._handle, self._script = handle, list(script)

    async def __anext__(self):
        if not self._script:
            raise StopAsyncIteration
        if (step := self._script.pop(0)) is SILENCE:
            await asyncio.Event().wait()
        if isinstance(step, ActorDiedError):
            raise step
        return pickle.loads(pickle.dumps(step))

    def __await__(self):
        return anext(self).__await__()

    def cancel(self):
        self._handle.cancelled += 1


async def outcome(deployed, streamed=True, seconds=math.inf):
    parts = []
    try:
        async for part in deployed.run(
            TaskRequest(deadline=time.monotonic() + seconds, streamed=streamed)
        ):
            parts.append(part)
    except errors.AttendantError as error:
        parts.append(error.code)
    return parts


DIED = ActorDiedError()


@pytest.mark.parametrize(
    ("scripts", "streamed", "expected"),
    [
        ([[DIED], [errors.EngineStoppedError()], [["a"], ["b"]]], True, ["a", "b"]),
        ([[["a"], DIED]], True, ["a", "replica_lost"]),
        ([[["a", "b"], DIED]], False, ["a", "b"]),
        ([[DIED]] * 3, False, ["replica_lost"]),
        ([[errors.InvalidRequestError("no", code="wrong")]], False, ["wrong"]),
    ],
)
def test_only_a_lost_request_that_has_no_answer_yet_is_sent_again(
    monkeypatch, scripts, streamed, expected
):
    monkeypatch.setattr(calls, "PAUSES_S", (0, 0))
    handle = Scripted(*scripts)
    assert asyncio.run(outcome(RemoteHost("m", handle, Metrics()), streamed)) == expected
    assert not handle.scripts


def test_a_silent_replica_is_cancelled_at_the_deadline():
    handle = Scripted([["a"], SILENCE])
    parts = asyncio.run(outcome(RemoteHost("m", handle, Metrics()), seconds=0.05))
    assert (parts, handle.cancelled) == (["a", "deadline_exceeded"], 1)


def test_once_the_replicas_are_full_the_excess_is_refused_without_a_call(monkeypatch):
    monkeypatch.setattr(calls, "CEILING_S", 60)
    handle = Scripted([SILENCE], [errors.QueueFullError("full", code="queue_full")], [["a"]])
    deployed = RemoteHost("m", handle, Metrics())

    async def scenario():
        held = asyncio.create_task(outcome(deployed))
        await asyncio.sleep(0)
        refused = [await outcome(deployed) for _ in range(5)]
        held.cancel()
        await asyncio.wait([held])
        return refused, await outcome(deployed)

    assert asyncio.run(scenario()) == ([["queue_full"]] * 5, ["a"])


def test_answers_that_slow_clients_have_not_read_are_bounded():
    deployed = RemoteHost("m", Scripted([["a"], ["b"]]), Metrics(), most_held=1)

    async def scenario():
        unread = deployed.run(TaskRequest(deadline=math.inf, streamed=True))
        return await anext(unread), await outcome(deployed)

    assert asyncio.run(scenario()) == ("a", ["queue_full"])


def test_parts_that_are_ready_share_a_message_and_an_error_comes_after_them():
    async def parts():
        yield 1
        await asyncio.sleep(0.001)
        yield 2
        yield 3
        raise errors.DeadlineError

    async def scenario():
        messages = in_bursts(parts())
        assert [await anext(messages), await anext(messages)] == [[1], [2, 3]]
        with pytest.raises(errors.DeadlineError):
            await anext(messages)

    asyncio.run(scenario())


def test_closing_the_bursts_closes_their_source():
    async def scenario():
        closed = asyncio.Event()

        async def parts():
            try:
                yield 1
                await asyncio.Event().wait()
            finally:
                closed.set()

        await anext(messages := in_bursts(parts()))
        await messages.aclose()
        return await asyncio.wait_for(closed.wait(), 5)

    assert asyncio.run(scenario())


class LedgerHandle:
    def __init__(self):
        self.ledger, self.loses_answers = MetricsAggregator(), False

    def options(self, method_name):
        self._method = getattr(self.ledger, method_name)
        return self

    def remote(self, *arguments):
        async def call(method=self._method):
            answer = await method(*arguments)
            if self.loses_answers:
                raise DIED
            return answer

        return asyncio.ensure_future(call())


def test_each_count_is_summed_once_and_outlasts_its_replica(monkeypatch):
    async def scenario():
        handle = LedgerHandle()
        one, other = SummedMetrics(handle), SummedMetrics(handle)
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
        monkeypatch.setattr(metrics_aggregator, "SILENT_S", 0.2)
        await asyncio.sleep(0.25)
        return both, await other.exposition()

    both, alone = asyncio.run(scenario())
    for text, replicas in ((both, b"2.0"), (alone, b"1.0")):
        assert b'attendant_requests_total{route="/r",status="200"} 3.0' in text
        assert b'attendant_replicas{model="m"} ' + replicas in text
