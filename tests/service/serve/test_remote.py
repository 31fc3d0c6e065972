"""Calls to replicas that follow a script, without a cluster."""

import asyncio
import math
import pickle
import time

import pytest
from ray.exceptions import ActorDiedError

from attendant.core import errors
from attendant.core.metrics import Metrics
from attendant.service.serve import remote
from attendant.service.serve.remote import RemoteHost, in_bursts
from attendant.service.tasks.model import TaskRequest

SILENCE = object()


class Scripted:
    """A handle. Each call plays the next script: messages, and what Ray raises."""

    def __init__(self, *scripts):
        self.scripts = list(scripts)
        self.cancelled, self.calls = 0, []

    def options(self, **_):
        return self

    def remote(self, call):
        self.calls.append(call)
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
    monkeypatch.setattr(remote, "RETRY_DELAYS_S", (0, 0))
    handle = Scripted(*scripts)
    assert asyncio.run(outcome(RemoteHost("m", handle, Metrics(), 100), streamed)) == expected
    assert not handle.scripts
    assert [call.is_retry for call in handle.calls] == [False, True, True][: len(scripts)]


def test_a_silent_replica_is_cancelled_at_the_deadline():
    handle = Scripted([["a"], SILENCE])
    parts = asyncio.run(outcome(RemoteHost("m", handle, Metrics(), 100), seconds=0.05))
    assert (parts, handle.cancelled) == (["a", "deadline_exceeded"], 1)


def test_once_the_replicas_are_full_the_excess_is_refused_without_a_call(monkeypatch):
    monkeypatch.setattr(remote, "BACKOFF_S", 60)
    handle = Scripted([SILENCE], [errors.QueueFullError("full", code="queue_full")], [["a"]])
    deployed = RemoteHost("m", handle, Metrics(), 100)

    async def scenario():
        held = asyncio.create_task(outcome(deployed))
        await asyncio.sleep(0)
        refused = [await outcome(deployed) for _ in range(5)]
        held.cancel()
        await asyncio.wait([held])
        return refused, await outcome(deployed)

    assert asyncio.run(scenario()) == ([["queue_full"]] * 5, ["a"])


def test_answers_that_slow_clients_have_not_read_are_bounded():
    deployed = RemoteHost("m", Scripted([["a"], ["b"]]), Metrics(), max_requests=1)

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
