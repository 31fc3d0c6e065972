import itertools
from dataclasses import replace

import pytest

from loadtests.mixed import capacity
from loadtests.mixed.capacity import Goal, point, search
from loadtests.mixed.scenarios import asks
from loadtests.traffic import Ask, Outcome, open_loop
from tests.swarm import swarm

ASK = Ask("health", "/health/live")


def test_locust_sends_each_kind_at_a_fixed_rate(server, tmp_path):
    rows = swarm("mixed", server, tmp_path, "--rate", "5")
    assert rows["Aggregated"]["Failure Count"] == "0"
    assert rows.keys() >= {"sentence", "graph"}


def test_arrivals_do_not_wait_for_answers(server):
    outcomes = open_loop(server.url, asks("chat"), rate=60, seconds=0.1)
    assert [each.is_whole for each in outcomes] == [True] * 6
    assert max(each.sent for each in outcomes) - min(each.sent for each in outcomes) < 0.1


def queued(rate, most, seconds=100):
    """A server that answers `most` requests a second, one at a time."""
    sent = [index / rate for index in range(int(rate * seconds))]
    ends = itertools.accumulate(sent, lambda free, at: max(free, at) + 1 / most, initial=0)
    return [
        Outcome(ASK, at, end - at, 200, b"{}") for at, end in zip(sent, list(ends)[1:], strict=True)
    ]


def test_the_search_closes_in_on_the_capacity():
    points = search(lambda rate: point(queued(rate, 30), 100, Goal(500, 95), rate=rate), 50)
    assert max(each.rate for each in points if each.meets_goal) == pytest.approx(30, abs=1.6)


def test_a_failure_a_broken_stream_or_a_growing_queue_misses_the_goal():
    first, *others = queued(10, 30)
    runs = [
        [replace(first, **fault), *others]
        for fault in ({}, {"status": 429}, {"answer": b"data: {}"})
    ]
    verdicts = [
        point(run, 100, Goal(10**6, 95), rate=10).meets_goal for run in (*runs, queued(40, 30))
    ]
    assert verdicts == [True, False, False, False]


def test_the_report_has_its_plot_and_every_run(server, tmp_path, monkeypatch):
    monkeypatch.setattr(capacity, "BISECTIONS", 2)
    options = ["--scenario", "graphs", "--seconds", "1", "--clients", "2", "--goal-ms", "9000"]
    capacity.main([*options, "--url", server.url, "--out", str(tmp_path / "report.html")])
    page = (tmp_path / "report.html").read_text()
    assert (page.count("<svg"), page.count("<tr>"), page.count("<td>0 of ")) == (1, 4, 3)
