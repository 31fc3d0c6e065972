"""From logits to one token. The filters apply in transformers' order."""

from collections import Counter
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from attendant.export.runtime.step import Prediction
from attendant.service.engine.request import Sampling, Token

Logits = NDArray[np.float32]

COLDEST = 1e-5
"""Below this temperature, decoding is greedy."""


def refined_logits(prediction: Prediction) -> Logits:
    """The last token's logits, with the graph's fp32 scores in place of the best int8 ones."""
    assert prediction.logits is not None
    logits: Logits = prediction.logits[-1].copy()
    best, exact = list(prediction.tokens), np.array(prediction.log_probs, np.float32)
    logits[best] = exact + (logits[best] - exact).mean()
    return logits


def scored(token: int, logits: Logits, alternatives: int) -> Token:
    total = log_total(logits)
    count = min(max(alternatives, 1), len(logits))
    best = np.flatnonzero(logits >= np.partition(logits, -count)[-count])
    top = sorted(((int(each), float(logits[each] - total)) for each in best), key=lambda t: -t[1])
    return Token(token, float(logits[token] - total), top[:alternatives])


def penalise(
    logits: Logits, sampling: Sampling, written: Counter[int], seen: Collection[int]
) -> None:
    """In place. `seen` has the prompt's tokens too, which only the repetition penalty counts."""
    if sampling.logit_bias:
        logits[list(sampling.logit_bias)] += list(sampling.logit_bias.values())
    penalise_repeats(logits, sampling.repetition_penalty, seen)
    if written and (sampling.frequency_penalty or sampling.presence_penalty):
        counts = np.fromiter(written.values(), np.float32)
        logits[list(written)] -= sampling.frequency_penalty * counts + sampling.presence_penalty


def penalise_repeats(logits: Logits, factor: float, seen: Collection[int]) -> None:
    if factor != 1:
        tokens = np.fromiter(seen, np.int64)
        logits[tokens] *= np.where(logits[tokens] > 0, 1 / factor, factor)


def ban(logits: Logits, tokens: Collection[int]) -> None:
    """In place, unless no token would be left."""
    if len(tokens) < len(logits):
        logits[np.fromiter(tokens, np.int64)] = -np.inf


def log_total(logits: Logits) -> float:
    peak = logits.max()
    return float(peak + np.log(np.exp(logits - peak).sum()))


def weigh(logits: Logits, sampling: Sampling) -> Logits:
    """Each token's chance, up to a common factor. Tokens that tie at a filter's edge all stay."""
    weights: Logits = np.exp((logits - logits.max()) / np.float32(sampling.temperature))
    if 0 < sampling.top_k < len(weights):
        weights *= weights >= np.partition(weights, -sampling.top_k)[-sampling.top_k]
    if sampling.top_p < 1:
        total = weights.sum(dtype=np.float64)
        # All that is lighter than this weighs under 1 - top_p together, and needs no sorting.
        heavy = np.sort(weights[weights >= min((1 - sampling.top_p) * total / len(weights), 1)])
        heavy = heavy[::-1]
        last = heavy.cumsum(dtype=np.float64).searchsorted(sampling.top_p * total)
        weights *= weights >= heavy[min(last, len(heavy) - 1)]
    if sampling.min_p:
        weights *= weights >= sampling.min_p
    return weights


def choose(logits: Logits, sampling: Sampling, chance: np.random.Generator) -> int:
    if sampling.temperature < COLDEST:
        return int(logits.argmax())
    ends = weigh(logits, sampling).cumsum(dtype=np.float64)
    return int(ends.searchsorted(chance.random() * ends[-1], side="right"))
