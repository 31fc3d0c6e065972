"""What long prompts cost: the first token after a known prefix, and the pauses of other streams."""

import argparse
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from loadtests.closed_loop import drive
from loadtests.generation import contenders
from loadtests.generation.corpus import add_text_option, read_text, streamed, windows
from loadtests.generation.events import usage_of

PREFIX_TOKENS = 1000
QUESTION_TOKENS = 20
LONG_TOKENS = 4000
STREAM_TOKENS = 600
"""Enough for the streams to outlast the reading."""
HEAD_START_S = 1


def first_token_ms(url: str, prompt: Sequence[int]) -> tuple[float, int]:
    """With how many tokens were cached."""
    run = drive(url, [streamed(prompt, 1)], clients=1)
    cached = usage_of(run.answers[0])["prompt_tokens_details"]["cached_tokens"]
    return run.arrivals[0][0] * 1000, cached


def prefix_line(url: str, tokens: Sequence[int]) -> str:
    prefix, rest = tokens[:PREFIX_TOKENS], tokens[PREFIX_TOKENS:]
    cold, _ = first_token_ms(url, [*prefix, *rest[:QUESTION_TOKENS]])
    warm, cached = first_token_ms(url, [*prefix, *rest[-QUESTION_TOKENS:]])
    return f"new {cold:.0f} ms, repeated {warm:.0f} ms ({cached} cached): {cold / warm:.1f} times"


def pause_line(url: str, tokens: Sequence[int], streams: int) -> str:
    bodies = [streamed(tokens[-10 - each :], STREAM_TOKENS, top_k=40) for each in range(streams)]
    with ThreadPoolExecutor(1) as pool:
        others = pool.submit(drive, url, bodies, streams)
        time.sleep(HEAD_START_S)
        reading_ms, _ = first_token_ms(url, tokens)
        if others.done():
            raise RuntimeError("the streams ended before the long prompt was read")
        gaps = [b - a for times in others.result().arrivals for a, b in pairwise(times)]
    return (
        f"beside {streams} streams: read in {reading_ms / 1000:.1f} s; their longest pause "
        f"{max(gaps) * 1000:.0f} ms, their median {statistics.median(gaps) * 1000:.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_text_option(parser)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    texts = iter(windows(read_text(args.text), LONG_TOKENS, 1 + 3 * args.rounds))
    with contenders.attendant().start() as (server,):
        url = f"{server.url}/v1/completions"
        prefix_line(url, next(texts))  # Warm up.
        for _ in range(args.rounds):
            print(f"A prefix of {PREFIX_TOKENS} tokens:", prefix_line(url, next(texts)), flush=True)
            for streams in (1, 15):
                print(f"{LONG_TOKENS} tokens", pause_line(url, next(texts), streams), flush=True)


if __name__ == "__main__":
    main()
