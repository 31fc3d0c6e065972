"""Two replicas beside one: t5-small at beam 4 in its own deployment, with a thread each."""

import argparse

from loadtests.report import table
from loadtests.translation.compare import WORKLOADS, measure
from loadtests.translation.contenders import configured
from loadtests.translation.corpus import add_corpus_options, read_corpus

SENTENCES = 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_options(parser)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    work = WORKLOADS["beam"]
    pairs = read_corpus(args)[:SENTENCES]
    two, one = [], []
    for _ in range(args.rounds):
        two.append(measure(configured(threads=1, deployment={"min_replicas": 2}), work, pairs))
        one.append(measure(configured(threads=1, deployment={"min_replicas": 1}), work, pairs))
    print(f"Two replicas, with {work.clients} clients:\n\n{table(two, {'One replica': one})}")


if __name__ == "__main__":
    main()
