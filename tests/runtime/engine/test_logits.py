from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from attendant.runtime.engine.logits import penalise, sample_token, sampling_weights, with_log_probs
from attendant.runtime.engine.request import SamplingParams


def random_logits(seed, size=300):
    return np.random.default_rng(seed).normal(0, 3, size).astype(np.float32)


@given(
    st.integers(0, 1000),
    st.sampled_from([0.05, 0.7, 1.0, 2.0]),
    st.sampled_from([1, 5, 100, 1000]),
    st.sampled_from([0.0, 0.3, 0.9, 1.0]),
    st.sampled_from([0.0, 0.05, 1.0]),
)
def test_the_filters_match_transformers(seed, temperature, top_k, top_p, min_p):
    logits = random_logits(seed)
    warpers = transformers.LogitsProcessorList(
        [
            transformers.TemperatureLogitsWarper(temperature),
            transformers.TopKLogitsWarper(top_k),
            transformers.TopPLogitsWarper(top_p),
            transformers.MinPLogitsWarper(min_p),
        ]
    )
    expected = warpers(None, torch.tensor(logits)[None])[0].softmax(-1)
    weights = sampling_weights(
        logits, SamplingParams(temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p)
    )
    np.testing.assert_allclose(weights / weights.sum(), expected, atol=1e-5)


def test_tokens_are_drawn_as_often_as_they_are_likely():
    logits = np.array([-np.inf, *np.log([0.5, 0.3, 0.2]), -np.inf], np.float32)
    rng = np.random.default_rng(0)
    drawn = Counter(sample_token(logits, SamplingParams(), rng.random()) for _ in range(5000))
    assert drawn == pytest.approx({1: 2500, 2: 1500, 3: 1000}, abs=100)


@given(st.integers(0, 1000), st.sampled_from([0, 1, 40, 500]), st.sampled_from([0.5, 1.0]))
def test_a_large_vocabulary_gives_the_token_of_the_plain_running_sum(seed, top_k, top_p):
    logits, sampling = random_logits(seed, 9001), SamplingParams(top_k=top_k, top_p=top_p)
    logits[: seed * 8] = -np.inf
    ends = sampling_weights(logits, sampling).cumsum(dtype=np.float64)
    for uniform in (0, *np.random.default_rng(seed).random(5)):
        assert sample_token(logits, sampling, uniform) == (ends <= uniform * ends[-1]).sum()


def test_the_repetition_penalty_matches_transformers():
    logits, seen = random_logits(0), list(range(0, 300, 7))
    penalty = transformers.RepetitionPenaltyLogitsProcessor(1.3)
    expected = penalty(torch.tensor([seen]), torch.tensor(logits)[None])[0]
    penalise(logits, SamplingParams(repetition_penalty=1.3), Counter(), seen)
    np.testing.assert_allclose(logits, expected, rtol=1e-6)


def test_presence_and_frequency_count_the_reply_and_not_the_prompt():
    logits = np.zeros(4, np.float32)
    sampling = SamplingParams(presence_penalty=0.5, frequency_penalty=2, logit_bias={3: 7, 1: 1})
    penalise(logits, sampling, Counter([0, 1, 1, 1]), {0, 1, 2})
    assert logits.tolist() == [-2.5, -5.5, 0, 7]


@pytest.mark.parametrize("count", [0, 3, 20])
def test_scores_are_log_probabilities_best_first(count):
    logits = random_logits(1, size=10)
    expected = torch.tensor(logits).log_softmax(-1)
    token, best = with_log_probs(4, logits, count), expected.topk(min(count, 10))
    assert token.log_prob == pytest.approx(expected[4].item(), abs=1e-5)
    assert [each for each, _ in token.alternatives] == best.indices.tolist()
    assert [each for _, each in token.alternatives] == pytest.approx(best.values.tolist(), abs=1e-5)
