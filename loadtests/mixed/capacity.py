"""Find the highest rate at which a running server meets a latency goal, and plot the way there."""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from loadtests.mixed.page import Point, write_page
from loadtests.mixed.scenarios import SCENARIOS, asks
from loadtests.traffic import Outcome, closed_loop, latency_ms, open_loop, throughput

CLIENTS = (1, 4, 16, 64)
BISECTIONS = 5
HEADROOM = 1.1
"""The search begins between nothing and this many times what the closed loops reached."""
KEEPING_UP = 0.95
"""A queue that grows slowly would meet the goal for a while. Such a run answers too few in time."""


@dataclass(frozen=True)
class Goal:
    ms: float
    percentile: float

    def __str__(self) -> str:
        return f"p{self.percentile:g} within {self.ms:g} ms, and no failure"


def point(outcomes: Sequence[Outcome], seconds: float, goal: Goal, **load: float) -> Point:
    """The first fifth of a run fills the server, and does not count towards its throughput."""
    start = min(each.sent for each in outcomes)
    whole = [each for each in outcomes if each.is_whole]
    failed, at_goal = len(outcomes) - len(whole), latency_ms(whole, goal.percentile)
    answered = throughput(outcomes, start + seconds / 5, start + seconds)
    offered = sum(each.sent >= start + seconds / 5 for each in outcomes)
    keeps_up = answered * seconds * 4 / 5 >= KEEPING_UP * offered - offered**0.5
    return Point(
        throughput=answered,
        median_ms=latency_ms(whole, 50),
        tail_ms=at_goal,
        requests=len(outcomes),
        failed=failed,
        meets_goal=not failed and at_goal <= goal.ms and keeps_up,
        clients=load.get("clients"),
        rate=load.get("rate"),
    )


def search(attempt: Callable[[float], Point], highest: float) -> list[Point]:
    low, high, points = 0.0, highest, []
    for _ in range(BISECTIONS):
        points.append(attempt(rate := (low + high) / 2))
        low, high = (rate, high) if points[-1].meets_goal else (low, rate)
    return points


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="default: %(default)s")
    parser.add_argument("--scenario", choices=SCENARIOS, default="mixed")
    parser.add_argument("--goal-ms", type=float, default=2000, help="default: %(default)s")
    parser.add_argument("--percentile", type=float, default=95, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=30, help="of each run; default: 30")
    parser.add_argument("--clients", type=int, nargs="+", default=CLIENTS, help="closed loops")
    parser.add_argument("--out", type=Path, default=Path("capacity.html"), metavar="HTML")
    args = parser.parse_args(arguments)
    goal, url = Goal(args.goal_ms, args.percentile), args.url.rstrip("/")

    def closed(clients: int) -> Point:
        outcomes = closed_loop(url, asks(args.scenario), clients, args.seconds)
        return _shown(point(outcomes, args.seconds, goal, clients=clients))

    def opened(rate: float) -> Point:
        outcomes = open_loop(url, asks(args.scenario), rate, args.seconds)
        return _shown(point(outcomes, args.seconds, goal, rate=rate))

    for trial in closed_loop(url, asks(args.scenario), 1, min(args.seconds, 3)):
        if not trial.is_whole:
            sys.exit(
                f"{url}{trial.ask.path} failed: {trial.answer[-300:].decode(errors='replace')}"
            )
    points = [closed(clients) for clients in args.clients]
    points += search(opened, HEADROOM * max(each.throughput for each in points))
    best = max((each.rate for each in points if each.rate and each.meets_goal), default=None)
    verdict = f"{best:.1f} requests a second" if best else "No rate that was tried"
    verdict = f"{verdict} met the goal: {goal}."
    write_page(
        args.out, f"Scenario {args.scenario}, at {url}", verdict, points, goal.ms, goal.percentile
    )
    print(f"{verdict} The report is {args.out}.")


def _shown(result: Point) -> Point:
    print(" | ".join(result.cells()), file=sys.stderr)
    return result


if __name__ == "__main__":
    main()
