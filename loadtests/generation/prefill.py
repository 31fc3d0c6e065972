"""Attendant beside llama.cpp: the time to the first token after a long prompt, with SmolLM2."""

import argparse
from collections.abc import Sequence

from loadtests.closed_loop import drive
from loadtests.generation import contenders
from loadtests.generation.contenders import Contender
from loadtests.generation.corpus import add_text_option, read_text, streamed, windows
from loadtests.generation.events import usage_of
from loadtests.report import Figures, Rounds
from loadtests.tuning import best_of

TOKENS, TRIAL_TOKENS, WARM_UP_TOKENS = 4000, 3000, 100


def measure(contender: Contender, prompt: Sequence[int]) -> Figures:
    with contender.start() as (server,):
        url = f"{server.url}/v1/completions"
        drive(url, [streamed(prompt[-WARM_UP_TOKENS:], 1)], clients=1)
        run = drive(url, [streamed(prompt, 1)], clients=1)
    if usage_of(run.answers[0])["prompt_tokens"] != len(prompt):
        raise RuntimeError(f"{contender} did not read the whole prompt")
    return {"tokens/s": len(prompt) / run.seconds, "s": run.seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_text_option(parser)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    (prompt,) = windows(read_text(args.text), TOKENS, 1)
    peer = best_of(
        contenders.llama_cpp_prefill_settings(TOKENS),
        lambda each: measure(each, prompt[:TRIAL_TOKENS])["tokens/s"],
    )
    ours, theirs = [], []
    for _ in range(args.rounds):
        ours.append(measure(contenders.attendant(), prompt))
        theirs.append(measure(peer, prompt))
    Rounds(ours, {"llama.cpp": theirs}, f"llama.cpp: {peer}.").report("generation-prefill")


if __name__ == "__main__":
    main()
