import math
import random

import pytest
import torch

from attendant.export.runtime.cache import token_bytes
from attendant.export.twins import portable
from attendant.service.engine import scheduler
from attendant.service.engine.bans import Bans
from attendant.service.engine.request import Prompt, Request, Sampling, SearchOptions
from attendant.service.engine.reservations import Capacity, Reservation, can_all_end
from tests.decoding import Lanes, Sampled, sample
from tests.tiny_decoders import CONTEXT, END, random_prompt


@pytest.mark.parametrize("length", [1, 2, 63, 64, 65, 129, CONTEXT - 16])
def test_greedy_matches_transformers_at_any_cut_of_the_prompt(llama_fp32, llama_reference, length):
    prompt = random_prompt(length, seed=length)
    expected = llama_reference.generate(torch.tensor([prompt]), max_new_tokens=16, do_sample=False)
    assert sample(Lanes(llama_fp32), prompt).ids == expected[0, length:].tolist()


def test_beams_after_a_long_prompt_match_transformers(llama_fp32, llama_reference):
    lanes, prompt, outcomes = Lanes(llama_fp32), random_prompt(150), []
    expected = llama_reference.generate(
        torch.tensor([prompt]), max_new_tokens=8, num_beams=3, num_return_sequences=3
    )
    for cached in (0, 128):
        lanes.scheduler.add(
            Request([Prompt((), prompt, 8)], SearchOptions(3), math.inf, outcomes.append)
        )
        lanes.finish()
        assert [list(each.tokens) for each in outcomes[-1].hypotheses] == expected[:, 150:].tolist()
        assert outcomes[-1].cached_tokens == cached


def test_scores_of_prompt_and_reply_match_transformers(llama_fp32, llama_reference):
    lanes, prompt = Lanes(llama_fp32), random_prompt(129)
    sample(lanes, prompt)  # Its blocks are kept, and are of no use for scoring.
    sampled = sample(lanes, prompt, temperature=1.5, seed=(1,), log_probs=2, score_prompt=True)
    scores = [*sampled.parts[0].prompt, *sampled.tokens]
    tokens = torch.tensor([*prompt, *sampled.ids])
    expected = llama_reference(tokens[None]).logits[0, :-1].log_softmax(-1)
    assert [each.id for each in scores] == tokens[1:].tolist()
    own = expected.gather(1, tokens[1:, None]).flatten().tolist()
    assert [each.log_prob for each in scores] == pytest.approx(own, abs=1e-3)
    assert [each.alternatives[1][0] for each in scores] == expected.topk(2).indices[:, 1].tolist()


@pytest.mark.parametrize("seed", range(3))
def test_company_cancelling_reuse_and_a_tight_cache_change_no_bit(llama_int8, monkeypatch, seed):
    monkeypatch.setattr(scheduler, "GROWTH_TOKENS", 16)
    chance = random.Random(seed)
    lanes = Lanes(llama_int8, cache_bytes=1400 * token_bytes(llama_int8.manifest.shape))
    jobs = []
    for number in range(24):
        prompt = random_prompt(chance.choice([0, 64, 150]), chance.randrange(2))
        prompt += random_prompt(chance.randint(1, 70), number)
        options = {"temperature": number % 2, "seed": (number,), "log_probs": 1}
        options["max_tokens"] = chance.randint(1, 70)
        jobs.append((Sampled(lanes, prompt, **options), prompt, options))
        if chance.random() < 0.2:
            chance.choice(jobs)[0].request.dropped.add(0)
        for _ in range(chance.randrange(5)):
            lanes.step()
            assert lanes.scheduler.reserved.cache_bytes <= lanes.scheduler.budget.cache_bytes
    lanes.finish()

    assert lanes.scheduler.reserved == Capacity(0, 0)
    assert any(sampled.done and sampled.parts[0].cached_tokens for sampled, *_ in jobs)
    for sampled, prompt, options in jobs:
        assert sampled.done or sampled.request.dropped
        alone = sample(Lanes(llama_int8, threads=1), prompt, **options)
        assert sampled.tokens == alone.tokens[: len(sampled.tokens)]


@pytest.mark.parametrize("company", [1, 6])
def test_drafts_save_steps_and_change_no_token(llama_int8, monkeypatch, company):
    monkeypatch.setattr(scheduler, "GROWTH_TOKENS", 16)
    prompts = [random_prompt(3 + seed, seed) * 3 for seed in range(company)]
    lanes = Lanes(llama_int8, threads=1)
    jobs = [Sampled(lanes, each, CONTEXT - len(each), ignore_eos=True) for each in prompts]
    lanes.finish()
    assert any(len(part.tokens) > 2 for job in jobs for part in job.parts)
    for prompt, job in zip(prompts, jobs, strict=True):
        plain = sample(lanes, prompt, max_tokens=len(job.ids), ignore_eos=True, log_probs=0)
        assert len(plain.parts) == CONTEXT - len(prompt)
        assert job.ids == plain.ids


