"""Load a bundle into lanes that share one scheduler."""

from attendant.export.bundle import WEIGHTS, Bundle
from attendant.export.runtime.cache import Cache
from attendant.export.runtime.prefixes import Prefixes
from attendant.export.runtime.runner import Graphs, Runner
from attendant.service.engine.budget import SPARE_SHARE as SPARE_SHARE
from attendant.service.engine.budget import divide
from attendant.service.engine.gate import Gate
from attendant.service.engine.lane import Lane, Runners
from attendant.service.engine.reservations import Capacity
from attendant.service.engine.scheduler import Scheduler
from attendant.service.metrics import EngineMetrics

MAX_LANED_BYTES = 512 * 2**20
"""Lanes cost a second copy of the weights, as a session's threads are fixed. Past this: one."""


def make_lanes(
    bundle: Bundle,
    threads: int,
    budget: Capacity,
    gate: Gate,
    metrics: EngineMetrics,
    context: int | None = None,
) -> list[Lane]:
    manifest, division = bundle.manifest, divide(bundle, budget, context)
    threads = threads if bundle.device == "cpu" else 1
    count = threads if (bundle.folder / WEIGHTS).stat().st_size <= MAX_LANED_BYTES else 1
    wide = Graphs(bundle, threads)
    narrow = Graphs(bundle, threads=1) if count > 1 else wide
    prefixes = Prefixes(bundle, division.prefix_bytes) if manifest.kind == "decoder" else None
    caches = [
        Cache(bundle, division.rows, division.spare_bytes // count, division.context)
        for _ in range(count)
    ]
    reservable = Capacity(division.rows, division.row_bytes)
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
