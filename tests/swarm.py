"""Run a Locust scenario for a few seconds."""

import csv
import subprocess
import sys
from pathlib import Path

LOADTESTS = Path(__file__).parents[1] / "loadtests"


def swarm(name, server, folder, *options):
    """The report's rows, by name."""
    scenario = ["-f", LOADTESTS / name / "locustfile.py", "--host", server.url, *options]
    load = ["--headless", "--users", "4", "--spawn-rate", "4", "--run-time", "5s"]
    command = [sys.executable, "-m", "locust", *scenario, *load, "--csv", folder / "run"]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    rows = csv.DictReader((folder / "run_stats.csv").read_text().splitlines())
    return {row["Name"]: row for row in rows}
