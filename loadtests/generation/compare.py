"""Attendant beside llama.cpp and CTranslate2: SmolLM2, streamed over HTTP.

The model has 135M parameters in int8, and 360M in int4, which CTranslate2 lacks on a CPU.
Each request has 128 tokens of its own, and gets 64. Only one server is up at a time.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from loadtests.closed_loop import drive
from loadtests.generation import contenders
from loadtests.generation.contenders import MODELS, Contender, Quantized
from loadtests.generation.corpus import add_text_option, read_text, streamed, windows
from loadtests.generation.events import usage_of
from loadtests.report import Figures, Rounds
from loadtests.tuning import best_of

PROMPT_TOKENS = 128
REPLY_TOKENS = 64
WARM_UP_TOKENS = 8


@dataclass(frozen=True)
class Workload:
    clients: int
    requests: int
    top_k: int = 1


WORKLOADS = {
    "many": Workload(clients=16, requests=48),
    "single": Workload(clients=1, requests=20),
    "single-sampled": Workload(clients=1, requests=20, top_k=40),
}


def measure(
    contender: Contender, clients: int, prompts: Sequence[list[int]], top_k: int = 1
) -> Figures:
    """The first prompt of each client only warms up."""
    bodies = [streamed(prompt, REPLY_TOKENS, top_k) for prompt in prompts]
    with contender.start() as servers:
        urls = [f"{server.url}/v1/completions" for server in servers]
        drive(urls, [body | {"max_tokens": WARM_UP_TOKENS} for body in bodies[:clients]], clients)
        run = drive(urls, bodies[clients:], clients)
        memory = sum(server.memory_mb() for server in servers)
    for usage in map(usage_of, run.answers):
        if (usage["prompt_tokens"], usage["completion_tokens"]) != (PROMPT_TOKENS, REPLY_TOKENS):
            raise RuntimeError(f"{contender} did other work than was asked: {usage}")
    firsts = [times[0] * 1000 for times in run.arrivals]
    between = [(times[-1] - times[0]) * 1000 / (REPLY_TOKENS - 1) for times in run.arrivals]
    return {
        "tokens/s": run.throughput * REPLY_TOKENS,
        "first p50 ms": float(np.median(firsts)),
        "first p95 ms": float(np.percentile(firsts, 95)),
        "between ms": float(np.median(between)),
        "memory MB": memory,
    }


def compare(work: Workload, model: Quantized, text: str, rounds: int) -> Rounds:
    prompts = windows(text, PROMPT_TOKENS, work.clients + work.requests)
    trial = prompts[: work.clients + work.requests // 3]
    peers = {"llama.cpp": contenders.llama_cpp_settings(work.clients, model)}
    if model.precision == "int8" and work.clients > 1:  # For one client it is far behind.
        peers["CTranslate2"] = contenders.ctranslate2_settings(work.clients)
    servers = {"Attendant": contenders.attendant(model)} | {
        name: best_of(
            settings,
            lambda peer: measure(peer, work.clients, trial, work.top_k)["tokens/s"],
        )
        for name, settings in peers.items()
    }
    runs: dict[str, list[Figures]] = {name: [] for name in servers}
    for _ in range(rounds):
        for name, server in servers.items():
            runs[name].append(measure(server, work.clients, prompts, work.top_k))
    chosen = " ".join(f"{name}: {servers[name]}." for name in peers)
    settings = f"Clients: {work.clients}; requests: {work.requests}; top_k: {work.top_k}."
    return Rounds(runs.pop("Attendant"), runs, f"{settings} {chosen}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_text_option(parser)
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="default: all")
    parser.add_argument("--precision", choices=MODELS, default="int8")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    text = read_text(args.text)
    for name in args.workload or WORKLOADS:
        rounds = compare(WORKLOADS[name], MODELS[args.precision], text, args.rounds)
        rounds.report(f"generation-{name}" + "-int4" * (args.precision == "int4"))


if __name__ == "__main__":
    main()
