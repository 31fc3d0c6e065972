import math
import random

import pytest
import torch

from attendant.runtime.backends.kv_tensors import token_bytes
from attendant.runtime.backends.variants import portable
from attendant.runtime.engine import admission as admission
from attendant.runtime.engine.admission import Capacity, Reservation, is_safe_state
from attendant.runtime.engine.request import Bans, Prompt, Request, SamplingParams, SearchOptions
from tests.decoding import Sampled, Workers, sample
from tests.tiny_decoders import CONTEXT, END, random_prompt


@pytest.mark.parametrize("length", [1, 2, 63, 64, 65, 129, CONTEXT - 16])
def test_greedy_matches_transformers_at_any_cut_of_the_prompt(llama_fp32, llama_reference, length):
    prompt = random_prompt(length, seed=length)
    expected = llama_reference.generate(torch.tensor([prompt]), max_new_tokens=16, do_sample=False)
    assert sample(Workers(llama_fp32), prompt).ids == expected[0, length:].tolist()


def test_beams_after_a_long_prompt_match_transformers(llama_fp32, llama_reference):
    workers, prompt, outcomes = Workers(llama_fp32), random_prompt(150), []
    expected = llama_reference.generate(
        torch.tensor([prompt]), max_new_tokens=8, num_beams=3, num_return_sequences=3
    )
    for cached in (0, 128):
        workers.admission.add(
            Request([Prompt((), prompt, 8)], SearchOptions(3), math.inf, outcomes.append)
        )
        workers.finish()
        assert [list(each.tokens) for each in outcomes[-1].hypotheses] == expected[:, 150:].tolist()
        assert outcomes[-1].cached_tokens == cached


def test_scores_of_prompt_and_reply_match_transformers(llama_fp32, llama_reference):
    workers, prompt = Workers(llama_fp32), random_prompt(129)
    sample(workers, prompt)  # Its blocks are kept, and are of no use for scoring.
    sampled = sample(workers, prompt, temperature=1.5, seed=(1,), log_probs=2, score_prompt=True)
    scores = [*sampled.parts[0].prompt, *sampled.tokens]
    tokens = torch.tensor([*prompt, *sampled.ids])
    expected = llama_reference(tokens[None]).logits[0, :-1].log_softmax(-1)
    assert [each.id for each in scores] == tokens[1:].tolist()
    own = expected.gather(1, tokens[1:, None]).flatten().tolist()
    assert [each.log_prob for each in scores] == pytest.approx(own, abs=1e-3)
    assert [each.alternatives[1][0] for each in scores] == expected.topk(2).indices[:, 1].tolist()


@pytest.mark.parametrize("seed", range(3))
def test_company_cancelling_reuse_and_a_tight_cache_change_no_bit(llama_int8, monkeypatch, seed):
    monkeypatch.setattr(admission, "GROWTH_TOKENS", 16)
    rng = random.Random(seed)
    workers = Workers(llama_int8, cache_bytes=1400 * token_bytes(llama_int8.manifest.shape))
    jobs = []
    for number in range(24):
        prompt = random_prompt(rng.choice([0, 64, 150]), rng.randrange(2))
        prompt += random_prompt(rng.randint(1, 70), number)
        options = {"temperature": number % 2, "seed": (number,), "log_probs": 1}
        options["max_tokens"] = rng.randint(1, 70)
        jobs.append((Sampled(workers, prompt, **options), prompt, options))
        if rng.random() < 0.2:
            rng.choice(jobs)[0].request.aborted.add(0)
        for _ in range(rng.randrange(5)):
            workers.step()
            assert workers.admission.reserved.cache_bytes <= workers.admission.budget.cache_bytes
    workers.finish()

    assert workers.admission.reserved == Capacity(0, 0)
    assert any(sampled.done and sampled.parts[0].cached_tokens for sampled, *_ in jobs)
    for sampled, prompt, options in jobs:
        assert sampled.done or sampled.request.aborted
        alone = sample(Workers(llama_int8, threads=1), prompt, **options)
        assert sampled.tokens == alone.tokens[: len(sampled.tokens)]


@pytest.mark.parametrize("company", [1, 6])
def test_drafts_save_steps_and_change_no_token(llama_int8, monkeypatch, company):
    monkeypatch.setattr(admission, "GROWTH_TOKENS", 16)
    prompts = [random_prompt(3 + seed, seed) * 3 for seed in range(company)]
    workers = Workers(llama_int8, threads=1)
    jobs = [Sampled(workers, each, CONTEXT - len(each), ignore_eos=True) for each in prompts]
    workers.finish()
    assert any(len(part.tokens) > 2 for job in jobs for part in job.parts)
    for prompt, job in zip(prompts, jobs, strict=True):
        plain = sample(workers, prompt, max_tokens=len(job.ids), ignore_eos=True, log_probs=0)
        assert len(plain.parts) == CONTEXT - len(prompt)
        assert job.ids == plain.ids


