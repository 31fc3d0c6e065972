"""GPT-2, DistilGPT-2 and SmolLM2 on newstest2014, against transformers."""

import math
import shutil
import statistics
from functools import partial

import pytest
import torch
import transformers

from attendant.export.pipeline import export_bundle
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.config.sources import validate_config
from attendant.service.serve.bundles import ensure_bundles
from tests.decoding import Sampled, Workers

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
TIE = 1e-3
slow = partial(pytest.param, marks=pytest.mark.thorough)


def load(source):
    return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)


@pytest.mark.parametrize("source", [slow(GPT2), "distilbert/distilgpt2", slow(SMOLLM2)])
@torch.inference_mode()
def test_fp32_gives_the_greedy_tokens_of_transformers(newstest, tmp_path, source, thorough):
    """If each token is the best after those before it, they are the greedy reply."""
    count = 50 if thorough else 10
    bundle = export_bundle(source, tmp_path, precision="fp32").bundle
    workers, vocabulary = Workers(bundle, rows=64), Vocabulary(bundle)
    prompts = [vocabulary.encode(line[:60], marks=True) for line in newstest[0][::60][:count]]
    replies = [Sampled(workers, prompt, max_tokens=20, ignore_eos=True) for prompt in prompts]
    workers.finish()
    shutil.rmtree(tmp_path)

    model, behind = load(source), []
    for prompt, reply in zip(prompts, replies, strict=True):
        logits = model(torch.tensor([prompt + reply.ids[:-1]]), logits_to_keep=20).logits[0]
        behind += (logits.amax(dim=1) - logits[range(20), reply.ids]).tolist()
    print(f"{source}: {behind.count(0)} of {len(behind)} tokens are the same")
    assert len(behind) == 20 * count
    assert max(behind) < TIE


@pytest.mark.parametrize("source", [slow(GPT2), SMOLLM2])
@torch.inference_mode()
def test_int8_keeps_the_perplexity_within_two_percent(newstest, source):
    bundle = ensure_bundles(validate_config({"models": {"it": {"source": source}}})).by_name["it"]
    tokens = Vocabulary(bundle).encode(" ".join(newstest[0]), marks=False)
    windows = [tokens[start : start + 256] for start in range(0, 64_000, 4000)]
    workers = Workers(bundle)
    scored = [
        Sampled(workers, each, max_tokens=0, log_probs=0, score_prompt=True) for each in windows
    ]
    workers.finish()

    model = load(source)
    exact = statistics.fmean(
        model(each, labels=each).loss for each in torch.tensor(windows).split(1)
    )
    ours = -statistics.fmean(token.log_prob for each in scored for token in each.parts[0].prompt)
    print(f"{source}: {math.exp(ours - exact) - 1:+.2%}")
    assert abs(math.exp(ours - exact) - 1) < 0.02
