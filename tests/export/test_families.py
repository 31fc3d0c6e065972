"""Each decoder family, from its checkpoint to the engine's tokens."""

import ctypes
import functools

import numpy as np
import pytest
import torch
import transformers

from attendant.export import reference
from attendant.export.pipeline import export_bundle
from attendant.models import weights
from attendant.runtime.backends.base import Query, RowCopy
from tests.decoding import Sampled, Workers, decode, make_backend, sample
from tests.tiny_decoders import (
    SHORT_CONTEXT,
    SIZES,
    TEMPLATE,
    VOCABULARY,
    byte_level_tokenizer,
    load_reference,
    random_prompt,
    save_checkpoint,
)

FAMILIES = [name for name in SIZES if name not in ("gpt2", "llama", "qwen2")]
NEW_TOKENS = 24
# Past the windows, and for LongRoPE within the short context, across its end, and beyond it.
LENGTHS = (5, SHORT_CONTEXT - 10, 270)


@pytest.fixture(scope="module")
def checkpoint_of(tmp_path_factory):
    return functools.cache(lambda family: save_checkpoint(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="module")
def bundle_of(checkpoint_of, tmp_path_factory):
    @functools.cache
    def export(family, precision):
        out = tmp_path_factory.mktemp(precision)
        bundle = export_bundle(str(checkpoint_of(family)), out, precision=precision).bundle
        assert bundle.manifest.precision == precision
        return bundle

    return export


def generated(model, prompt, **options):
    options |= {"max_new_tokens": NEW_TOKENS, "do_sample": False, "eos_token_id": VOCABULARY}
    return model.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist()


def greedy(workers, prompts):
    replies = [Sampled(workers, prompt, NEW_TOKENS, ignore_eos=True) for prompt in prompts]
    workers.finish()
    return replies


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_tokens_are_transformers_alone_batched_and_after_a_cached_prefix(
    checkpoint_of, bundle_of, family
):
    model, bundle = load_reference(checkpoint_of(family)), bundle_of(family, "fp32")
    prompts = [random_prompt(LENGTHS[-1])[:length] for length in LENGTHS]
    expected = [generated(model, prompt) for prompt in prompts]
    assert len({token for reply in expected for token in reply}) > 4

    alone = Workers(bundle)
    assert [greedy(alone, [prompt])[0].ids for prompt in prompts] == expected
    together = Workers(bundle, threads=1)
    assert [reply.ids for reply in greedy(together, prompts)] == expected
    again = greedy(together, prompts)
    assert [reply.ids for reply in again] == expected
    assert [reply.parts[0].cached_tokens for reply in again] == [0, 128, 256]


@pytest.mark.parametrize("family", ["phi3", "mistral"])
def test_beams_cross_the_short_context_and_the_window(checkpoint_of, bundle_of, family):
    model, prompt = load_reference(checkpoint_of(family)), random_prompt(SHORT_CONTEXT - 10)
    workers = Workers(bundle_of(family, "fp32"))
    (found,) = decode(workers, [()], start=prompt, beam_size=3, max_tokens=NEW_TOKENS)
    assert list(found[0].tokens) == generated(model, prompt, num_beams=3, use_cache=False)


@pytest.mark.parametrize(
    ("family", "precision"),
    [
        ("gemma2", "int8"),
        pytest.param("qwen3_moe", "int8", marks=pytest.mark.thorough),
        ("phi3", "int4"),
        ("mixtral", "int4"),
        pytest.param("gemma3_text", "int4", marks=pytest.mark.thorough),
    ],
)
def test_a_quantized_reply_is_the_same_in_any_batch_and_near_the_original(
    checkpoint_of, bundle_of, kernels, family, precision
):
    bundle, prompts = bundle_of(family, precision), [random_prompt(n, seed=n) for n in LENGTHS]
    workers = Workers(bundle, threads=1)
    alone = [sample(workers, prompt, log_probs=0).tokens for prompt in prompts]
    together = [Sampled(workers, prompt, log_probs=0) for prompt in prompts]
    workers.finish()
    assert [reply.tokens for reply in together] == alone

    query = Query(0, prompts[-1], want_logits=True)
    (found,) = make_backend(bundle, rows=1, threads=2).decode([query])
    expected = load_reference(checkpoint_of(family))(torch.tensor(prompts[-1:])).logits[0].detach()
    error = np.std(found.logits - expected.numpy()) / expected.std()
    assert error < {"int8": 0.15, "int4": 0.5}[precision]


def test_the_cache_frees_what_has_left_the_window(tmp_path, form):
    save_checkpoint(tmp_path / "in", "mistral", max_position_embeddings=4096)
    bundle = form(export_bundle(str(tmp_path / "in"), tmp_path / "out").bundle)
    backend = make_backend(bundle, rows=2, threads=1)
    for seed in range(40):
        backend.decode([Query(0, random_prompt(64, seed))])
    cache = backend.cache
    assert cache.row_bytes(0, 2560) == cache.row_bytes(0, 512)
    cache.copy([RowCopy(0, 1)])
    original, copied = backend.decode([Query(0, [7]), Query(1, [7])])
    assert original == copied
    assert 0 < written_bytes(cache) <= 2 * cache.row_bytes(0, 2560)


def written_bytes(cache):
    """A page that was given back reads as zeros."""
    flat = cache.target.flat
    size = flat.dtype.itemsize * flat.shape[0] * flat.shape[1]
    return np.count_nonzero(np.frombuffer(ctypes.string_at(flat.address, size), np.uint8))


def test_a_prefix_that_was_evicted_is_not_saved_again_without_its_window(bundle_of):
    bundle, prompt = bundle_of("mistral", "fp32"), random_prompt(600)
    expected = sample(Workers(bundle), prompt[:200]).ids
    workers = Workers(bundle, threads=1)
    prefixes = workers.each[0].scheduler.cache._prefix_cache
    Sampled(workers, prompt)
    for _ in range(7):
        workers.step()
    prefixes._free += prefixes._kept.values()
    prefixes._kept.clear()
    workers.finish()
    assert sample(workers, prompt[:200]).ids == expected


@pytest.mark.parametrize("head", ["ConditionalGeneration", "SequenceClassification"])
def test_gemma_3_is_read_from_beside_its_vision_tower(tmp_path, monkeypatch, head):
    """It is read in parts, as a large one is. bf16 rounds the root of this width."""
    monkeypatch.setattr(reference, "LOADED_WEIGHTS", 0)
    text = {"vocab_size": VOCABULARY, "eos_token_id": 2, **SIZES["gemma3_text"], "hidden_size": 40}
    text |= {"num_attention_heads": 4}
    vision = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "image_size": 32,
    }
    torch.manual_seed(0)
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=4, num_labels=3
    )
    getattr(transformers, f"Gemma3For{head}")(config).bfloat16().save_pretrained(tmp_path / "in")
    (tokenizer := byte_level_tokenizer()).chat_template = TEMPLATE
    tokenizer.save_pretrained(tmp_path / "in")
    assert export_bundle(str(tmp_path / "in"), tmp_path / "out", precision="fp32").error < 1e-4


