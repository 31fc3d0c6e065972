"""The rules and the dashboard, in a real Prometheus that scrapes a real server."""

import itertools
import json
import math
import re
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from attendant.service.serve.network import free_ports
from loadtests.server import ATTENDANT, running
from loadtests.traffic import Ask, meanwhile
from tests.programs import installed, started, until

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = DEPLOY / "prometheus" / "rules.yml"
ASKS = [
    Ask("good", "/v1/translate", {"text": "Take one. Take two.", "target": "de"}),
    Ask("bad", "/v1/translate", {}),
]


@pytest.fixture(scope="module")
def prometheus(int8, tmp_path_factory):
    """With our config, sped up. The model has its own deployment, behind two HTTP replicas."""
    program, folder = installed("prometheus"), tmp_path_factory.mktemp("prometheus")
    port, server_port = free_ports(2)
    (folder / "key").write_text("watcher")
    config = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())
    config |= {"global": dict.fromkeys(config["global"], "1s"), "rule_files": [str(RULES)]}
    (job,) = config["scrape_configs"]
    job["authorization"]["credentials_file"] = str(folder / "key")
    job["static_configs"][0]["targets"] = [f"127.0.0.1:{server_port}"]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    tiny = {"source": str(int8.folder), "deployment": {"num_cpus": 0}}
    served = {"deployment": {"min_replicas": 2}, "models": {"tiny": tiny}}
    (folder / "attendant.yaml").write_text(yaml.safe_dump(served))

    serve = [ATTENDANT, "serve", "--config", folder / "attendant.yaml"]
    command = [
        program,
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
    ]
    with (
        started([*command, f"--web.listen-address=127.0.0.1:{port}"], folder / "log"),
        running(serve, server_port, {"ATTENDANT_METRICS_KEY": "watcher"}) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1") as client,
    ):
        with meanwhile(server.url, itertools.cycle(ASKS), 4, 0.05) as outcomes:
            until(lambda: sum(values(client, "rate(attendant_first_token_seconds_count[3s])")) > 0)
            until(lambda: sum(values(client, "count_over_time(attendant_errors_total[1m])")) > 3)
        client.outcomes = outcomes
        yield client


def values(client, query):
    answer = client.get("/query", params={"query": query}).raise_for_status().json()
    return [float(each["value"][1]) for each in answer["data"]["result"]]


def test_each_request_is_counted_once_over_all_replicas(prometheus):
    query = 'sum(attendant_requests_total{route="/v1/translate"})'
    until(lambda: values(prometheus, query) == [len(prometheus.outcomes)], 10)
    assert values(prometheus, "resets(attendant_errors_total[5m])") == [0]


def test_every_panel_has_data(prometheus):
    panels = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]
    for query in (target["expr"] for panel in panels for target in panel["targets"]):
        assert any(
            map(math.isfinite, values(prometheus, query.replace("$__rate_interval", "1m")))
        ), query


def test_the_rules_name_real_metrics_and_are_calm_while_all_is_well(prometheus):
    for name in set(re.findall(r"attendant_\w+", RULES.read_text())):
        assert values(prometheus, name), name
    (group,) = prometheus.get("/rules").json()["data"]["groups"]
    assert {(rule["health"], rule["state"]) for rule in group["rules"]} == {("ok", "inactive")}


def test_each_alert_fires_on_its_trouble(tmp_path):
    series = {
        'up{job="attendant"}': "0x20",
        'attendant_requests_total{route="/v1/translate"}': "0+100x20",
        'attendant_errors_total{type="unavailable_error",code="replica_lost"}': "0+10x20",
        'attendant_errors_total{type="overloaded_error",code="queue_full"}': "0+10x20",
        'attendant_forwarded_requests{model="m"}': "3x20",
        'attendant_replicas{model="m"}': "0x20",
        'attendant_retries_total{model="m"}': "0+1x20",
        'attendant_first_token_seconds_bucket{model="m",le="5.0"}': "0+1x20",
        'attendant_first_token_seconds_bucket{model="m",le="10.0"}': "0+9x20",
        'attendant_first_token_seconds_bucket{model="m",le="+Inf"}': "0+9x20",
    }
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    firing = {"expr": 'count(ALERTS{alertstate="firing"})', "eval_time": "15m"}
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": each} for name, each in series.items()],
        "promql_expr_test": [
            firing | {"exp_samples": [{"labels": "{}", "value": len(group["rules"])}]}
        ],
    }
    (file := tmp_path / "test.yml").write_text(
        yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]})
    )
    checked = subprocess.run([installed("promtool"), "test", "rules", file], capture_output=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
