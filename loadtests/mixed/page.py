"""The capacity search's report: one HTML file that loads nothing."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Template
from matplotlib.figure import Figure

PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{{ title }}</title>
<style>
  body { font: 16px system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
  svg { width: 100%; height: auto } table { border-collapse: collapse; width: 100% }
  td, th { padding: .3rem .8rem; text-align: right; border-bottom: 1px solid #ddd }
</style>
<h1>{{ verdict }}</h1><p>{{ title }}. Times run to a request's last byte.</p>
{{ plot | safe }}
<table><tr>{% for name in columns %}<th>{{ name }}</th>{% endfor %}</tr>
{% for row in rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table></html>
"""


@dataclass(frozen=True, kw_only=True)
class Point:
    """One run, with either so many clients or arrivals at a rate."""

    clients: float | None
    rate: float | None
    throughput: float
    median_ms: float
    tail_ms: float
    requests: int
    failed: int
    meets_goal: bool

    def cells(self) -> list[str]:
        load = f"{self.rate:.1f} a second" if self.rate else f"{self.clients:g} at once"
        times = (f"{ms:,.0f} ms" for ms in (self.median_ms, self.tail_ms))
        failures = f"{self.failed} of {self.requests}"
        return [load, f"{self.throughput:.1f}", *times, failures, ("no", "yes")[self.meets_goal]]


def write_page(
    file: Path, title: str, verdict: str, points: Sequence[Point], goal_ms: float, percentile: float
) -> None:
    tail = f"p{percentile:g}"
    points = sorted(points, key=lambda each: (each.rate or 0, each.clients or 0))
    page = Template(PAGE, autoescape=True).render(
        title=title,
        verdict=verdict,
        plot=_plot(points, goal_ms, tail),
        columns=["Load", "Answers a second", "p50", tail, "Failed", "Meets the goal"],
        rows=[each.cells() for each in points],
    )
    file.write_text(page, encoding="utf-8")


def _plot(points: Sequence[Point], goal_ms: float, tail: str) -> str:
    figure = Figure(figsize=(10, 4), layout="constrained")
    runs = {
        "Closed loops": [each for each in points if not each.rate],
        "Arrivals at a fixed rate": [each for each in points if each.rate],
    }
    for axes, (title, own) in zip(figure.subplots(1, 2, sharey=True), runs.items(), strict=True):
        rates = [each.throughput for each in own]
        axes.plot(rates, [each.median_ms for each in own], "o-", label="p50")
        axes.plot(rates, [each.tail_ms for each in own], "s-", label=tail)
        axes.axhline(goal_ms, color="grey", linestyle="--", label="goal")
        axes.set(title=title, xlabel="Answers a second", ylabel="ms", yscale="log")
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(svg := io.StringIO(), format="svg")
    return svg.getvalue()[svg.getvalue().index("<svg") :]