def test_a_yarn_factor_raises_the_context(tmp_path):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
    save_checkpoint(tmp_path / "in", "qwen2", rope_scaling=yarn)
    bundle = export_bundle(str(tmp_path / "in"), tmp_path / "out", precision="fp32").bundle
    prompt = random_prompt(700)
    assert bundle.manifest.shape.max_target_tokens == 2048
    (reply,) = greedy(Workers(bundle), [prompt])
    assert reply.ids == generated(load_reference(tmp_path / "in"), prompt)


@pytest.mark.parametrize("family", ["gemma2", "mixtral"])
def test_a_large_checkpoint_is_read_in_parts_and_gives_the_same(tmp_path, monkeypatch, family):
    folder = save_checkpoint(tmp_path / "in", family)
    load_reference(folder).bfloat16().save_pretrained(folder)
    whole = export_bundle(str(folder), tmp_path / "whole", precision="int4")
    monkeypatch.setattr(weights, "RESIDENT_BYTES", 10_000)
    monkeypatch.setattr(reference, "LOADED_WEIGHTS", 0)
    in_parts = export_bundle(str(folder), tmp_path / "parts", precision="int4")
    assert in_parts.bundle.manifest.sha256 == whole.bundle.manifest.sha256
    assert in_parts.error == pytest.approx(whole.error, rel=1e-4)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["in", "parts", "whole"]
