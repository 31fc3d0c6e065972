import random
import sys
import time

import pytest
import torch

from attendant.export.runtime.runner import Runner
from attendant.export.runtime.step import Prediction
from attendant.service.engine.reservations import Capacity
from attendant.service.errors import DeadlineError, EngineError
from tests.decoding import Lanes, Submitted, decode, resident_bytes, without_padding
from tests.tiny import random_sources


def assert_idle(lanes):
    assert lanes.scheduler.reserved == Capacity(0, 0)
    assert lanes.scheduler.lane_rows == [0, 0]
    for lane in lanes.each:
        assert not lane.batch.owners
        assert not lane.cache.source.lengths.any()
        assert not lane.cache.target.lengths.any()


def test_greedy_matches_transformers(fp32, reference):
    sources = random_sources(30)
    decoded = decode(Lanes(fp32), sources)
    for source, (best,) in zip(sources, decoded, strict=True):
        expected = reference.generate(torch.tensor([source]), max_new_tokens=24, num_beams=1)
        assert best.tokens == without_padding(expected[0])
    assert {best.ended for (best,) in decoded} == {True, False}


@pytest.mark.parametrize(("beam_size", "penalty"), [(2, 1.0), (4, 1.0), (4, 0.0), (7, 2.0)])
def test_the_n_best_match_transformers(fp32, reference, beam_size, penalty):
    sources = random_sources(12, seed=beam_size)
    decoded = decode(Lanes(fp32), sources, beam_size=beam_size, length_penalty=penalty)
    for source, hypotheses in zip(sources, decoded, strict=True):
        expected = reference.generate(
            torch.tensor([source]),
            max_new_tokens=24,
            num_beams=beam_size,
            num_return_sequences=beam_size,
            length_penalty=penalty,
            early_stopping=True,
            output_scores=True,
            return_dict_in_generate=True,
        )
        assert [h.tokens for h in hypotheses] == list(map(without_padding, expected.sequences))
        scores = expected.sequences_scores.tolist()
        assert [h.score for h in hypotheses] == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_joining_leaving_and_cancelling_change_no_result(int8, seed):
    chance = random.Random(seed)
    alone = Lanes(int8)
    budget = 20 * alone.each[0].cache.row_bytes(40, 24)
    lanes = Lanes(int8, rows=chance.choice([12, 40]), cache_bytes=budget)
    jobs = []
    for number in range(40):
        sources = random_sources(chance.randint(1, 3), seed=100 * seed + number)
        beam_size = chance.choice([1, 1, 2, 4, 9])
        jobs.append((Submitted(lanes, sources, beam_size), sources, beam_size))
        if chance.random() < 0.3:
            chance.choice(jobs)[0].request.closed = True
        for _ in range(chance.randrange(8)):
            lanes.step()
            assert lanes.scheduler.reserved.cache_bytes <= budget
            assert lanes.rows <= lanes.scheduler.reserved.rows <= lanes.scheduler.budget.rows
    lanes.finish()

    assert_idle(lanes)
    for submitted, sources, beam_size in jobs:
        assert submitted.done or submitted.request.closed
        for index, hypotheses in submitted.results.items():
            assert [hypotheses] == decode(alone, [sources[index]], beam_size=beam_size)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes pages back at once")
def test_the_lanes_together_stay_within_the_budget(int8, form):
    budget = 2 * 2**20
    lanes = Lanes(form(int8), cache_bytes=budget)
    peak = 0
    for lane in lanes.each * 2:
        Submitted(lanes, [[5] * 100], beam_size=10)
        while lane.step():
            peak = max(peak, sum(resident_bytes(each.cache) for each in lanes.each))
    least = 0.1 if form(int8).manifest.native else 0.7  # Native beams share their source.
    assert least * budget < peak <= budget


def test_a_request_joins_a_running_batch_at_the_next_step(int8):
    lanes = Lanes(int8)
    Submitted(lanes, random_sources(1), beam_size=4)
    lanes.step()
    late = Submitted(lanes, random_sources(1, seed=1), max_tokens=1)
    lanes.step()
    assert late.done
    assert lanes.rows == 4


def test_cancelled_rows_are_freed_by_the_next_step(int8):
    lanes = Lanes(int8, rows=160)
    jobs = [Submitted(lanes, [source], beam_size=4) for source in random_sources(40, longest=5)]
    lanes.step()
    assert lanes.rows == 160
    for job in jobs[::2]:
        job.request.closed = True
    lanes.step()
    assert lanes.rows <= 80
    lanes.finish()
    assert [job.done for job in jobs] == [False, True] * 20
    assert_idle(lanes)


def test_a_deadline_ends_running_and_waiting_requests(int8):
    lanes = Lanes(int8, rows=4)
    running, waiting, patient = (Submitted(lanes, random_sources(1), beam_size=4) for _ in range(3))
    lanes.step()
    running.request.deadline = waiting.request.deadline = time.monotonic() - 1
    lanes.finish()
    assert isinstance(running.error, DeadlineError)
    assert isinstance(waiting.error, DeadlineError)
    assert patient.done
    assert_idle(lanes)


def break_encoding(monkeypatch):
    return [10**6, 1]  # Past the end of the embedding table.


def break_steps(monkeypatch, failure=None):
    """Fail each step that holds a row whose source is 77 tokens long, from its second token."""
    step = Runner.step

    def broken_step(runner, queries):
        cache = runner.cache
        bad = [cache.source.lengths[q.row] == 77 and cache.target.lengths[q.row] for q in queries]
        if any(bad) and failure is None:
            raise RuntimeError("a kernel failed")
        return [failure if b else p for b, p in zip(bad, step(runner, queries), strict=True)]

    monkeypatch.setattr(Runner, "step", broken_step)
    return [5] * 77


def break_scores(monkeypatch):
    return break_steps(monkeypatch, Prediction([3, 4], [float("nan")] * 2))


@pytest.mark.parametrize("sabotage", [break_encoding, break_steps, break_scores])
def test_a_failed_request_fails_alone(int8, monkeypatch, sabotage):
    sources = random_sources(2)
    expected = decode(Lanes(int8), sources, beam_size=2)
    lanes = Lanes(int8)  # So few rows share one lane.
    before = Submitted(lanes, sources[:1], beam_size=2)
    bad = Submitted(lanes, [sabotage(monkeypatch)], beam_size=2)
    after = Submitted(lanes, sources[1:], beam_size=2)
    lanes.finish()
    assert isinstance(bad.error, EngineError)
    assert [before.results[0], after.results[0]] == expected
    assert_idle(lanes)
