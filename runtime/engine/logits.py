"""Logits processors: penalties, bans and sampling filters, in the order of transformers."""

import math
from collections import Counter
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from attendant.runtime.backends.base import Prediction
from attendant.runtime.engine.request import Bans, SampledToken, SamplingParams, Tokens

Logits = NDArray[np.float32]

GREEDY_TEMPERATURE = 1e-5
"""Below this temperature, decoding is greedy."""
STRETCH = 64
"""Sampling first looks at the sums or the maxima of so many tokens."""


def refined_logits(prediction: Prediction) -> Logits:
    """The last token's logits, with the graph's fp32 scores in place of the best int8 ones."""
    assert prediction.logits is not None
    logits: Logits = prediction.logits[-1].copy()
    best, exact = np.array(prediction.tokens), np.array(prediction.log_probs, np.float32)
    logits[best] = exact + (logits[best] - exact).sum() / len(best)
    return logits


def refined_log_probs(prediction: Prediction) -> Logits:
    log_probs = refined_logits(prediction)
    log_probs += prediction.log_probs[0] - log_probs[prediction.tokens[0]]
    return log_probs


def with_log_probs(token: int, logits: Logits, alternatives: int) -> SampledToken:
    total = log_sum_exp(logits)
    count = min(max(alternatives, 1), len(logits))
    best = np.flatnonzero(logits >= np.partition(logits, -count)[-count])
    top = sorted(((int(each), float(logits[each] - total)) for each in best), key=lambda t: -t[1])
    return SampledToken(token, float(logits[token] - total), top[:alternatives])


def penalise(
    logits: Logits, sampling: SamplingParams, written: Counter[int], seen: Collection[int]
) -> None:
    """Apply the bias and the penalties in place. `seen` has the prompt's tokens too."""
    if sampling.logit_bias:
        logits[list(sampling.logit_bias)] += list(sampling.logit_bias.values())
    penalise_repeats(logits, sampling.repetition_penalty, seen)
    if written and (sampling.frequency_penalty or sampling.presence_penalty):
        counts = np.fromiter(written.values(), np.float32)
        logits[list(written)] -= sampling.frequency_penalty * counts + sampling.presence_penalty


def edits_for(
    sampling: SamplingParams, written: Counter[int], seen: Collection[int], banned: Collection[int]
) -> dict[int, tuple[float, float, float]]:
    """What `penalise` and `ban` do, as the `edits` of a `TokenChoice`."""
    frequency, presence, factor = (
        sampling.frequency_penalty,
        sampling.presence_penalty,
        sampling.repetition_penalty,
    )
    repeated = seen if factor != 1 else ()
    counted = written if frequency or presence else Counter()
    penalties = {token: frequency * count + presence for token, count in counted.items()}
    penalties |= dict.fromkeys(banned, math.inf)
    return {
        token: (
            sampling.logit_bias.get(token, 0),
            factor if token in repeated else 1,
            penalties.get(token, 0),
        )
        for token in {*sampling.logit_bias, *repeated, *penalties}
    }


def penalise_repeats(logits: Logits, factor: float, seen: Collection[int]) -> None:
    if factor != 1:
        tokens = np.fromiter(seen, np.int64)
        logits[tokens] *= np.where(logits[tokens] > 0, 1 / factor, factor)


def ban(logits: Logits, tokens: Collection[int]) -> None:
    """Set these tokens' logits to minus infinity in place, unless no token would be left."""
    if len(tokens) < len(logits):
        logits[np.fromiter(tokens, np.int64)] = -np.inf


def log_sum_exp(logits: Logits) -> float:
    peak = logits.max()
    return float(peak + np.log(np.exp(logits - peak).sum()))


def sampling_weights(logits: Logits, sampling: SamplingParams) -> Logits:
    """Unnormalised probabilities after temperature, top-k, top-p and min-p. Ties all stay."""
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


def sample_token(logits: Logits, sampling: SamplingParams, uniform: float) -> int:
    """`uniform` is a random number from 0 to 1."""
    if sampling.temperature < GREEDY_TEMPERATURE:
        return int(logits.argmax())
    if not 0 < sampling.top_k <= len(logits) // STRETCH:
        return _pick(sampling_weights(logits, sampling), uniform)
    # The k-th best of some maxima is no better than the k-th best token, and few tokens pass it.
    maxima = logits[: len(logits) // STRETCH * STRETCH].reshape(STRETCH, -1).max(axis=0)
    tokens = np.flatnonzero(logits >= np.partition(maxima, -sampling.top_k)[-sampling.top_k])
    return int(tokens[_pick(sampling_weights(logits[tokens], sampling), uniform)])


def _pick(weights: Logits, uniform: float) -> int:
    """The index at which the running sum passes this share of the total."""
    first = 0
    if len(weights) > STRETCH**2:  # A running sum is slow, so the stretch is found first.
        sums = np.add.reduceat(weights, np.arange(0, len(weights), STRETCH))
        ends = sums.cumsum(dtype=np.float64)
        stretch = int(ends.searchsorted(uniform * ends[-1], side="right"))
        uniform = min(max(1 - (ends[stretch] - uniform * ends[-1]) / sums[stretch], 0), 1 - 1e-9)
        first = stretch * STRETCH
        weights = weights[first : first + STRETCH]
    ends = weights.cumsum(dtype=np.float64)
    return first + int(ends.searchsorted(uniform * ends[-1], side="right"))


class BanProcessor:
    """Works out which tokens may not come next in a reply to one prompt."""

    def __init__(self, bans: Bans, start: Tokens, end_tokens: Collection[int]) -> None:
        self._bans, self._start, self._end_tokens = bans, start, end_tokens
        self._fewest = bans.fewest_tokens(len(start))

    def after(self, written: Tokens) -> set[int]:
        bans = self._bans
        banned = set(bans.suppressed)
        if not written:
            banned.update(bans.suppressed_first)
        if len(written) < self._fewest:
            banned.update(self._end_tokens)
        if bans.no_repeat_ngram_size or bans.bad_words:
            text = self._start + written
            banned.update(word[-1] for word in bans.bad_words if text[1 - len(word) :] == word[:-1])
            banned.update(_repeating(text, bans.no_repeat_ngram_size))
        return banned


def _repeating(text: Tokens, size: int) -> Collection[int]:
    """The tokens that would complete an n-gram that the text has already."""
    if size < 2 or len(text) < size:
        return text if size == 1 else ()
    head, found = text[1 - size :], []
    # The text ends with this token, so `index` always finds one more.
    last = text.index(head[-1], size - 2)
    while last < len(text) - 1:
        if text[last + 2 - size : last + 1] == head:
            found.append(text[last + 1])
        last = text.index(head[-1], last + 1)
    return found