def test_a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt(llama_int8):
    workers = Workers(llama_int8, threads=1)
    stream = Sampled(workers, [5], max_tokens=50, ignore_eos=True, log_probs=0)
    long, short = Sampled(workers, random_prompt(600)), Sampled(workers, random_prompt(20, seed=1))
    for steps in range(1, 11):
        workers.step()
        assert (len(stream.ids), long.ids) == (steps, [])
    assert len(short.ids) >= 9
    workers.step()
    assert long.ids


def test_short_prompts_do_not_starve_a_long_one(llama_int8):
    workers = Workers(llama_int8, threads=1)
    long = Sampled(workers, random_prompt(300), max_tokens=1)
    for number in range(10):
        Sampled(workers, random_prompt(60, seed=number + 1), max_tokens=1)
        workers.step()
    assert long.done


def test_replies_that_could_each_fill_the_cache_run_together_and_all_end(llama_int8, monkeypatch):
    monkeypatch.setattr(admission, "GROWTH_TOKENS", 16)
    bundle = portable(llama_int8)  # A native cache has room for two such replies.
    workers = Workers(bundle, cache_bytes=820 * token_bytes(bundle.manifest.shape), threads=1)
    assert workers.each[0].scheduler.cache.tokens == 512
    jobs = [Sampled(workers, [number + 3], max_tokens=300, ignore_eos=True) for number in range(6)]
    workers.step()
    assert workers.rows >= 4
    while workers.step():
        assert sum(workers.each[0].scheduler.cache.target.lengths) <= 820 * 3 / 4
    assert [len(job.ids) for job in jobs] == [300] * 6


def test_a_short_reply_never_waits_for_one_request_that_grows(llama_int8, monkeypatch):
    monkeypatch.setattr(admission, "GROWTH_TOKENS", 64)
    workers = Workers(
        llama_int8, cache_bytes=2048 * token_bytes(llama_int8.manifest.shape), threads=1
    )
    options, parts = SearchOptions(sampling=SamplingParams(temperature=0, ignore_eos=True)), []
    workers.admission.add(Request([Prompt((), (5,), 300)] * 8, options, math.inf, parts.append))
    while sum(part.is_last for part in parts) < 8:
        short = Sampled(workers, [6], max_tokens=1)
        workers.step()
        assert short.done


@pytest.mark.parametrize("hog", ["long prompts", "many replies"])
def test_another_tenants_short_reply_has_its_steps_to_itself(llama_int8, hog):
    workers, parts = Workers(llama_int8, rows=64, threads=1), []
    options = SearchOptions(sampling=SamplingParams(temperature=0, ignore_eos=True, log_probs=0))
    for seed in range(6):
        long = [Prompt((), tuple(random_prompt(600, seed)), 4)]
        prompts = long if hog == "long prompts" else [Prompt((), (5,), 300)] * 64
        workers.admission.add(Request(prompts, options, math.inf, parts.append, tenant="a"))
    workers.step()
    before, own = {each: each.computed for each in workers.each[0].scheduler.batch.groups}, []
    workers.admission.add(
        Request([Prompt((), (6, 7), 3)], options, math.inf, own.append, tenant="b")
    )
    for _ in range(3):
        workers.step()
    assert own[-1].is_last
    assert before == {each: each.computed for each in before}
    workers.step()
    assert before != {each: each.computed for each in before}


def test_reservations_are_safe_if_some_order_lets_all_end():
    assert is_safe_state([Reservation(1, 2, 9), Reservation(1, 5, 7)], budget=9)
    assert not is_safe_state([Reservation(1, 3, 9), Reservation(1, 5, 7)], budget=9)


def test_the_end_token_ends_a_reply_unless_it_is_put_off_or_ignored(llama_int8):
    def reply(**options):
        sampled = sample(Workers(llama_int8), [5], max_tokens=6, logit_bias={END: 100}, **options)
        return [token == END for token in sampled.ids], sampled.parts[-1].ended

    assert reply() == ([True], True)
    assert reply(bans=Bans(min_tokens=2)) == ([False, False, True], True)
    assert reply(ignore_eos=True) == ([True] * 6, False)
