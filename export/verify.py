"""Hold a new bundle to the model and the tokeniser that it was made from."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from attendant.export.bundle import Bundle, Precision
from attendant.export.errors import ExportError
from attendant.export.original import Original
from attendant.export.runtime.cache import Cache, RowCopy
from attendant.export.runtime.runner import Graphs, Runner
from attendant.export.runtime.step import Prediction, Query
from attendant.export.runtime.tokenizer import Tokenizer

SAMPLES = (
    ("Thank you.", "Vielen Dank."),
    ("The café opens at 7:30, doesn't it?", "Das Café öffnet um 7:30 Uhr, nicht wahr?"),
    (
        "Two  trains left the station (both late).",
        "Zwei Züge verließen den Bahnhof (beide zu spät).",
    ),
    (
        "After a long and wet winter, the farmers in the valley hope for a dry spring. " * 8,
        "Nach einem langen und nassen Winter hoffen die Bauern im Tal auf ein trockenes Frühjahr.",
    ),
)
PROMPT_TOKENS = 3

TOLERANCE: dict[Precision, float] = {"fp32": 1e-3, "int8": 0.25}
"""The error of the logits over their spread. Unrelated logits give about 1.4."""


def verify(bundle: Bundle, original: Original, threads: int) -> float:
    """Return the bundle's largest error on the samples, or refuse the bundle."""
    manifest = bundle.manifest
    tokenizer = Tokenizer(bundle)
    prompt = manifest.prompts.get("en-de", "")
    sources, targets = [], []
    for source, target in SAMPLES:
        source_ids = _checked_tokens(prompt + source, tokenizer, original)
        target_ids = [*manifest.start_tokens, *_checked_tokens(target, tokenizer, original)]
        sources.append(source_ids[: manifest.shape.max_source_tokens])
        targets.append(target_ids[: manifest.shape.max_target_tokens])

    runner = Runner(Graphs(bundle, threads), Cache(bundle, rows=2 * len(sources)))
    errors = []
    for source_ids, target_ids, predictions in zip(
        sources, targets, _decode(runner, sources, targets), strict=True
    ):
        errors.append(_error(predictions, original.logits(source_ids, target_ids)))
    error, allowed = float(np.max(errors)), TOLERANCE[manifest.precision]
    if not error <= allowed:
        way_out = "; try --precision fp32" if manifest.precision == "int8" else ""
        raise ExportError(
            f"the {manifest.precision} bundle disagrees with {manifest.source}: its logits are off "
            f"by {error:.2g} of their spread, and {allowed} is allowed{way_out}"
        )
    return error


def _checked_tokens(text: str, tokenizer: Tokenizer, original: Original) -> list[int]:
    ids = original.encode(text)
    if tokenizer.encode(text).ids != ids or tokenizer.decode(ids) != original.decode(ids):
        raise ExportError(f"the bundle's tokeniser disagrees with the original on {text[:40]!r}")
    return ids


def _decode(
    runner: Runner, sources: Sequence[list[int]], targets: Sequence[list[int]]
) -> list[list[Prediction]]:
    """Feed the targets through every graph: a prompt, a move to other rows, then single tokens."""
    count = len(sources)
    runner.encode(dict(enumerate(sources)))
    prompts = [
        Query(row, target[:PROMPT_TOKENS], want_logits=True) for row, target in enumerate(targets)
    ]
    predictions = [[prediction] for prediction in runner.step(prompts)]
    runner.cache.copy([RowCopy(row, count + row) for row in range(count)])
    for position in range(PROMPT_TOKENS, max(map(len, targets))):
        queries = [
            Query(count + index, [target[position]], want_logits=True)
            for index, target in enumerate(targets)
            if position < len(target)
        ]
        for query, prediction in zip(queries, runner.step(queries), strict=True):
            predictions[query.row - count].append(prediction)
    return predictions


def _error(predictions: Sequence[Prediction], expected: NDArray[np.float32]) -> float:
    """The larger error: of all logits, or of the candidates that the graph selected."""
    logits = np.concatenate([p.logits for p in predictions if p.logits is not None])
    # Adding one number to all of a token's logits changes nothing, so `std` leaves that out.
    everywhere = (logits - expected).std(axis=1).mean()

    last = expected[-len(predictions) :].astype(np.float64)
    log_probs = last - np.logaddexp.reduce(last, axis=1, keepdims=True)
    chosen = log_probs[np.arange(len(last)), [p.tokens[0] for p in predictions]]
    misjudged = np.abs(chosen - [p.log_probs[0] for p in predictions]).mean()
    missed = (log_probs.max(axis=1) - chosen).mean()
    return float(np.max([everywhere, misjudged, missed]) / expected.std(axis=1).mean())
