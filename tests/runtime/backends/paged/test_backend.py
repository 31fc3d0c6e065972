"""The paged back end on the CPU, where a plain reference takes the place of `PagedAttention`."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from attendant.core.errors import DeviceError
from attendant.export.pipeline import export_bundle
from attendant.runtime.backends import cache_sizes as sizing
from attendant.runtime.backends.kv_tensors import token_bytes
from attendant.runtime.backends.paged import cache, sampling
from attendant.runtime.backends.paged.forward import Forward
from attendant.runtime.bundle.transformer import Shape
from attendant.runtime.engine.grammar import Grammars
from attendant.runtime.engine.request import Bans
from attendant.runtime.engine.sequence import SequenceGroup
from attendant.runtime.vocabulary import Vocabulary
from tests.decoding import Sampled, Submitted, Workers, sample
from tests.tiny_decoders import VOCABULARY, load_reference, random_prompt, save_checkpoint

BLOCK = 64


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for module in (sizing, cache):
        monkeypatch.setattr(module, "block_tokens", lambda shape: BLOCK)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export(family, precision="bf16", device="cuda"):
        """The checkpoint is in bf16, so that the bundle has its very weights."""
        folder = save_checkpoint(tmp_path_factory.mktemp(family), family)
        load = functools.partial(transformers.AutoModelForCausalLM.from_pretrained, folder)
        load(dtype=torch.bfloat16).save_pretrained(folder)
        out = tmp_path_factory.mktemp(precision)
        bundle = export_bundle(str(folder), out, precision=precision, device=device).bundle
        return bundle, load(dtype=torch.float32, attn_implementation="eager")

    return export


def generated(model, prompt, count, **options):
    options |= {"max_new_tokens": count, "do_sample": False, "eos_token_id": VOCABULARY}
    return model.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist()


def pooled(bundle, blocks, rows=16):
    size = BLOCK * token_bytes(bundle.manifest.shape)
    workers = Workers(bundle, rows=rows, cache_bytes=(blocks + 1) * size, threads=1)
    return workers, workers.each[0].scheduler.cache.manager


def finish(workers, manager):
    while workers.step():
        manager.check_integrity()
    assert manager.used == 0


@pytest.fixture
def preempted(monkeypatch):
    groups, recompute = [], SequenceGroup.recompute
    monkeypatch.setattr(
        SequenceGroup, "recompute", lambda group: (groups.append(group), recompute(group))
    )
    return groups


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "qwen3", "phi3"])
def test_greedy_tokens_are_transformers_with_shared_prefixes(exported, family):
    (bundle, model), prompts = exported(family), [random_prompt(200)[:n] for n in (1, 150, 200)]
    workers, manager = pooled(bundle, blocks=32)
    expected = [generated(model, prompt, 16) for prompt in prompts]
    for _ in range(2):
        replies = [Sampled(workers, prompt, ignore_eos=True) for prompt in prompts]
        finish(workers, manager)
        assert [reply.ids for reply in replies] == expected
    assert [reply.parts[0].cached_tokens for reply in replies] == [0, 128, 192]


def test_without_flash_attention_each_prefill_runs_alone(exported, monkeypatch):
    (bundle, model), prompts = exported("llama"), [random_prompt(n, n) for n in (1, 1, 9, 30)]
    workers, runs, run = Workers(bundle, threads=1), [], Forward.run
    workers.each[0].backends.all_threads._has_flash_attention = False
    monkeypatch.setattr(Forward, "run", lambda self, parts: (runs.append(parts), run(self, parts)))
    replies = [Sampled(workers, prompt, 4, ignore_eos=True) for prompt in prompts]
    workers.finish()
    assert list(map(len, runs)) == [1, 1]
    assert [reply.ids for reply in replies] == [generated(model, each, 4) for each in prompts]


def test_a_residual_stream_beyond_fp16_is_kept_in_rows(exported, tmp_path):
    assert exported("llama", "fp16")[0].manifest.paged == "fp16"
    model = load_reference(folder := save_checkpoint(tmp_path / "in", "gemma3_text"))
    model.model.layers[0].post_feedforward_layernorm.weight.data += 40_000
    model.save_pretrained(folder)
    made = export_bundle(str(folder), tmp_path / "out", precision="fp16", device="cuda")
    assert (made.bundle.manifest.paged, made.bundle.manifest.precision) == (None, "fp16")


def test_sequences_with_one_prefix_hold_it_once(exported):
    workers, manager = pooled(exported("llama")[0], blocks=64)
    for last in range(3, 11):
        Sampled(workers, [*random_prompt(3 * BLOCK), last], max_tokens=40, ignore_eos=True)
    for _ in range(20):
        workers.step()
    assert (workers.rows, manager.used) == (8, 3 + 8)


def test_preempted_and_cancelled_sequences_change_no_tokens(exported, preempted):
    (bundle, model), prompts = exported("llama"), [random_prompt(50, seed) for seed in range(5)]
    workers, manager = pooled(bundle, blocks=7)
    beams = Submitted(workers, [()], beam_size=2, max_tokens=40, start=prompts[0])
    workers.step()
    cancelled, *replies = (Sampled(workers, p, max_tokens=90, ignore_eos=True) for p in prompts)
    for _ in range(10):
        workers.step()
    cancelled.request.closed = True
    finish(workers, manager)
    assert len(preempted) >= 2
    assert [reply.ids for reply in replies] == [generated(model, p, 90) for p in prompts[1:]]
    assert list(beams.results[0][0].tokens) == generated(model, prompts[0], 40, num_beams=2)


def test_preempted_beams_are_computed_again(exported, preempted):
    (bundle, model), prompt = exported("llama"), random_prompt(60)
    workers, manager = pooled(bundle, blocks=6)
    older = [Sampled(workers, random_prompt(40, n), max_tokens=80, ignore_eos=True) for n in (1, 2)]
    workers.step()
    beams = Submitted(workers, [()], beam_size=3, max_tokens=40, start=prompt)
    finish(workers, manager)
    assert any(group.request is beams.request for group in preempted)
    assert all(reply.done for reply in older)
    assert list(beams.results[0][0].tokens) == generated(model, prompt, 40, num_beams=3)


SETTINGS = [
    {"temperature": 1},
    {"temperature": 0.7, "top_k": 5, "log_probs": 3},
    {"temperature": 1.5, "top_p": 0.8},
    {"temperature": 1, "top_p": 0},
    {"temperature": 1, "top_k": 40, "top_p": 0.9, "min_p": 0.05},
    {"temperature": 0, "repetition_penalty": 1.5, "log_probs": 0},
    {
        "temperature": 1,
        "presence_penalty": 1,
        "frequency_penalty": -0.5,
        "logit_bias": {7: 5, 9: -100},
    },
    {"temperature": 0, "bans": Bans(no_repeat_ngram_size=1, suppressed=(3, 4))},
    {"temperature": 0, "log_probs": 1, "score_prompt": True},
]


@pytest.mark.parametrize("shortlist", [sampling.SHORTLIST, 8])
def test_the_device_samples_as_the_host_does(exported, monkeypatch, shortlist):
    monkeypatch.setattr(sampling, "SHORTLIST", shortlist)
    monkeypatch.setattr(sampling, "RUN_LOGITS", 3 * VOCABULARY)
    bundle, host = exported("llama")[0], exported("llama", "fp32", "cpu")[0]
    schema = {"type": "array", "items": {"type": "integer"}, "minItems": 5}
    grammar = Grammars(Vocabulary(bundle), [2]).compile(schema)
    found = []
    for workers in (Workers(bundle), Workers(host)):
        every = enumerate([*SETTINGS, {"temperature": 1, "grammar": grammar}])
        found.append(
            [Sampled(workers, random_prompt(70, n), 24, (n,), **each) for n, each in every]
        )
        workers.finish()
    for ours, theirs in zip(*found, strict=True):
        assert ours.ids == theirs.ids
        pairs = zip(*([*r.parts[0].prompt, *r.tokens] for r in (ours, theirs)), strict=True)
        for one, other in pairs:
            assert one.log_prob == pytest.approx(other.log_prob, abs=1e-3)
            assert dict(one.alternatives) == pytest.approx(dict(other.alternatives), abs=1e-3)


def test_a_sampled_step_copies_no_logits_and_runs_ahead_of_the_scheduler(exported, monkeypatch):
    workers, runs = Workers(exported("llama")[0]), []
    monkeypatch.delattr(sampling.DeviceSampler, "_logits")
    decode = Forward.decode
    monkeypatch.setattr(
        Forward, "decode", lambda self, parts: (runs.append(parts), decode(self, parts))
    )
    reply = Sampled(workers, random_prompt(9), 5, (1,), temperature=1, top_p=0.9, log_probs=2)
    workers.step()
    assert [part.tokens for (part,) in runs] == [tuple(reply.ids)]
    workers.finish()
    assert [part.tokens[0] for (part,) in runs] == reply.ids


def test_int4_on_a_gpu_is_near_the_original(exported):
    (bundle, model), prompt = exported("llama", "int4"), random_prompt(100)
    assert (bundle.manifest.precision, bundle.manifest.paged) == ("int4", "bf16")
    scored = sample(Workers(bundle), prompt, max_tokens=1, log_probs=0, score_prompt=True)
    log_probs = model(torch.tensor([prompt])).logits[0].log_softmax(-1).detach()
    expected = log_probs[range(len(prompt) - 1), prompt[1:]].numpy()
    found = [token.log_prob for token in scored.parts[0].prompt]
    assert np.std(found - expected) < 0.4 * expected.std()


def test_2_gb_hold_256_chats_of_smollm2_at_its_full_context(exported, monkeypatch):
    monkeypatch.undo()
    bundle = exported("llama")[0]
    smollm2 = Shape(
        layers=30,
        heads=3,
        head_size=64,
        vocabulary=49152,
        max_source_tokens=0,
        max_target_tokens=8192,
    )
    real = replace(
        bundle, device="cuda", manifest=bundle.manifest.model_copy(update={"shape": smollm2})
    )
    sizes = sizing.cache_sizes(real, 256, 2e9 / 2**20, None)
    assert sizes.context == 8192

    # The tiny model, in a pool with as many tokens.
    tokens = sizes.total_bytes // token_bytes(smollm2, np.float16)
    workers = Workers(bundle, rows=256, cache_bytes=tokens * token_bytes(bundle.manifest.shape))
    scheduler = workers.each[0].scheduler
    for seed in range(256):
        Sampled(workers, random_prompt(200, seed), max_tokens=400)
    scheduler.admit(0)
    scheduler.schedule()
    assert sum(group.is_allocated for group in scheduler.batch.groups) == 256


def test_replicas_keep_to_their_part_of_the_card():
    gigabytes, budgets = 2**30, {"chat": None, "other": None, "translator": 2048, "embedder": 0}
    share = sizing.share_card(20 * gigabytes, 4 * gigabytes, budgets)
    assert share == (18 - 4 - 8 - 2) * 1024 // 2
    with pytest.raises(DeviceError, match=r"would take 14,592 MB .* may use 9,216 MB"):
        sizing.share_card(10 * gigabytes, 4 * gigabytes, budgets)
