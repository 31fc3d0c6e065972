import math
import operator
import random

import pytest

from attendant.service.engine.request import Prompt, Request, Sampling, SearchOptions
from attendant.service.engine.reservations import Capacity
from attendant.service.engine.scheduler import ENCODER_TOKENS, Scheduler


def make_scheduler(rows=16, cache_bytes=10**6, lanes=1):
    """A row costs a byte a token."""
    return Scheduler(Capacity(rows, cache_bytes), lanes, operator.add, end_token=1)


def add(scheduler, prompts=1, beam_size=1, source_tokens=5, tenant=None):
    prompt = Prompt([7] * source_tokens, (0,), 5)
    request = Request([prompt] * prompts, SearchOptions(beam_size), math.inf, print, tenant=tenant)
    scheduler.add(request)
    return request


def admit(scheduler, lane=0):
    return [decoding.request for decoding in scheduler.admit(lane)]


def test_a_short_request_finds_room_beside_a_long_one():
    scheduler = make_scheduler()
    long = add(scheduler, prompts=2000, beam_size=4)
    assert admit(scheduler) == [long, long]
    short = add(scheduler, beam_size=4)
    assert admit(scheduler) == [short]


def test_in_a_full_batch_the_next_free_row_goes_to_whoever_has_fewest():
    scheduler = make_scheduler()
    add(scheduler, prompts=100)
    running = scheduler.admit(0)
    others = [add(scheduler) for _ in range(8)]
    assert admit(scheduler) == others
    short = add(scheduler)
    assert admit(scheduler) == []
    scheduler.release(0, running[0])
    assert admit(scheduler) == [short]


def test_long_requests_leave_room_for_another():
    scheduler = make_scheduler()
    first, second = add(scheduler, prompts=100), add(scheduler, prompts=100)
    assert admit(scheduler) == [first, second] * 5
    short = add(scheduler)
    assert admit(scheduler) == [short]


@pytest.mark.parametrize("budget", [{"rows": 16}, {"rows": 1000, "cache_bytes": 160}])
def test_tenants_with_many_requests_leave_room_for_another(budget):
    scheduler = make_scheduler(**budget)
    for tenant, share in (("a", 8), ("b", 4), ("c", 2)):
        requests = [add(scheduler, tenant=tenant) for _ in range(20)]
        assert admit(scheduler) == requests[:share]


def test_a_free_row_goes_to_the_tenant_with_the_fewest():
    scheduler = make_scheduler(rows=2)
    first = [add(scheduler, tenant=tenant) for tenant in "ab"]
    running = scheduler.admit(0)
    assert [each.request for each in running] == first
    _, other = add(scheduler, tenant="a"), add(scheduler, tenant="c")
    scheduler.release(0, running[1])
    assert admit(scheduler) == [other]


@pytest.mark.parametrize(("tenant", "cache_bytes"), [(None, 100), ("a", 200)])
def test_what_fits_passes_what_does_not_and_leaves_room_for_it(tenant, cache_bytes):
    scheduler = make_scheduler(rows=64, cache_bytes=cache_bytes)
    _, blocked = (add(scheduler, source_tokens=n, tenant=tenant) for n in (55, 65))
    small = [add(scheduler, tenant=tenant) for _ in range(10)]
    first, *passing = scheduler.admit(0)
    assert [each.request for each in passing] == small[:3]
    scheduler.release(0, passing[0])
    assert admit(scheduler) == [small[3]]
    scheduler.release(0, first)
    assert admit(scheduler) == [blocked]


def test_small_requests_of_two_tenants_do_not_starve_a_large_prompt():
    scheduler = make_scheduler(rows=64, cache_bytes=100)
    for tenant in "aabb":
        add(scheduler, tenant=tenant)
    running = scheduler.admit(0)
    large = add(scheduler, source_tokens=80, tenant="a")
    for _ in range(50):
        scheduler.release(0, oldest := running.pop(0))
        add(scheduler, tenant=oldest.request.tenant)
        running += scheduler.admit(0)
        if large in [each.request for each in running]:
            return
    pytest.fail("the large prompt was never admitted")


