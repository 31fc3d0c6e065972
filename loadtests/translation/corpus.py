"""The sentence pairs that the benchmarks send, and the bodies that carry them."""

import argparse
import os
import random
import sys
from collections.abc import Sequence
from pathlib import Path

from attendant.core.errors import AttendantError
from attendant.service.evaluation.parallel_text import read_parallel_text
from attendant.service.evaluation.translation import score

Pairs = Sequence[tuple[str, str]]


def bodies_for(pairs: Pairs, beam_size: int) -> list[dict[str, object]]:
    options = {"target": "de", "beam_size": beam_size, "split_sentences": False}
    return [{"text": source, **options} for source, _ in pairs]


def bleu(texts: Sequence[str], pairs: Pairs) -> float:
    return score(texts, [reference for _, reference in pairs], "de").bleu


def add_corpus_options(parser: argparse.ArgumentParser) -> None:
    data = Path(os.environ.get("ATTENDANT_DATA", "data")) / "wmt14"
    parser.add_argument("--sources", type=Path, default=data / "newstest2014.en-de.en")
    parser.add_argument("--references", type=Path, default=data / "newstest2014.en-de.de")


def read_corpus(args: argparse.Namespace) -> Pairs:
    try:
        corpus = list(zip(*read_parallel_text(args.sources, args.references), strict=True))
    except AttendantError as error:
        sys.exit(f"{error}; give --sources and --references")
    random.Random(0).shuffle(corpus)
    return corpus
