from pathlib import Path

from loadtests.report import table
from loadtests.translation.compare import Workload, measure
from loadtests.translation.contenders import Peer, best_peer
from loadtests.translation.offline import offline
from tests.swarm import swarm

ROOT = Path(__file__).parents[2]


def test_the_locust_scenario_runs_without_failures(server, tmp_path):
    total = swarm("translation", server, tmp_path)["Aggregated"]
    assert int(total["Request Count"]) > 0
    assert total["Failure Count"] == "0"


def test_the_peer_answers_each_client_with_its_own_translation(monkeypatch):
    monkeypatch.chdir(ROOT)
    pairs = [
        ("The house is wonderful.", "Das Haus ist wunderbar."),
        ("I have a dog and a cat.", "Ich habe einen Hund und eine Katze."),
    ] * 6
    peer = Peer(workers=2, threads=1, batch=4, wait_ms=1)
    figures = measure(peer.start(), Workload(clients=8, beam_size=2, sentences=12), pairs)
    assert figures["BLEU"] > 99
    assert 0 < figures["p50 ms"] <= figures["p99 ms"]


def test_the_peer_gets_its_fastest_settings():
    best = best_peer(32, lambda peer: 100 - abs(peer.batch - 4) - peer.threads)
    assert (best.batch, best.threads) == (4, 1)


def test_ratios_are_taken_round_by_round():
    printed = table([{"x": 2}, {"x": 9}, {"x": 4}], {"peer": [{"x": 1}, {"x": 3}, {"x": 4}]})
    assert [line.split("|")[2].strip() for line in printed.splitlines()[2:]] == [
        *("4.00", "3.00", "2.00", "1.00-3.00")
    ]


def test_the_offline_peer_gives_its_translations_back_in_order():
    pairs = [
        ("The house is wonderful.", "Das Haus ist wunderbar."),
        ("I have a dog and a cat.", "Ich habe einen Hund und eine Katze."),
    ] * 3
    assert offline(Peer(workers=2, threads=1, batch=2, wait_ms=0), pairs)["BLEU"] > 99