def test_small_requests_leave_a_paused_reply_the_cache_that_it_waits_for():
    scheduler = make_scheduler(rows=1000, cache_bytes=1000)
    options = SearchOptions(sampling=Sampling())
    scheduler.add(Request([Prompt((), (5,), 900)], options, math.inf, print))
    for _ in range(200):
        add(scheduler)
    reply, *small = scheduler.admit(0)
    assert not scheduler.extend(reply)
    for _ in range(30):
        scheduler.release(0, small.pop())
        small += scheduler.admit(0)
    assert scheduler.extend(reply)


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_tenants_and_growing_replies_ends_within_the_budget(seed):
    chance, scheduler = random.Random(seed), make_scheduler(rows=12, cache_bytes=3000)
    left, running = 0, []
    for step in range(10_000):
        if step < 30:
            sampled, count = chance.random() < 0.7, chance.randint(1, 5)
            prompt = Prompt(
                (), (5,) * chance.randint(1, 700), chance.randint(1, 750 * (1 + 2 * sampled))
            )
            options = SearchOptions(sampling=Sampling()) if sampled else SearchOptions(2)
            tenant = chance.choice("abc") if seed % 2 else None
            scheduler.add(Request([prompt] * count, options, math.inf, print, tenant=tenant))
            left += count
        running += scheduler.admit(0)
        if not left:
            break
        decoding = chance.choice(running)
        if decoding.room < decoding.prompt.most_cached:
            scheduler.extend(decoding)
        else:
            running.remove(decoding)
            scheduler.release(0, decoding)
            left -= 1
        assert scheduler.reserved.fits(0, 0, scheduler.budget)
    assert (left, scheduler.reserved) == (0, Capacity(0, 0))


def test_requests_take_turns_when_there_is_one_row():
    scheduler = make_scheduler(rows=1)
    requests = [add(scheduler, prompts=2) for _ in range(3)]
    served = []
    for _ in range(6):
        (decoding,) = scheduler.admit(0)
        scheduler.release(0, decoding)
        served.append(decoding.request)
    assert served == requests * 2


def test_all_beams_are_reserved_and_the_rest_waits_for_memory():
    scheduler = make_scheduler(cache_bytes=100)
    requests = [add(scheduler, beam_size=4) for _ in range(3)]
    running = scheduler.admit(0)
    assert (scheduler.reserved, scheduler.waiting()) == (Capacity(8, 80), 1)
    scheduler.release(0, running[1])
    assert admit(scheduler) == requests[2:]


def test_small_prompts_do_not_starve_a_wide_beam():
    scheduler = make_scheduler()
    add(scheduler)
    (running,) = scheduler.admit(0)
    wide = add(scheduler, beam_size=16)
    add(scheduler)
    assert admit(scheduler) == []
    scheduler.release(0, running)
    assert admit(scheduler) == [wide]


def test_one_step_encodes_a_bounded_number_of_tokens():
    scheduler = make_scheduler()
    add(scheduler, prompts=8, source_tokens=ENCODER_TOKENS // 2)
    assert len(admit(scheduler)) == 2


def test_a_light_load_stays_in_one_lane():
    scheduler = make_scheduler(lanes=2)
    first = add(scheduler, beam_size=4)
    assert admit(scheduler, lane=1) == [first]
    second = add(scheduler)
    assert (admit(scheduler, lane=0), admit(scheduler, lane=1)) == ([], [second])


def test_a_heavy_load_is_spread_evenly_even_if_it_is_one_request():
    scheduler = make_scheduler(rows=64, lanes=2)
    add(scheduler, prompts=100, beam_size=2)
    assert [len(admit(scheduler, lane)) for lane in (0, 0, 1)] == [8, 0, 8]
