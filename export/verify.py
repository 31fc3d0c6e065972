"""Verifies a generative model's bundle against the reference model."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from attendant.core.errors import AccuracyError
from attendant.core.system import LARGE_BYTES, release_memory
from attendant.export.reference import ReferenceWeights
from attendant.runtime.backends.attention import AttentionViewer, Weights
from attendant.runtime.backends.base import (
    BLOCK_TOKENS,
    Backend,
    EncoderInput,
    Prediction,
    Query,
    RowCopy,
    StepPlan,
)
from attendant.runtime.backends.cache_sizes import cache_sizes
from attendant.runtime.backends.kv_cache import RowKVCache
from attendant.runtime.backends.onnx_backend import OnnxBackend, Sessions
from attendant.runtime.backends.paged.backend import PagedBackend
from attendant.runtime.backends.variants import variants_of
from attendant.runtime.bundle.files import Precision, Side
from attendant.runtime.bundle.transformer import Bundle

PROMPT_TOKENS = 3
"""At least this many tokens of a target are prefilled, and at most `SINGLE_TOKENS` decoded."""
SINGLE_TOKENS = 24

UNLIMITED_MB = 2**30

TOLERANCE: dict[Precision, float] = {
    "fp32": 1e-3,
    "bf16": 0.05,
    "fp16": 0.03,
    "int8": 0.25,
    "int4": 0.6,
}
"""The most error in the logits, relative to their standard deviation. Random ones give 1.4."""


def verify(
    bundle: Bundle,
    reference: ReferenceWeights,
    sources: Sequence[EncoderInput],
    targets: Sequence[list[int]],
    threads: int,
) -> float:
    """Return the bundle's largest error on the samples, or refuse the bundle."""
    manifest = bundle.manifest
    expected = list(map(reference.logits, sources, targets))
    pair = list(sources[1]), targets[1]
    attention = reference.attention(*pair) if manifest.attention else {}
    reference.unload()

    def make_room() -> None:
        if manifest.weight_bytes > LARGE_BYTES:
            release_memory()

    errors: list[float] = []
    for variant in variants_of(bundle):
        make_room()
        errors += map(_error, _decode(variant, threads, sources, targets), expected)
    error, allowed = float(np.max(errors)), TOLERANCE[manifest.precision]
    if not error <= allowed:
        way_out = "; try --precision fp32, on a CPU" if manifest.precision != "fp32" else ""
        raise AccuracyError(
            f"the {manifest.precision} bundle disagrees with {manifest.source}: its logits are off "
            f"by {error:.2g} of their spread, and {allowed} is allowed{way_out}"
        )
    if manifest.attention:
        make_room()
        viewer = AttentionViewer(bundle.folder, manifest.attention, threads)
        check_attention(viewer.weights(*pair), attention, manifest.precision)
    return error


def check_attention(
    found: Mapping[Side, Weights], expected: Mapping[Side, Weights], precision: Precision
) -> None:
    """Refuse weights whose mean total variation distance from the reference's is too large."""
    for side, weights in expected.items():
        moved = np.abs(found[side] - weights).sum(axis=-1).mean() / 2
        if not moved <= TOLERANCE[precision]:
            raise AccuracyError(
                f"the bundle's {side} attention is off the original's by {moved:.2g}"
            )


def _decode(
    bundle: Bundle, threads: int, sources: Sequence[EncoderInput], targets: Sequence[list[int]]
) -> list[list[Prediction]]:
    """Run the targets through every graph: prefill, a copy to other rows, then decode steps."""
    count = len(sources)
    backend = _backend(bundle, threads, 2 * count, max(map(len, targets)))
    predictions: list[list[Prediction]] = [[] for _ in targets]

    def step(spans: Mapping[int, slice], joining: Mapping[int, EncoderInput]) -> None:
        queries = []
        for row, span in spans.items():
            if tokens := (target := targets[row % count])[span]:
                backend.cache.allocate(row, len(target))
                queries.append(Query(row, tokens, want_logits=True, length=len(target)))
        for row, prediction in backend.step(StepPlan(joining, queries)).items():
            predictions[row % count].append(prediction)

    cuts = [max(PROMPT_TOKENS, len(target) - SINGLE_TOKENS) for target in targets]
    for start in range(0, max(cuts), BLOCK_TOKENS):
        chunks = {row: slice(start, min(start + BLOCK_TOKENS, cut)) for row, cut in enumerate(cuts)}
        step(chunks, {} if start else dict(enumerate(sources)))
    backend.cache.copy([RowCopy(row, count + row) for row in range(count)])
    for offset in range(SINGLE_TOKENS):
        step(
            {count + row: slice(cut + offset, cut + offset + 1) for row, cut in enumerate(cuts)}, {}
        )
    return predictions


def _backend(bundle: Bundle, threads: int, rows: int, tokens: int) -> Backend:
    if bundle.manifest.paged:
        return PagedBackend(bundle, cache_sizes(bundle, rows, UNLIMITED_MB, tokens), threads)
    return OnnxBackend(Sessions(bundle, threads), RowKVCache(bundle, rows, tokens))


def _error(predictions: Sequence[Prediction], expected: NDArray[np.float32]) -> float:
    """The larger error: of all logits, or of the candidates that the graph selected."""
    logits = np.concatenate([p.logits for p in predictions if p.logits is not None])
    # Adding one number to all of a token's logits changes nothing, so `std` leaves that out.
    everywhere = (logits - expected).std(axis=1).mean()

    ends = np.cumsum([len(p.logits) for p in predictions if p.logits is not None])
    last = expected[ends - 1].astype(np.float64)
    log_probs = last - np.logaddexp.reduce(last, axis=1, keepdims=True)
    chosen = log_probs[np.arange(len(last)), [p.tokens[0] for p in predictions]]
    misjudged = np.abs(chosen - [p.log_probs[0] for p in predictions]).mean()
    missed = (log_probs.max(axis=1) - chosen).mean()
    return float(np.max([everywhere, misjudged, missed]) / expected.std(axis=1).mean())
