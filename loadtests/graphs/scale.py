"""Time and memory of a real server on a large graph, and on one ten times as large.

python -m loadtests.graphs.scale
"""

import argparse
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from loadtests.graphs.api import Api, graph_server
from loadtests.graphs.generated import power_law
from loadtests.graphs.peer import export_peer
from loadtests.graphs.peer_search import search
from loadtests.server import Server

QUERIES = 300
HIDDEN_NODES = 20_000
"""Their labels are never sent, and give a fit's accuracy."""
APPENDS, APPENDED_EDGES = 50, 1000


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


def append_edges(api: Api, graph: str, nodes: int) -> str:
    times = []
    for ends in (
        np.random.default_rng(0).integers(nodes, size=(APPENDS, APPENDED_EDGES, 2)).tolist()
    ):
        started = time.perf_counter()
        api.post(f"/{graph}/append", json={"edges": ends})
        times.append((time.perf_counter() - started) * 1000)
    return f"first {times[0]:.0f} ms, median {np.median(times):.0f} ms, most {max(times):.0f} ms"


def run(bundle: Path, nodes: int, edges: int, beside_peer: bool) -> None:
    print(f"{nodes:,} nodes, {edges:,} edges", flush=True)
    arrays, file = power_law(nodes, edges), bundle.with_name("graph.npz")
    hidden = np.arange(nodes) < HIDDEN_NODES
    file.write_bytes(arrays.npz(y=np.where(hidden, -1, arrays.y)))
    with graph_server(f"peer={bundle}") as (server, api), file.open("rb") as stream:
        print(f"  idle: {server.memory_mb():,.0f} MB")
        with measured("upload", server):
            graph = api.store({"file": stream})
        with measured("fit", server):
            api.fit(graph, "fitted")
        asked = {"model": "fitted", "graph": graph, "node_ids": list(range(HIDDEN_NODES))}
        labels = [
            int(row["label"]) for row in api.post("/classify-nodes", json=asked)["predictions"]
        ]
        print(f"  its accuracy: {np.equal(labels, arrays.y[hidden]).mean():.3f}")
        asked = {"model": "peer", "graph": graph}
        with (
            measured("all nodes, as JSON", server),
            api.client.stream("POST", "/v1/graphs/classify-nodes", json=asked) as response,
        ):
            size = sum(map(len, response.raise_for_status().iter_raw()))
        print(f"  the answer: {size / 1e6:.0f} MB\n  one node: {single_nodes(api, graph, nodes)}")
        print(f"  append {APPENDED_EDGES:,} edges: {append_edges(api, graph, nodes)}")
        print(f"  one node, after that: {single_nodes(api, graph, nodes)}", flush=True)
    if beside_peer:
        started = time.perf_counter()
        accuracy = (search(arrays, ~hidden) == arrays.y)[hidden].mean()
        seconds = time.perf_counter() - started
        print(f"  PyTorch Geometric's search: {seconds:.1f} s, accuracy {accuracy:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=170_000)
    parser.add_argument("--edges", type=int, default=1_200_000)
    parser.add_argument("--no-peer", action="store_true", help="skip PyTorch Geometric's search")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        bundle = export_peer(Path(folder))
        run(bundle, args.nodes, args.edges, not args.no_peer)
        run(bundle, 10 * args.nodes, 10 * args.edges, False)


if __name__ == "__main__":
    main()
