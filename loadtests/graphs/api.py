"""The few calls that the graph benchmarks make."""

import io
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import IO, Any

import httpx
import pyarrow as pa
import pyarrow.parquet as pq

from attendant.export.gcn.process import EXAMPLE
from attendant.graphs.graph import Graph
from attendant.service.serve.network import free_ports
from loadtests.server import ATTENDANT, Server, running

Files = Mapping[str, bytes | IO[bytes]] | Sequence[tuple[str, tuple[str, bytes]]]
Figures = dict[str, float]


class Api:
    def __init__(self, client: httpx.Client) -> None:
        self.client = client

    def post(self, path: str, **request: Any) -> Any:
        response = self.client.post(f"/v1/graphs{path}", **request)
        if not response.is_success:
            raise RuntimeError(response.text)
        return response.json()

    def store(self, files: Files, **fields: object) -> str:
        return str(self.post("", files=files, data=fields)["id"])

    def fit(self, graph: str, name: str, **options: object) -> Any:
        """Wait for the job, and return its result."""
        job = self.post(f"/{graph}/fit", json={"name": name, "replace": True, **options})
        while job["status"] in ("queued", "running"):
            time.sleep(0.1)
            job = self.client.get(f"/v1/jobs/{job['id']}").json()
        if job["status"] != "succeeded":
            raise RuntimeError(job["error"])
        return job["result"]


@contextmanager
def graph_server(*models: str) -> Iterator[tuple[Server, Api]]:
    """Start a server that has a temporary store."""
    command = [ATTENDANT, "serve", *(f"--model={model}" for model in models or [EXAMPLE])]
    with (
        TemporaryDirectory() as home,
        running(command, free_ports(1)[0], {"ATTENDANT_HOME": home}) as server,
        httpx.Client(base_url=server.url, timeout=600, trust_env=False) as client,
    ):
        yield server, Api(client)


def as_parquet(graph: Graph, **columns: pa.Array | None) -> dict[str, bytes]:
    """The graph's two tables, with some columns replaced, or left out for None."""
    nodes = graph.nodes
    cells = {"id": nodes.ids} | {name: nodes.table[name] for name in nodes.names} | columns
    targets, sources = graph.edges.nonzero()
    tables = {
        "nodes": {name: column for name, column in cells.items() if column is not None},
        "edges": {"source": nodes.ids.take(sources), "target": nodes.ids.take(targets)},
    }
    files = {}
    for role, table in tables.items():
        pq.write_table(pa.table(table), stream := io.BytesIO())
        files[role] = stream.getvalue()
    return files
