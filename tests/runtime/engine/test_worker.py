import random
import sys
import time

import pytest
import torch

from attendant.core.errors import DeadlineError, EngineError
from attendant.runtime.backends.base import Prediction
from attendant.runtime.backends.onnx_backend import OnnxBackend
from attendant.runtime.engine import outbox
from attendant.runtime.engine.admission import Capacity
from tests.decoding import Sampled, Submitted, Workers, decode, resident_bytes, without_padding
from tests.tiny import random_sources


def assert_idle(workers):
    assert workers.admission.reserved == Capacity(0, 0)
    assert workers.admission.worker_rows == [0, 0]
    for worker in workers.each:
        assert not worker.scheduler.batch.owners
        assert not worker.scheduler.cache.source.lengths.any()
        assert not worker.scheduler.cache.target.lengths.any()


def test_greedy_matches_transformers(fp32, reference):
    sources = random_sources(30)
    decoded = decode(Workers(fp32), sources)
    for source, (best,) in zip(sources, decoded, strict=True):
        expected = reference.generate(torch.tensor([source]), max_new_tokens=24, num_beams=1)
        assert best.tokens == without_padding(expected[0])
    assert {best.ended for (best,) in decoded} == {True, False}


@pytest.mark.parametrize(("beam_size", "penalty"), [(2, 1.0), (4, 1.0), (4, 0.0), (7, 2.0)])
def test_the_n_best_match_transformers(fp32, reference, beam_size, penalty):
    sources = random_sources(12, seed=beam_size)
    decoded = decode(Workers(fp32), sources, beam_size=beam_size, length_penalty=penalty)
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
    rng = random.Random(seed)
    alone = Workers(int8)
    budget = 20 * alone.each[0].scheduler.cache.row_bytes(40, 24)
    workers = Workers(int8, rows=rng.choice([12, 40]), cache_bytes=budget)
    jobs = []
    for number in range(40):
        sources = random_sources(rng.randint(1, 3), seed=100 * seed + number)
        beam_size = rng.choice([1, 1, 2, 4, 9])
        jobs.append((Submitted(workers, sources, beam_size), sources, beam_size))
        if rng.random() < 0.3:
            rng.choice(jobs)[0].request.closed = True
        for _ in range(rng.randrange(8)):
            workers.step()
            assert workers.admission.reserved.cache_bytes <= budget
            assert workers.rows <= workers.admission.reserved.rows <= workers.admission.budget.rows
    workers.finish()

    assert_idle(workers)
    for submitted, sources, beam_size in jobs:
        assert submitted.done or submitted.request.closed
        for index, hypotheses in submitted.results.items():
            assert [hypotheses] == decode(alone, [sources[index]], beam_size=beam_size)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes pages back at once")
def test_the_workers_together_stay_within_the_budget(int8, form):
    budget = 2 * 2**20
    workers = Workers(form(int8), cache_bytes=budget)
    peak = 0
    for worker in workers.each * 2:
        Submitted(workers, [[5] * 100], beam_size=10)
        while worker.step():
            peak = max(peak, sum(resident_bytes(each.scheduler.cache) for each in workers.each))
    least = 0.1 if form(int8).manifest.native else 0.7  # Native beams share their source.
    assert least * budget < peak <= budget


def test_a_request_joins_a_running_batch_at_the_next_step(int8):
    workers = Workers(int8)
    Submitted(workers, random_sources(1), beam_size=4)
    workers.step()
    late = Submitted(workers, random_sources(1, seed=1), max_tokens=1)
    workers.step()
    assert late.done
    assert workers.rows == 4


def test_cancelled_rows_are_freed_by_the_next_step(int8):
    workers = Workers(int8, rows=160)
    jobs = [Submitted(workers, [source], beam_size=4) for source in random_sources(40, longest=5)]
    workers.step()
    assert workers.rows == 160
    for job in jobs[::2]:
        job.request.closed = True
    workers.step()
    assert workers.rows <= 80
    workers.finish()
    assert [job.done for job in jobs] == [False, True] * 20
    assert_idle(workers)


def test_a_deadline_ends_running_and_waiting_requests(int8):
    workers = Workers(int8, rows=4)
    running, waiting, patient = (
        Submitted(workers, random_sources(1), beam_size=4) for _ in range(3)
    )
    workers.step()
    running.request.deadline = waiting.request.deadline = time.monotonic() - 1
    workers.finish()
    assert isinstance(running.error, DeadlineError)
    assert isinstance(waiting.error, DeadlineError)
    assert patient.done
    assert_idle(workers)


def break_encoding(monkeypatch):
    return [10**6, 1]  # Past the end of the embedding table.


def break_steps(monkeypatch, failure=None):
    """Fail each step that holds a row whose source is 77 tokens long, from its second token."""
    step = OnnxBackend.decode

    def broken_step(backend, queries):
        cache = backend.cache
        bad = [cache.source.lengths[q.row] == 77 and cache.target.lengths[q.row] for q in queries]
        if any(bad) and failure is None:
            raise RuntimeError("a kernel failed")
        return [failure if b else p for b, p in zip(bad, step(backend, queries), strict=True)]

    monkeypatch.setattr(OnnxBackend, "decode", broken_step)
    return [5] * 77


def break_scores(monkeypatch):
    return break_steps(monkeypatch, Prediction([3, 4], [float("nan")] * 2))


@pytest.mark.parametrize("sabotage", [break_encoding, break_steps, break_scores])
def test_a_failed_request_fails_alone(int8, monkeypatch, sabotage):
    sources = random_sources(2)
    expected = decode(Workers(int8), sources, beam_size=2)
    workers = Workers(int8)  # So few rows share one worker.
    before = Submitted(workers, sources[:1], beam_size=2)
    bad = Submitted(workers, [sabotage(monkeypatch)], beam_size=2)
    after = Submitted(workers, sources[1:], beam_size=2)
    workers.finish()
    assert isinstance(bad.error, EngineError)
    assert [before.results[0], after.results[0]] == expected
    assert_idle(workers)


def test_long_sentences_gather_in_the_smaller_batch(int8):
    workers = Workers(int8)
    for length in [30, 5, 5, 5, 5, 5] * 4:
        Submitted(workers, [[7] * length])
    workers.step()
    batches = [[len(g.prompt.source) for g in w.scheduler.batch.groups] for w in workers.each]
    assert sorted(batches, key=len) == [[30] * 4, [5] * 20]


@pytest.mark.parametrize("count", [outbox.BURST_REQUESTS - 1, outbox.BURST_REQUESTS])
def test_under_load_the_tokens_between_the_first_and_the_last_come_in_bursts(
    llama_int8, monkeypatch, count
):
    monkeypatch.setattr(outbox, "BURST_S", 10**12)
    workers = Workers(llama_int8, threads=1)
    replies = [
        Sampled(workers, [5, 6], 9, (1,), temperature=1, ignore_eos=True) for _ in range(count)
    ]
    workers.finish()
    sizes = [len(part.tokens) for part in replies[0].parts]
    assert sizes == ([1, 8] if count == outbox.BURST_REQUESTS else [1] * 9)
    assert all(reply.done and reply.ids == replies[0].ids for reply in replies)
