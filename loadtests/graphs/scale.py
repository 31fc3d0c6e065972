"""Time and memory of a real server on a large graph, and on one ten times as large.

python -m loadtests.graphs.scale
"""

import argparse
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from loadtests.graphs.api import Api, graph_server
from loadtests.graphs.generated import power_law
from loadtests.graphs.peer import export_peer
from loadtests.server import Server

QUERIES = 300


@contextmanager
def measured(title: str, server: Server) -> Iterator[None]:
    """Memory is that of all the server's processes, Ray's and mapped files included."""
    done, peaks = threading.Event(), [server.memory_mb()]

    def watch() -> None:
        while not done.wait(0.3):
            peaks.append(server.memory_mb())

    (watcher := threading.Thread(target=watch)).start()
    started = time.perf_counter()
    try:
        yield
        print(
            f"  {title}: {time.perf_counter() - started:.1f} s, at most {max(peaks):,.0f} MB",
            flush=True,
        )
    finally:
        done.set()
        watcher.join()


def single_nodes(api: Api, graph: str, nodes: int) -> str:
    times = []
    for node in np.random.default_rng(0).integers(nodes, size=QUERIES).tolist():
        started = time.perf_counter()
        api.post("/classify-nodes", json={"model": "peer", "graph": graph, "node_ids": [node]})
        times.append((time.perf_counter() - started) * 1000)
    return f"median {np.median(times):.1f} ms, p95 {np.percentile(times, 95):.1f} ms"


def run(bundle: Path, nodes: int, edges: int, fit: bool) -> None:
    print(f"{nodes:,} nodes, {edges:,} edges", flush=True)
    file = bundle.with_name("graph.npz")
    file.write_bytes(power_law(nodes, edges).npz())
    with graph_server(f"peer={bundle}") as (server, api), file.open("rb") as stream:
        with measured("upload", server):
            graph = api.store({"file": stream})
        asked = {"model": "peer", "graph": graph}
        with (
            measured("all nodes, as JSON", server),
            api.client.stream("POST", "/v1/graphs/classify-nodes", json=asked) as response,
        ):
            size = sum(map(len, response.raise_for_status().iter_raw()))
        print(
            f"  the answer: {size / 1e6:.0f} MB\n  one node: {single_nodes(api, graph, nodes)}",
            flush=True,
        )
        if fit:
            with ThreadPoolExecutor(1) as pool, measured("fit", server):
                fitting = pool.submit(api.fit, graph, "fitted")
                time.sleep(15)
                print(f"  one node, beside the fit: {single_nodes(api, graph, nodes)}", flush=True)
                print(f"  the fit's accuracy: {fitting.result()['validation']['accuracy']:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=170_000)
    parser.add_argument("--edges", type=int, default=1_200_000)
    parser.add_argument("--no-fit", action="store_true")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        bundle = export_peer(Path(folder))
        run(bundle, args.nodes, args.edges, not args.no_fit)
        run(bundle, 10 * args.nodes, 10 * args.edges, False)


if __name__ == "__main__":
    main()
