"""What the quality checks cost: t5-small's throughput with them and without, for 32 clients.

Only one server is up at a time, and the two alternate.
"""

import argparse

from loadtests.report import Rounds
from loadtests.translation.compare import WORKLOADS, measure
from loadtests.translation.contenders import attendant, configured
from loadtests.translation.corpus import add_corpus_options, read_corpus

SENTENCES = {"greedy": 2000, "beam": 600}
"""Enough that one slow retry at the very end does not decide the result."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_options(parser)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    corpus = read_corpus(args)
    for name, count in SENTENCES.items():
        work, checked, plain = WORKLOADS[name], [], []
        for _ in range(args.rounds):
            checked.append(measure(attendant(), work, corpus[:count]))
            plain.append(measure(configured(quality_checks=False), work, corpus[:count]))
        settings = f"Beam: {work.beam_size}; sentences: {count}."
        Rounds(checked, {"Unchecked": plain}, settings).report(f"translation-checks-{name}")


if __name__ == "__main__":
    main()
