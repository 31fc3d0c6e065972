import math
import operator

from attendant.service.engine.request import Prompt, Request, SearchOptions
from attendant.service.engine.scheduler import ENCODER_TOKENS, Scheduler, Share


def make_scheduler(rows=16, cache_bytes=10**6, lanes=1):
    """A row costs a byte a token."""
    return Scheduler(Share(rows, cache_bytes), lanes, operator.add, end_token=1)


def add(scheduler, prompts=1, beam_size=1, source_tokens=5):
    prompt = Prompt([7] * source_tokens, (0,), 5)
    request = Request([prompt] * prompts, SearchOptions(beam_size), math.inf, print)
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
    first, second = add(scheduler, prompts=100), add(scheduler, prompts=100)
    running = scheduler.admit(0)
    assert [decoding.request for decoding in running] == [first, second] * 8
    short = add(scheduler)
    assert admit(scheduler) == []
    scheduler.release(0, running[0])
    assert admit(scheduler) == [short]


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
    assert (scheduler.reserved, scheduler.waiting()) == (Share(8, 80), 1)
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
