"""Sums the metrics of all replicas, so that whichever one is scraped gives the same totals.

Replicas report what their counters have gained. So a total does not fall when a replica goes, and
starts again from zero if the aggregator does, as Prometheus expects of a counter.
"""

import asyncio
import contextvars
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.samples import Sample
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from attendant.core.errors import UnavailableError
from attendant.core.metrics import MAXIMA, Metrics

REPORT_INTERVAL_S = 1.0
GAUGE_TTL_S = 5.0
"""A replica's gauges are left out once it has not reported for this long."""
REPORT_TTL_S = 3600.0
TIMEOUT_S = 3.0

Series = tuple[str, str, tuple[tuple[str, str], ...]]
"""Identifies a time series: its metric family's name, its sample's name, and its labels."""
Values = dict[Series, float]


@dataclass(frozen=True)
class MetricsReport:
    """A replica's gauges, and how much its counters have risen since its last report."""

    replica: str
    number: int
    """Counts up, so that a report which is sent again is added only once."""
    increases: Values
    gauges: Values


class MetricsAggregator:
    """The deployment that adds up the reports."""

    def __init__(self) -> None:
        self._counts: Counter[Series] = Counter()
        self._latest: dict[str, tuple[MetricsReport, float]] = {}

    async def add(self, report: MetricsReport) -> None:
        now, last = time.monotonic(), self._latest.get(report.replica)
        if last is None or report.number > last[0].number:
            self._counts.update(report.increases)
            self._latest[report.replica] = (report, now)
        for replica, (_, received) in list(self._latest.items()):
            if received < now - REPORT_TTL_S:
                del self._latest[replica]

    async def totals(self) -> Values:
        totals: Values = dict(self._counts)
        for report, received in self._latest.values():
            if received > time.monotonic() - GAUGE_TTL_S:
                for series, value in report.gauges.items():
                    so_far = totals.get(series, 0)
                    totals[series] = max(so_far, value) if series[0] in MAXIMA else so_far + value
        return totals


class AggregatedMetrics(Metrics):
    """A replica's metrics, which it reports each second, and which expose the totals of all."""

    def __init__(self, aggregator: DeploymentHandle[Any]) -> None:
        super().__init__()
        self._aggregator = aggregator
        self._reported: Values = {}
        self._report = MetricsReport(secrets.token_hex(8), 0, {}, {})
        self._is_delivered = True
        self._lock = asyncio.Lock()
        self._reporting: asyncio.Task[NoReturn] | None = None

    def start(self) -> None:
        self._reporting = asyncio.create_task(self._keep_reporting(), context=contextvars.Context())

    async def close(self) -> None:
        if self._reporting:
            self._reporting.cancel()
            with suppress(UnavailableError):
                await self._send(with_gauges=False)

    async def exposition(self) -> bytes:
        await self._send()
        return generate_latest(_Totals(self, await self._ask("totals")))

    async def _keep_reporting(self) -> NoReturn:
        while True:
            with suppress(UnavailableError):
                await self._send()
            await asyncio.sleep(REPORT_INTERVAL_S)

    async def _send(self, *, with_gauges: bool = True) -> None:
        async with self._lock:
            if not self._is_delivered:
                await self._ask("add", self._report)
            counts, gauges = self._read()
            increases = {key: value - self._reported.get(key, 0) for key, value in counts.items()}
            number, gauges = self._report.number + 1, gauges if with_gauges else {}
            self._report = MetricsReport(self._report.replica, number, increases, gauges)
            self._reported, self._is_delivered = counts, False
            await self._ask("add", self._report)
            self._is_delivered = True

    async def _ask(self, method: str, *arguments: object) -> Any:
        response: Any = self._aggregator.options(method_name=method).remote(*arguments)
        try:
            async with asyncio.timeout(TIMEOUT_S):
                return await response
        except (RayError, RayServeException, TimeoutError):
            response.cancel()
            raise UnavailableError(
                "the replica that sums the metrics is starting; try again shortly",
                code="metrics_unavailable",
            ) from None

    def _read(self) -> tuple[Values, Values]:
        counts: Values = {}
        gauges: Values = {}
        for family in self.registry.collect():
            for name, labels, value, *_ in family.samples:
                if not name.endswith("_created"):
                    series = (family.name, name, tuple(labels.items()))
                    (gauges if family.type == "gauge" else counts)[series] = value
        return counts, gauges


@dataclass(frozen=True)
class _Totals:
    """A Prometheus collector with the families of `metrics`, and the samples in `values`."""

    metrics: Metrics
    values: Values

    def collect(self) -> Iterator[Metric]:
        for family in self.metrics.registry.collect():
            family.samples = [
                Sample(name, dict(labels), value)
                for (owner, name, labels), value in self.values.items()
                if owner == family.name
            ]
            yield family
