"""The text that the generation benchmarks cut their prompts from."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer

from attendant.core.errors import AttendantError
from attendant.service.evaluation.parallel_text import read_lines
from loadtests.generation.contenders import INT8


def add_text_option(parser: argparse.ArgumentParser) -> None:
    news = Path(os.environ.get("ATTENDANT_DATA", "data")) / "wmt14" / "newstest2014.en-de.en"
    parser.add_argument("--text", type=Path, default=news, help="default: newstest2014, English")


def read_text(file: Path) -> str:
    try:
        return " ".join(filter(None, read_lines(file)))
    except AttendantError as error:
        sys.exit(f"{error}; give --text")


def windows(text: str, length: int, count: int) -> Sequence[list[int]]:
    """The text's first tokens, in pieces of one length that do not overlap."""
    tokens = Tokenizer.from_file(str(INT8.checkpoint() / "tokenizer.json")).encode(text).ids
    if len(tokens) < length * count:
        sys.exit(f"the text has {len(tokens):,} tokens, and {length * count:,} are needed")
    return [tokens[start : start + length] for start in range(0, length * count, length)]


def streamed(prompt: Sequence[int], max_tokens: int, top_k: int = 1) -> dict[str, object]:
    """The body of a completion of exactly `max_tokens`, greedy unless `top_k` is more than 1."""
    return {
        "prompt": prompt,
        "max_tokens": max_tokens,
        "temperature": 1 if top_k > 1 else 0,
        "top_k": top_k,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
