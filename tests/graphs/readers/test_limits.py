"""A graph past a limit is refused before the rest of it is read: here, the rest is damaged."""

import io
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from attendant.core.errors import GraphTooLargeError
from attendant.graphs.options import SizeLimits
from attendant.graphs.readers import delimited
from tests.graph_samples import read

LIMITS = SizeLimits(graph_nodes=100, graph_edges=100)


@pytest.mark.parametrize(
    ("name", "shape", "unit"),
    [
        ("x", (101, 1), "nodes"),
        ("edge_index", (2, 101), "edges"),
        ("edge_index", (101, 2), "edges"),
    ],
)
def test_npz_by_its_headers(name, shape, unit):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        np.save(whole := io.BytesIO(), np.zeros(shape, np.int64))
        archive.writestr(f"{name}.npy", whole.getvalue()[:-8])
    with pytest.raises(GraphTooLargeError, match=f"graph_{unit}"):
        read(file.getvalue(), limits=LIMITS)


@pytest.mark.parametrize("role", ["nodes", "edges"])
def test_parquet_by_its_footer(role):
    pq.write_table(pa.table({"a": range(101), "b": range(101)}), file := io.BytesIO())
    damaged = file.getvalue()[:8] + bytes(200) + file.getvalue()[208:]
    with pytest.raises(GraphTooLargeError, match=f"graph_{role}"):
        read(**{"edges": "0,1\n", role: damaged}, limits=LIMITS)


@pytest.mark.parametrize("role", ["nodes", "edges"])
def test_a_text_table_as_it_is_parsed(role, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1000)
    table = "".join(f"{row},{row}\n" for row in range(50_000)) + "1,2,3\n"
    with pytest.raises(GraphTooLargeError, match=f"graph_{role}"):
        read(**{"edges": "0,1\n", role: table}, limits=LIMITS)


@pytest.mark.parametrize("gap", [",", " "])
def test_a_header_remarks_and_empty_rows_do_not_count(gap):
    rows = "".join(f"{row}{gap}{(row + 1) % 100}\n\n# a remark\n  \n" for row in range(100))
    assert read(f"source{gap}target\n{rows}", limits=LIMITS).edges.nnz == 200
