"""Load a bundle into lanes that share one scheduler."""

from attendant.export.bundle import WEIGHTS, Bundle
from attendant.export.runtime.cache import Cache, token_bytes
from attendant.export.runtime.prefixes import BLOCK_TOKENS, Prefixes
from attendant.export.runtime.runner import Graphs, Runner
from attendant.service.engine.gate import Gate
from attendant.service.engine.lane import Lane, Runners
from attendant.service.engine.scheduler import Scheduler, Share
from attendant.service.metrics import EngineMetrics

MAX_LANED_BYTES = 512 * 2**20
"""Lanes cost a second copy of the weights, as a session's threads are fixed. Past this: one."""
SPARE_SHARE = 1 / 4
"""Of the budget: for pages kept after a row has left them. Faulting them in again is slow."""
PREFIX_SHARE = 1 / 4
"""Of a decoder's budget: for the beginnings of earlier prompts."""


def make_lanes(
    bundle: Bundle, threads: int, budget: Share, gate: Gate, metrics: EngineMetrics
) -> list[Lane]:
    count = threads if (bundle.folder / WEIGHTS).stat().st_size <= MAX_LANED_BYTES else 1
    wide = Graphs(bundle, threads)
    narrow = Graphs(bundle, threads=1) if count > 1 else wide
    spare_bytes = int(budget.cache_bytes * SPARE_SHARE / count)
    reservable = Share(budget.rows, budget.cache_bytes - count * spare_bytes)
    manifest, prefixes = bundle.manifest, None
    context = manifest.shape.max_target_tokens
    if manifest.kind == "decoder":
        prefix_bytes = int(budget.cache_bytes * PREFIX_SHARE)
        prefixes = Prefixes(bundle, prefix_bytes)
        reservable.cache_bytes -= prefix_bytes
        blocks = reservable.cache_bytes // (BLOCK_TOKENS * token_bytes(manifest.shape))
        context = min(context, max(blocks, 1) * BLOCK_TOKENS)
    caches = [Cache(bundle, budget.rows, spare_bytes, context) for _ in range(count)]
    scheduler = Scheduler(
        reservable, count, caches[0].row_bytes, manifest.end_token, manifest.other_end_tokens
    )
    lanes = [
        Lane(
            number,
            Runners(Runner(wide, cache), Runner(narrow, cache)),
            scheduler,
            gate,
            metrics,
            prefixes,
        )
        for number, cache in enumerate(caches)
    ]
    metrics.cache_budget.set(budget.cache_bytes)
    metrics.cache_reserved.set_function(lambda: scheduler.reserved.cache_bytes)
    metrics.waiting.set_function(scheduler.waiting)
    metrics.running.set_function(lambda: sum(len(lane.batch.owners) for lane in lanes))
    return lanes
