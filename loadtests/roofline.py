"""How near the last recorded runs came to this machine's limits for matrices and for memory.

The bytes are an upper estimate: as if each source were encoded alone, each token took a step,
and the processor's caches kept no weights.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from attendant.core.system import usable_cores
from attendant.export.lowering.graph import GraphBuilder
from attendant.export.lowering.write import write_all
from attendant.runtime.backends.base import BLOCK_TOKENS
from attendant.runtime.backends.session import Session
from attendant.runtime.engine.encoder_batcher import BATCH_TOKENS
from loadtests.generation import compare as generation
from loadtests.generation import prefill
from loadtests.graphs.compare import EDGES, NODES
from loadtests.graphs.peer import WIDTHS
from loadtests.report import Rounds
from loadtests.translation import compare as translation

SIDE = 1024
READ_BYTES = 2**28
TRIES = 20

# The weights that a token is multiplied by, and its bytes in one side of the cache.
T5_ENCODER = 6 * (6 * 512**2 + 2 * 512 * 2048)
T5_DECODER = 6 * (6 * 512**2 + 2 * 512 * 2048) + 512 * 32128
T5_CACHE = 6 * 2 * 512 * 2
SMOL_LAYERS = 30 * (576 * (2 * 576 + 2 * 192) + 3 * 576 * 1536)
SMOL_GENERATOR = 576 * 49152
SMOL_ATTENTION = 30 * 2 * 576
MINILM = 6 * (4 * 384**2 + 2 * 384 * 1536)
SMOL_CACHE = 30 * 2 * 192 * 2


@dataclass(frozen=True)
class Demand:
    """Of one second of a workload: its dense products, and what it reads of weights and cache."""

    name: str
    multiplications: float
    read_bytes: float
    precision: str = "int8"


def best_rate(amount: float, task: Callable[[], object]) -> float:
    """With the task running on all cores at once."""
    cores, rates = usable_cores(), []
    with ThreadPoolExecutor(cores) as pool:
        for _ in range(TRIES):
            started = time.perf_counter()
            list(pool.map(lambda _: task(), range(cores)))
            rates.append(cores * amount / (time.perf_counter() - started))
    return max(rates)


def matrix_limit(precision: str) -> float:
    """Multiplications a second, in ONNX Runtime's product of large matrices."""
    kind, given, kept, made = {
        "int8": ("MatMulInteger", np.uint8, np.int8, np.int32),
        "fp32": ("MatMul", np.float32, np.float32, np.float32),
    }[precision]

    def write(graph: GraphBuilder) -> None:
        x = graph.input("x", given, [4 * SIDE, SIDE])
        graph.output("y", made, graph.op(kind, x, np.ones((SIDE, SIDE), kept)))

    with TemporaryDirectory() as folder:
        write_all({"product.onnx": write}, Path(folder))
        session, x = Session(Path(folder, "product.onnx"), 1), np.ones((4 * SIDE, SIDE), given)
        return best_rate(4 * SIDE**3, lambda: session.run(x=x))


def memory_limit() -> float:
    tables = iter([np.ones(READ_BYTES // 4, np.int32) for _ in range(usable_cores())] * TRIES)
    return best_rate(READ_BYTES, lambda: next(tables).max())


def _steps_shared_by(clients: int) -> float:
    """Each worker reads the weights once for all of its requests."""
    return max(clients / usable_cores(), 1)


def demands() -> Iterator[Demand]:
    for name, work in translation.WORKLOADS.items():
        if rounds := Rounds.load(f"translation-{name}"):
            rate, read, written = map(rounds.median, ("requests/s", "tokens in", "tokens out"))
            products = read * T5_ENCODER + written * work.beam_size * T5_DECODER
            cached = (read + work.beam_size * written / 2) * T5_CACHE
            step = T5_DECODER / _steps_shared_by(work.clients) + cached
            yield Demand(f"t5-small, {name}", rate * products, rate * (T5_ENCODER + written * step))
    read, written = generation.PROMPT_TOKENS, generation.REPLY_TOKENS
    for name, replies in generation.WORKLOADS.items():
        if rounds := Rounds.load(f"generation-{name}"):
            rate = rounds.median("tokens/s")
            products = (1 + read / written) * SMOL_LAYERS + SMOL_GENERATOR
            weights = (SMOL_LAYERS + SMOL_GENERATOR) / _steps_shared_by(replies.clients)
            cached = (read + written / 2) * SMOL_CACHE
            yield Demand(f"SmolLM2, {name}", rate * products, rate * (weights + cached))
    if rounds := Rounds.load("generation-prefill"):
        rate, attention = rounds.median("tokens/s"), SMOL_ATTENTION * prefill.TOKENS / 2
        yield Demand("SmolLM2, prefill", rate * SMOL_LAYERS, rate * SMOL_LAYERS / BLOCK_TOKENS)
        yield Demand("SmolLM2, prefill's attention", rate * attention, 0, "fp32")
    if rounds := Rounds.load("embeddings"):
        rate = rounds.median("requests/s") * rounds.median("tokens in")
        yield Demand("MiniLM", rate * MINILM, rate * MINILM / BATCH_TOKENS["cpu"])
    if rounds := Rounds.load("graphs"):
        rate, (inputs, hidden, classes) = 1000 / rounds.median("ms"), WIDTHS
        gathered = (2 * EDGES + NODES) * (hidden + classes) * 4
        yield Demand("GCN", rate * NODES * hidden * (inputs + classes), rate * gathered, "fp32")


def main() -> None:
    matrices, memory = {kind: matrix_limit(kind) for kind in ("int8", "fp32")}, memory_limit()
    limits = ", ".join(f"{2 * rate / 1e9:.0f} GOP/s in {kind}" for kind, rate in matrices.items())
    print(f"The limits: {limits}, and {memory / 1e9:.0f} GB/s.\n")
    print("| Work | Of the matrix limit | Of the memory limit |\n| --- | --- | --- |")
    for each in demands():
        products = each.multiplications / matrices[each.precision]
        print(f"| {each.name} | {products:.0%} | {each.read_bytes / memory:.0%} |")


if __name__ == "__main__":
    main()
