"""Chooses tokens from logits that stay on the device, with the graph `sampler.onnx`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from attendant.runtime.backends.base import GREEDY, Prediction, Query, TokenChoice
from attendant.runtime.backends.paged.forward import Forward
from attendant.runtime.backends.session import Session
from attendant.runtime.bundle.files import SAMPLER
from attendant.runtime.bundle.transformer import Bundle

SHORTLIST = 1024
"""Only so many tokens are sorted. Where top-k or top-p keeps more, the host gets the logits."""
RUN_LOGITS = 2**23
"""The most in one run of the graph, which takes about 20 bytes for each."""
_UNCHANGED = (0.0, 1.0, 0.0)


class DeviceSampler:
    def __init__(self, bundle: Bundle, forward: Forward) -> None:
        self._forward, self._vocabulary = forward, bundle.manifest.shape.vocabulary
        session = Session(bundle.folder / SAMPLER, 1, device=bundle.device)
        self._session = session.bind({}, logits=forward.logits)
        self._run_rows = min(RUN_LOGITS // self._vocabulary, forward.most_scored)

    def warm_up(self) -> None:
        """The largest run sets the size of the memory arena."""
        everything = np.ones(self._vocabulary, bool)
        choice = replace(GREEDY, temperature=1, top_p=0.5, allowed=everything)
        self._run(range(self._run_rows), [choice] * self._run_rows)

    def predict(
        self, queries: Sequence[Query], choices: Sequence[TokenChoice | None], ends: Sequence[int]
    ) -> list[Prediction]:
        """Answer queries from the last run. Each one's logits end at its row of `ends`."""
        found: dict[int, Prediction] = {}
        if greedy := [at for at, choice in enumerate(choices) if choice is GREEDY]:
            best = self._forward.best()[[ends[at] for at in greedy]].tolist()
            for at, (token, logit) in zip(greedy, best, strict=True):
                unscored = 0.0 if math.isfinite(logit) else math.nan
                found[at] = Prediction([int(token)], [unscored], sampled=(int(token), unscored))
        if others := [at for at in range(len(queries)) if at not in found]:
            chosen = [
                choices[at] or replace(GREEDY, alternatives=queries[at].candidates) for at in others
            ]
            found |= zip(others, self._sample([ends[at] for at in others], chosen), strict=True)
        for at in others:
            if choices[at] is None or found[at].sampled is None:
                logits = self._logits(queries[at], ends[at])
                found[at] = replace(found[at], logits=logits, sampled=None)
        return [found[at] for at in range(len(queries))]

    def _sample(self, rows: Sequence[int], choices: Sequence[TokenChoice]) -> list[Prediction]:
        spans = [slice(at, at + self._run_rows) for at in range(0, len(rows), self._run_rows)]
        return [each for span in spans for each in self._run(rows[span], choices[span])]

    def _run(self, rows: Sequence[int], choices: Sequence[TokenChoice]) -> list[Prediction]:
        results = self._session.run(
            self._inputs(rows, choices), ["chosen", "top_tokens", "top_log_probs"]
        )
        predictions = []
        for choice, (token, log_prob, is_void), tokens, log_probs in zip(
            choices, *(each.tolist() for each in results), strict=True
        ):
            count = max(choice.alternatives or 0, 1)
            is_void = is_void or SHORTLIST < choice.top_k < self._vocabulary
            sampled = None if is_void else (int(token), log_prob)
            predictions.append(Prediction(tokens[:count], log_probs[:count], sampled=sampled))
        return predictions

    def _logits(self, query: Query, end: int) -> NDArray[np.float32] | None:
        if not query.want_logits:
            return None
        rows = range(end + 1 - query.scored, end + 1)
        return self._session.run(self._inputs(rows, [GREEDY] * len(rows)), ["own_logits"])[0]

    def _inputs(
        self, rows: Sequence[int], choices: Sequence[TokenChoice]
    ) -> dict[str, NDArray[Any]]:
        size = self._vocabulary
        # Greedy decoding is top-k sampling with a k of 1, and 0 keeps all.
        top_k = [c.top_k * (0 < c.top_k < size) if c.temperature else 1 for c in choices]
        sorted_ = [
            k or (SHORTLIST if c.top_p < 1 else 1) for k, c in zip(top_k, choices, strict=True)
        ]
        shortlist = min(max(sorted_), SHORTLIST, size)
        edits = {
            at * size + token: edit
            for at, c in enumerate(choices)
            for token, edit in c.edits.items()
        }
        edits = edits or {0: _UNCHANGED}
        masks = [choice.allowed for choice in choices if choice.allowed is not None]
        is_masked = np.array([choice.allowed is not None for choice in choices])
        settings = [
            (c.temperature or 1, k, c.top_p, c.min_p, c.uniform)
            for k, c in zip(top_k, choices, strict=True)
        ]
        return {
            "rows": np.array(rows),
            "settings": np.array(settings, np.float32),
            "edited": np.array(list(edits)),
            "edits": np.array(list(edits.values()), np.float32).T.copy(),
            "masks": np.stack([np.ones(size if masks else 1, bool), *masks]),
            "mask_rows": is_masked.cumsum() * is_masked,
            "shortlist": np.array([shortlist]),
            "alternatives": np.array([min(max(c.alternatives or 1 for c in choices), size)]),
        }
