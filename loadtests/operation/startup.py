"""The default server: its time to start, its idle memory, and its time to replace a replica."""

import argparse
import time

import httpx

from attendant.service.serve.network import free_ports
from loadtests.report import Figures, spread
from loadtests.server import ATTENDANT, running

IDLE_S = 3
BODY = {"text": "The house is wonderful.", "target": "de"}


def measure(program: str) -> Figures:
    started = time.monotonic()
    with running([program, "serve"], free_ports(1)[0]) as server:
        ready = time.monotonic() - started
        time.sleep(IDLE_S)
        memory = server.memory_mb()
        next(each for each in server.processes() if "ServeReplica" in each.cmdline()[0]).kill()
        killed = time.monotonic()
        httpx.post(
            f"{server.url}/v1/translate", json=BODY, timeout=60, trust_env=False
        ).raise_for_status()
        return {"Ready, s": ready, "Idle, MB": memory, "Back, s": time.monotonic() - killed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--program", default=ATTENDANT, help="the `attendant` of another install")
    args = parser.parse_args()
    runs = [measure(args.program) for _ in range(args.rounds)]
    for name in runs[0]:
        print(f"{name}: {spread([run[name] for run in runs], 1)}")


if __name__ == "__main__":
    main()
