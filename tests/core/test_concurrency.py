import asyncio
from contextlib import ExitStack, suppress
from contextvars import copy_context

import pytest

from attendant.core.concurrency import ConcurrencyLimit, FairSemaphore, current_tenant
from attendant.core.errors import QueueFullError


def fill(limit, held, tenant):
    """How many more slots the tenant gets, and why no more."""
    current_tenant.set(tenant)
    before = limit.taken
    with pytest.raises(QueueFullError) as refusal:  # noqa: PT012
        while True:
            held.enter_context(limit.slot())
    return limit.taken - before, str(refusal.value)


def test_the_only_tenant_gets_every_slot():
    with ExitStack() as held:
        count, refusal = copy_context().run(fill, ConcurrencyLimit(16, "the queue"), held, None)
    assert (count, refusal) == (16, "the queue is full (16 requests); try again shortly")


def test_each_of_several_tenants_gets_half_of_what_is_left():
    limit = ConcurrencyLimit(16, "the queue")
    with ExitStack() as held:
        filled = [copy_context().run(fill, limit, held, tenant) for tenant in "abcdef"]
    assert [count for count, _ in filled] == [8, 4, 2, 1, 1, 0]
    assert filled[0][1].startswith("your tenant's share of the queue is full (8 requests)")
    assert limit.taken == 0


def served(slots, tenants, cancelled=()):
    """The order in which the tenants' requests start, each holding its slot for a moment."""
    semaphore, order = FairSemaphore(slots), []

    async def request(tenant):
        current_tenant.set(tenant)
        async with semaphore.slot():
            assert semaphore.taken <= slots
            order.append(tenant)
            await asyncio.sleep(0.001)

    async def main():
        tasks = [asyncio.create_task(request(tenant)) for tenant in tenants]
        await asyncio.sleep(0)
        for index in cancelled:
            tasks[index].cancel()
        for task in tasks:
            with suppress(asyncio.CancelledError):
                await asyncio.wait_for(task, 10)

    asyncio.run(main())
    assert semaphore.taken == 0
    return "".join(order)


def test_a_tenant_starts_at_once_beside_another_that_has_queued_many():
    assert served(2, "aaaab") == "abaaa"


def test_tenants_take_turns_at_one_slot():
    assert served(1, "aaabbc") == "abcaba"


def test_a_request_that_leaves_gives_up_its_slot_or_its_turn():
    assert served(1, "abcd", cancelled=[0, 2]) == "abd"
