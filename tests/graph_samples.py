"""What the tests of graphs share."""

import asyncio
import csv
import io
import pickle
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from attendant.export.gcn.pipeline import export_gcn
from attendant.graphs.features.schema import FeatureSchema, NumericFeature
from attendant.graphs.options import ReadOptions, SizeLimits
from attendant.graphs.readers.files import File, unpack
from attendant.models.gcn.checkpoint import GraphCheckpoint
from attendant.models.gcn.model import GCN
from attendant.runtime.gcn.card import Card
from attendant.runtime.gcn.config import GcnConfig
from loadtests.graphs.generated import Arrays


class ThreadWorkers:
    """In place of Ray's. The work is pickled all the same."""

    async def run(self, work, *, here=False):
        return await asyncio.to_thread(pickle.loads(pickle.dumps(work)))


def read_with_warnings(file=None, *, nodes=None, edges=None, limits=None, **options):
    """Each role takes a file's content, or a dict of several by their names."""
    with TemporaryDirectory() as scratch:
        files = {}
        for role, given in {"file": file, "nodes": nodes, "edges": edges}.items():
            for name, content in (given if isinstance(given, dict) else {role: given}).items():
                if content is not None:
                    files.setdefault(role, []).append(File(path := Path(scratch, name), name))
                    path.write_bytes(content.encode() if isinstance(content, str) else content)
        graph, warnings = unpack(
            files, ReadOptions(**options), limits or SizeLimits(), Path(scratch)
        ).read()
    return graph, [warning.code for warning in warnings]


def read(*args, **options):
    return read_with_warnings(*args, **options)[0]


def edges_of(graph):
    """{(source, target): weight}, with an undirected edge in both directions."""
    ids, matrix = graph.nodes.ids.to_pylist(), graph.edges.tocoo()
    return {
        (ids[u], ids[v]): float(w)
        for v, u, w in zip(matrix.row, matrix.col, matrix.data, strict=True)
    }


def contents(graph):
    return graph.nodes.ids.to_pylist(), graph.nodes.table.to_pydict(), edges_of(graph)


def random_arrays(count, width=5, edges=None, seed=0):
    """Directed, without repeats, with a hub, loops and isolated nodes."""
    rng = np.random.default_rng(seed)
    ends = (rng.random((2, 3 * count if edges is None else edges)) ** 2 * count).astype(np.int64)
    x = rng.standard_normal((count, width), np.float32)
    return Arrays(x, np.unique(ends, axis=1), rng.integers(3, size=count))


def random_checkpoint(**config):
    torch.manual_seed(0)
    config = GcnConfig(**{"widths": (5, 8, 3), "directed": True} | config)
    model = GCN(config).eval()
    for layer in model.layers:
        torch.nn.init.normal_(layer.bias)
    recipe = FeatureSchema(
        parts=[NumericFeature(columns=["x"], vector_width=config.widths[0], treatment="raw")]
    )
    classes = [f"c{index}" for index in range(max(config.outputs, 2))]
    return GraphCheckpoint(model, Card(config=config, recipe=recipe, classes=classes))


def random_bundle(folder, **config):
    return export_gcn(random_checkpoint(**config), "random", folder).bundle


def finished(client, job, timeout=90):
    give_up = time.monotonic() + timeout
    while job["status"] in ("queued", "running"):
        assert time.monotonic() < give_up
        time.sleep(0.05)
        job = client.get(f"/v1/jobs/{job['id']}").json()
    return job


def as_tables(columns, edges=None):
    """The two CSV files of the nodes `n0`, `n1`, ... By default their edges are random."""
    count = len(next(iter(columns.values())))
    if edges is None:
        edges = np.random.default_rng(1).integers(count, size=(2 * count, 2))
    csv.writer(nodes := io.StringIO()).writerows(
        [["id", *columns], *zip(map("n{}".format, range(count)), *columns.values(), strict=True)]
    )
    rows = "".join(f"n{source},n{target}\n" for source, target in edges)
    return {"nodes": nodes.getvalue(), "edges": f"source,target\n{rows}"}


def uploads(**roles):
    """A multipart form's files, from each role's DataFrames by the names of their files."""
    return [
        (role, (f"{name}.csv", table.to_csv(index=False)))
        for role, tables in roles.items()
        for name, table in tables.items()
    ]


def served(client, name, files, upload=None, **options):
    """Store a graph and fit a model. Return the result, and a function that asks the model."""
    stored = client.post("/v1/graphs", files=files, data=upload)
    assert stored.status_code == 201, stored.text
    graph = stored.json()["id"]
    job = client.post(f"/v1/graphs/{graph}/fit", json={"name": name, **options})
    assert job.status_code == 202, job.text
    job = finished(client, job.json())
    assert job["error"] is None

    def ask(route="classify-nodes", **fields):
        response = client.post(
            f"/v1/graphs/{route}", json={"model": name, "graph": graph, **fields}
        )
        return response.text if fields.get("output") == "csv" else response.json()

    ask.graph = graph
    return job["result"], ask
