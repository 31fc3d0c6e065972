"""What the quality checks cost: t5-small's throughput with them and without, for 32 clients.

Only one server is up at a time, and the two alternate.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from attendant.service.network import free_ports
from loadtests.report import Rounds
from loadtests.server import ATTENDANT, Server, running
from loadtests.translation.compare import WORKLOADS, measure
from loadtests.translation.contenders import SOURCE, attendant
from loadtests.translation.corpus import add_corpus_options, read_corpus


@contextmanager
def unchecked() -> Iterator[Server]:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as config:
        json.dump({"models": {"t5-small": {"source": SOURCE, "quality_checks": False}}}, config)
        config.flush()
        with running([ATTENDANT, "serve", "--config", config.name], free_ports(1)[0]) as server:
            yield server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_options(parser)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    corpus = read_corpus(args)
    for name in ("greedy", "beam"):
        work, checked, plain = WORKLOADS[name], [], []
        for _ in range(args.rounds):
            checked.append(measure(attendant(), work, corpus[: work.sentences]))
            plain.append(measure(unchecked(), work, corpus[: work.sentences]))
        settings = f"Beam: {work.beam_size}; sentences: {work.sentences}."
        Rounds(checked, {"Unchecked": plain}, settings).report(f"translation-checks-{name}")


if __name__ == "__main__":
    main()
