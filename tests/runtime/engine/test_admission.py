import math
import operator
import random

import pytest

from attendant.runtime.engine.admission import ENCODER_TOKENS, Admission, Capacity
from attendant.runtime.engine.request import Prompt, Request, SamplingParams, SearchOptions


def make_admission(rows=16, cache_bytes=10**6, workers=1):
    """A row costs a byte a token."""
    return Admission(Capacity(rows, cache_bytes), workers, operator.add, end_tokens=[1])


def add(admission, prompts=1, beam_size=1, source_tokens=5, tenant=None):
    prompt = Prompt([7] * source_tokens, (0,), 5)
    request = Request([prompt] * prompts, SearchOptions(beam_size), math.inf, print, tenant=tenant)
    admission.add(request)
    return request


def admit(admission, worker=0):
    return [group.request for group in admission.admit(worker)]


def test_a_short_request_finds_room_beside_a_long_one():
    admission = make_admission()
    long = add(admission, prompts=2000, beam_size=4)
    assert admit(admission) == [long, long]
    short = add(admission, beam_size=4)
    assert admit(admission) == [short]


def test_in_a_full_batch_the_next_free_row_goes_to_whoever_has_fewest():
    admission = make_admission()
    add(admission, prompts=100)
    running = admission.admit(0)
    others = [add(admission) for _ in range(8)]
    assert admit(admission) == others
    short = add(admission)
    assert admit(admission) == []
    admission.release(0, running[0])
    assert admit(admission) == [short]


def test_long_requests_leave_room_for_another():
    admission = make_admission()
    first, second = add(admission, prompts=100), add(admission, prompts=100)
    assert admit(admission) == [first, second] * 5
    short = add(admission)
    assert admit(admission) == [short]


@pytest.mark.parametrize("budget", [{"rows": 16}, {"rows": 1000, "cache_bytes": 160}])
def test_tenants_with_many_requests_leave_room_for_another(budget):
    admission = make_admission(**budget)
    for tenant, share in (("a", 8), ("b", 4), ("c", 2)):
        requests = [add(admission, tenant=tenant) for _ in range(20)]
        assert admit(admission) == requests[:share]


def test_a_free_row_goes_to_the_tenant_with_the_fewest():
    admission = make_admission(rows=2)
    first = [add(admission, tenant=tenant) for tenant in "ab"]
    running = admission.admit(0)
    assert [each.request for each in running] == first
    _, other = add(admission, tenant="a"), add(admission, tenant="c")
    admission.release(0, running[1])
    assert admit(admission) == [other]


@pytest.mark.parametrize(("tenant", "cache_bytes"), [(None, 100), ("a", 200)])
def test_what_fits_passes_what_does_not_and_leaves_room_for_it(tenant, cache_bytes):
    admission = make_admission(rows=64, cache_bytes=cache_bytes)
    _, blocked = (add(admission, source_tokens=n, tenant=tenant) for n in (55, 65))
    small = [add(admission, tenant=tenant) for _ in range(10)]
    first, *passing = admission.admit(0)
    assert [each.request for each in passing] == small[:3]
    admission.release(0, passing[0])
    assert admit(admission) == [small[3]]
    admission.release(0, first)
    assert admit(admission) == [blocked]


def test_small_requests_of_two_tenants_do_not_starve_a_large_prompt():
    admission = make_admission(rows=64, cache_bytes=100)
    for tenant in "aabb":
        add(admission, tenant=tenant)
    running = admission.admit(0)
    large = add(admission, source_tokens=80, tenant="a")
    for _ in range(50):
        admission.release(0, oldest := running.pop(0))
        add(admission, tenant=oldest.request.tenant)
        running += admission.admit(0)
        if large in [each.request for each in running]:
            return
    pytest.fail("the large prompt was never admitted")


def test_small_requests_leave_a_paused_reply_the_cache_that_it_waits_for():
    admission = make_admission(rows=1000, cache_bytes=1000)
    options = SearchOptions(sampling=SamplingParams())
    admission.add(Request([Prompt((), (5,), 900)], options, math.inf, print))
    for _ in range(200):
        add(admission)
    reply, *small = admission.admit(0)
    assert not admission.extend(reply)
    for _ in range(30):
        admission.release(0, small.pop())
        small += admission.admit(0)
    assert admission.extend(reply)


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_tenants_and_growing_replies_ends_within_the_budget(seed):
    rng, admission = random.Random(seed), make_admission(rows=12, cache_bytes=3000)
    left, running = 0, []
    for step in range(10_000):
        if step < 30:
            sampled, count = rng.random() < 0.7, rng.randint(1, 5)
            prompt = Prompt((), (5,) * rng.randint(1, 700), rng.randint(1, 750 * (1 + 2 * sampled)))
            options = SearchOptions(sampling=SamplingParams()) if sampled else SearchOptions(2)
            tenant = rng.choice("abc") if seed % 2 else None
            admission.add(Request([prompt] * count, options, math.inf, print, tenant=tenant))
            left += count
        running += admission.admit(0)
        if not left:
            break
        group = rng.choice(running)
        if group.capacity < group.prompt.max_cached:
            admission.extend(group)
        else:
            running.remove(group)
            admission.release(0, group)
            left -= 1
        assert admission.reserved.fits(0, 0, admission.budget)
    assert (left, admission.reserved) == (0, Capacity(0, 0))


def test_requests_take_turns_when_there_is_one_row():
    admission = make_admission(rows=1)
    requests = [add(admission, prompts=2) for _ in range(3)]
    served = []
    for _ in range(6):
        (group,) = admission.admit(0)
        admission.release(0, group)
        served.append(group.request)
    assert served == requests * 2


def test_all_beams_are_reserved_and_the_rest_waits_for_memory():
    admission = make_admission(cache_bytes=100)
    requests = [add(admission, beam_size=4) for _ in range(3)]
    running = admission.admit(0)
    assert (admission.reserved, admission.waiting()) == (Capacity(8, 80), 1)
    admission.release(0, running[1])
    assert admit(admission) == requests[2:]


def test_small_prompts_do_not_starve_a_wide_beam():
    admission = make_admission()
    add(admission)
    (running,) = admission.admit(0)
    wide = add(admission, beam_size=16)
    add(admission)
    assert admit(admission) == []
    admission.release(0, running)
    assert admit(admission) == [wide]


def test_one_step_encodes_a_bounded_number_of_tokens():
    admission = make_admission()
    add(admission, prompts=8, source_tokens=ENCODER_TOKENS // 2)
    assert len(admit(admission)) == 2


def test_a_light_load_stays_in_one_worker():
    admission = make_admission(workers=2)
    first = add(admission, beam_size=4)
    assert admit(admission, worker=1) == [first]
    second = add(admission)
    assert (admit(admission, worker=0), admit(admission, worker=1)) == ([], [second])


def test_a_heavy_load_is_spread_evenly_even_if_it_is_one_request():
    admission = make_admission(rows=64, workers=2)
    add(admission, prompts=100, beam_size=2)
    assert [len(admit(admission, worker)) for worker in (0, 0, 1)] == [8, 0, 8]
