"""Turn a graph, as a program holds it, into the files that the server reads.

A library is recognised only if the program has imported it, so none is imported for that.
"""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from attendant.service.errors import InvalidRequestError

Files = dict[str, tuple[str, IO[bytes]]]
TENSORS = ("x", "y", "edge_index", "edge_weight", "train_mask", "val_mask", "test_mask")


@contextmanager
def as_files(graph: object) -> Iterator[Files]:
    if isinstance(graph, tuple | list) and len(graph) == 2:
        parts = dict(zip(("nodes", "edges"), graph, strict=True))
    else:
        parts = {"file": graph}
    with ExitStack() as stack:
        files: Files = {}
        for role, part in parts.items():
            if isinstance(part, str | os.PathLike):
                path = Path(part).expanduser()
                files[role] = path.name, stack.enter_context(path.open("rb"))
            else:
                stream = stack.enter_context(TemporaryFile())
                files[role] = f"{role}.{_write(part, role, stream)}", stream
                stream.flush()  # Its length is taken from the disk.
        yield files


def implied(graph: Any) -> dict[str, object]:
    """The options that stand for what a graph's file cannot say of it."""
    return {"directed": graph.is_directed()} if _is(graph, "torch_geometric.data", "Data") else {}


def plain(value: Any) -> object:
    """For `json`: arrays, tensors, series and their scalars, and any other collection."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return (
        list(value) if hasattr(value, "__iter__") and not isinstance(value, bytes) else str(value)
    )


def _write(part: Any, role: str, stream: IO[bytes]) -> str:
    """Gives the suffix of what it wrote."""
    if _is(part, "pandas", "DataFrame"):
        _table(part, role).to_parquet(stream, index=False)
        return "parquet"
    if role == "file" and _is(part, "torch_geometric.data", "Data"):
        tensors = {name: part[name] for name in TENSORS if name in part}
        dense = {name: tensor.detach().cpu().to_dense() for name, tensor in tensors.items()}
        arrays = {k: (t.float() if t.is_floating_point() else t).numpy() for k, t in dense.items()}
        numpy = sys.modules["numpy"]
        # Without features or labels, nothing else would tell of nodes that have no edge.
        sized = {} if arrays.keys() & {"x", "y"} else {"y": numpy.full(part.num_nodes, -1)}
        numpy.savez(stream, **arrays, **sized)
        return "npz"
    if role == "file" and _is(part, "networkx", "Graph"):
        part = _node_link(part)
    if role != "file" or not isinstance(part, Mapping):
        raise InvalidRequestError(
            f"{type(part).__name__} is no graph: give a path, a NetworkX graph, a dict, "
            "PyTorch Geometric's Data, a DataFrame of edges, or (nodes, edges) as paths or frames"
        )
    stream.write(json.dumps(part, default=plain).encode())
    return "json"


def _table(frame: Any, role: str) -> Any:
    """An index counts as a column if it has a name, or if it is a table of nodes' own text."""
    names = set(frame.index.names) - {None}
    if names and not names & set(frame.columns):
        frame = frame.reset_index()
    elif role == "nodes" and frame.index.inferred_type == "string" and "id" not in frame:
        frame = frame.rename_axis("id").reset_index()
    return frame.rename(columns=str)


def _node_link(graph: Any) -> dict[str, object]:
    """Ids become text, as the answers have them. An attribute called `id` gives way to the id."""
    ids = {node: str(node) for node in graph}
    if len(set(ids.values())) < len(ids):
        raise InvalidRequestError("two nodes of the graph are the same once written as text")
    nodes = [{**_present(columns), "id": ids[node]} for node, columns in graph.nodes(data=True)]
    edges = [
        {**_present(columns), "source": ids[source], "target": ids[target]}
        for source, target, columns in graph.edges(data=True)
    ]
    return {"nodes": nodes, "edges": edges, "directed": graph.is_directed()}


def _present(columns: Mapping[object, object]) -> dict[str, object]:
    """Without NaN, which stands for an empty cell where pandas has filled the graph."""
    return {str(k): v for k, v in columns.items() if not (isinstance(v, float) and v != v)}


def _is(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