def test_a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt(llama_int8):
    lanes = Lanes(llama_int8, threads=1)
    stream = Sampled(lanes, [5], max_tokens=50, ignore_eos=True, log_probs=0)
    long, short = Sampled(lanes, random_prompt(600)), Sampled(lanes, random_prompt(20, seed=1))
    for steps in range(1, 11):
        lanes.step()
        assert (len(stream.ids), long.ids) == (steps, [])
    assert len(short.ids) >= 9
    lanes.step()
    assert long.ids


def test_short_prompts_do_not_starve_a_long_one(llama_int8):
    lanes = Lanes(llama_int8, threads=1)
    long = Sampled(lanes, random_prompt(300), max_tokens=1)
    for number in range(10):
        Sampled(lanes, random_prompt(60, seed=number + 1), max_tokens=1)
        lanes.step()
    assert long.done


def test_replies_that_could_each_fill_the_cache_run_together_and_all_end(llama_int8, monkeypatch):
    monkeypatch.setattr(scheduler, "GROWTH_TOKENS", 16)
    bundle = portable(llama_int8)  # A native cache has room for two such replies.
    lanes = Lanes(bundle, cache_bytes=1024 * token_bytes(bundle.manifest.shape), threads=1)
    assert lanes.each[0].cache.tokens == 512
    jobs = [Sampled(lanes, [number + 3], max_tokens=300, ignore_eos=True) for number in range(6)]
    lanes.step()
    assert lanes.rows >= 4
    while lanes.step():
        assert sum(lanes.each[0].cache.target.lengths) <= 512
    assert [len(job.ids) for job in jobs] == [300] * 6


def test_a_short_reply_never_waits_for_one_request_that_grows(llama_int8, monkeypatch):
    monkeypatch.setattr(scheduler, "GROWTH_TOKENS", 64)
    lanes = Lanes(llama_int8, cache_bytes=2048 * token_bytes(llama_int8.manifest.shape), threads=1)
    options, parts = SearchOptions(sampling=Sampling(temperature=0, ignore_eos=True)), []
    lanes.scheduler.add(Request([Prompt((), (5,), 300)] * 8, options, math.inf, parts.append))
    while sum(part.is_last for part in parts) < 8:
        short = Sampled(lanes, [6], max_tokens=1)
        lanes.step()
        assert short.done


@pytest.mark.parametrize("hog", ["long prompts", "many replies"])
def test_another_tenants_short_reply_has_its_steps_to_itself(llama_int8, hog):
    lanes, parts = Lanes(llama_int8, rows=64, threads=1), []
    options = SearchOptions(sampling=Sampling(temperature=0, ignore_eos=True, log_probs=0))
    for seed in range(6):
        long = [Prompt((), tuple(random_prompt(600, seed)), 4)]
        prompts = long if hog == "long prompts" else [Prompt((), (5,), 300)] * 64
        lanes.scheduler.add(Request(prompts, options, math.inf, parts.append, tenant="a"))
    lanes.step()
    before, own = {each: each.length for each in lanes.each[0].batch.decodings}, []
    lanes.scheduler.add(Request([Prompt((), (6, 7), 3)], options, math.inf, own.append, tenant="b"))
    for _ in range(3):
        lanes.step()
    assert own[-1].is_last
    assert before == {each: each.length for each in before}
    lanes.step()
    assert before != {each: each.length for each in before}


def test_reservations_are_safe_if_some_order_lets_all_end():
    assert can_all_end([Reservation(1, 2, 9), Reservation(1, 5, 7)], budget=9)
    assert not can_all_end([Reservation(1, 3, 9), Reservation(1, 5, 7)], budget=9)


def test_the_end_token_ends_a_reply_unless_it_is_put_off_or_ignored(llama_int8):
    def reply(**options):
        sampled = sample(Lanes(llama_int8), [5], max_tokens=6, logit_bias={END: 100}, **options)
        return [token == END for token in sampled.ids], sampled.parts[-1].ended

    assert reply() == ([True], True)
    assert reply(bans=Bans(min_tokens=2)) == ([False, False, True], True)
    assert reply(ignore_eos=True) == ([True] * 6, False)
