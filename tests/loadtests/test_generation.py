from pathlib import Path

import pytest

from loadtests.closed_loop import drive
from loadtests.ctranslate2_peer import Batching
from loadtests.generation.compare import PROMPT_TOKENS, measure
from loadtests.generation.contenders import Contender
from loadtests.generation.corpus import streamed
from loadtests.generation.events import usage_of
from tests.swarm import swarm
from tests.tiny_decoders import random_prompt, save_checkpoint


def test_the_locust_scenario_reports_first_tokens_and_gaps(server, tmp_path):
    # On a busy machine, the first replies end after the run does.
    rows = swarm("generation", server, tmp_path, "--max-tokens", "8", "--stop-timeout", "60")
    assert rows["Aggregated"]["Failure Count"] == "0"
    reply, first, gap = (rows[name] for name in ("reply", "first token", "between tokens"))
    assert int(gap["Request Count"]) > int(first["Request Count"]) > 0
    assert float(reply["Average Response Time"]) > float(first["Average Response Time"])


def test_a_stream_is_timed_by_its_parts(server):
    run = drive(f"{server.url}/v1/completions", [streamed([5, 6, 7], 20)], clients=1)
    assert usage_of(run.answers[0])["completion_tokens"] == 20
    assert 0 < run.arrivals[0][0] < run.arrivals[0][-1] <= run.latencies[0]
    with pytest.raises(RuntimeError, match="ended with"):
        usage_of(run.answers[0][:-20])


def test_the_ctranslate2_peer_does_the_work_that_is_asked(tmp_path, monkeypatch):
    llama = save_checkpoint(tmp_path, hidden_size=96)  # It takes no other size of head.
    monkeypatch.chdir(Path(__file__).parents[2])
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda source, name: Path(source, name))
    command = Batching(2, 1, 2, 1).command("loadtests.generation.peer", str(llama))
    prompts = [list(random_prompt(PROMPT_TOKENS, seed)) for seed in range(8)]
    figures = measure(Contender("tiny", command), 4, prompts)
    assert 0 < figures["first p50 ms"] <= figures["first p95 ms"]
