"""Two replicas beside one: t5-small at beam 4 in its own deployment, with a thread each."""

import argparse
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from attendant.service.network import free_ports
from loadtests.report import table
from loadtests.server import ATTENDANT, Server, running
from loadtests.translation.compare import WORKLOADS, measure
from loadtests.translation.contenders import SOURCE
from loadtests.translation.corpus import add_corpus_options, read_corpus


@contextmanager
def deployed(replicas: int) -> Iterator[Server]:
    model = {"source": SOURCE, "threads": 1, "deployment": {"min_replicas": replicas}}
    with TemporaryDirectory() as folder:
        (config := Path(folder, "config.yaml")).write_text(json.dumps({"models": {"t5": model}}))
        with running([ATTENDANT, "serve", "--config", str(config)], free_ports(1)[0]) as server:
            yield server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_options(parser)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    work = WORKLOADS["beam"]
    pairs = read_corpus(args)[: work.sentences]
    two, one = [], []
    for _ in range(args.rounds):
        two.append(measure(deployed(2), work, pairs))
        one.append(measure(deployed(1), work, pairs))
    print(f"Two replicas, with {work.clients} clients:\n\n{table(two, {'One replica': one})}")


if __name__ == "__main__":
    main()
