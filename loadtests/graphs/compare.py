"""A forward pass over a power-law graph, beside PyTorch Geometric. Linux only.

python -m loadtests.graphs.compare
"""

import argparse
import asyncio
import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from attendant.core.system import usable_cores
from loadtests.graphs.generated import power_law
from loadtests.report import Figures, Rounds

NODES, EDGES = 170_000, 1_200_000
PASSES = 5

Forward = Callable[[], NDArray[np.float32]]


@dataclass(frozen=True)
class Measured:
    figures: Figures
    logits: NDArray[np.float32]


def attendant(folder: Path) -> Forward:
    """Run as a replica runs a stored graph, which includes normalising the edges in each pass."""
    from attendant.core.metrics import Metrics
    from attendant.core.warnings import Warnings
    from attendant.graphs.options import ReadOptions
    from attendant.graphs.overlay import Overlay
    from attendant.graphs.readers.local import read_paths
    from attendant.runtime.engine.core_limiter import CoreLimiter
    from attendant.runtime.gcn.bundle import open_graph_bundle
    from attendant.service.tasks.graphs.executor import GraphExecutor
    from attendant.service.tasks.graphs.models import GraphModel

    graph = Overlay(read_paths([folder / "graph.npz"], ReadOptions()).graph)
    model = GraphModel("peer", "", open_graph_bundle(folder / "bundle"))
    executor = GraphExecutor(CoreLimiter(usable_cores()), Metrics())

    def forward() -> NDArray[np.float32]:
        gcn_input = model.prepare(graph, None, Warnings())
        return asyncio.run(executor.run(model, gcn_input, embeddings=False)).states

    return forward


def geometric(sparse: bool, folder: Path) -> Forward:
    import warnings

    import torch
    from torch_geometric.utils import to_torch_csr_tensor

    from loadtests.graphs.peer import Peer

    warnings.simplefilter("ignore", UserWarning)  # Sparse tensors are "in beta".
    torch.set_num_threads(usable_cores())
    arrays, model = np.load(folder / "graph.npz"), Peer().eval()
    x, edges = torch.from_numpy(arrays["x"]), torch.from_numpy(arrays["edge_index"])
    edges = to_torch_csr_tensor(edges, size=len(x)) if sparse else edges
    return torch.no_grad()(lambda: model(x, edges).numpy())


CONTENDERS: dict[str, Callable[[Path], Forward]] = {
    "Attendant": attendant,
    "PyTorch Geometric, edge_index": partial(geometric, False),
    "PyTorch Geometric, sparse CSR": partial(geometric, True),
}


def measure(name: str, folder: Path) -> Measured:
    forward = CONTENDERS[name](folder)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of the loading.
    before, logits, times = _peak_mb(), forward(), []
    for _ in range(PASSES):
        started = time.perf_counter()
        forward()
        times.append(time.perf_counter() - started)
    memory = {"MB for the pass": _peak_mb() - before, "MB in all": _peak_mb()}
    return Measured({"ms": 1000 * median(times)} | memory, logits)


def _peak_mb() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    from loadtests.graphs.peer import export_peer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=NODES)
    parser.add_argument("--edges", type=int, default=EDGES)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    runs: dict[str, list[Measured]] = {name: [] for name in CONTENDERS}
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with TemporaryDirectory() as folder, fresh:
        Path(folder, "graph.npz").write_bytes(power_law(args.nodes, args.edges).npz())
        export_peer(Path(folder))
        for name in list(CONTENDERS) * args.rounds:
            runs[name].append(fresh.submit(measure, name, Path(folder)).result())
    error = max(
        np.abs(each[0].logits - runs["Attendant"][0].logits).max() for each in runs.values()
    )
    figures = {name: [run.figures for run in each] for name, each in runs.items()}
    Rounds(figures.pop("Attendant"), figures, f"The logits agree within {error:.0e}.").report(
        "graphs"
    )


if __name__ == "__main__":
    main()
