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

from attendant.core.errors import InvalidRequestError, first_line
from attendant.service.client.frames import edge_table, node_table
from attendant.service.client.geometric import arrays_of

Files = dict[str, tuple[str, IO[bytes]]]


@contextmanager
def as_upload(graph: Any, fields: Mapping[str, Any]) -> Iterator[tuple[Files, dict[str, Any]]]:
    """The files, and the fields with what those files cannot say of the graph."""
    implied: dict[str, object] = {}
    is_pair = isinstance(graph, tuple | list) and len(graph) == 2
    parts = dict(zip(("nodes", "edges"), graph, strict=True)) if is_pair else {"file": graph}
    with ExitStack() as stack:
        files: Files = {}
        for role, part in parts.items():
            if isinstance(part, str | os.PathLike):
                path = Path(part).expanduser()
                files[role] = path.name, stack.enter_context(path.open("rb"))
                continue
            stream, suffix = stack.enter_context(TemporaryFile()), "json"
            try:
                if _is(part, "pandas", "DataFrame"):
                    is_nodes, suffix = role == "nodes", "parquet"
                    table = (
                        node_table(part, graph[1], fields) if is_nodes else edge_table(part, fields)
                    )
                    table.to_parquet(stream, index=False)
                elif not is_pair and _is(part, "torch_geometric.data", "Data"):
                    (arrays, implied), suffix = arrays_of(part), "npz"
                    sys.modules["numpy"].savez(stream, **arrays)
                else:
                    stream.write(json.dumps(plain(_node_link(part, is_pair))).encode())
            except (TypeError, ValueError, NotImplementedError) as error:
                raise InvalidRequestError(
                    f"the graph cannot be sent: {first_line(error)}"
                ) from None
            stream.flush()  # Its length is taken from the disk.
            files[role] = f"{role}.{suffix}", stream
        yield files, {**implied, **fields}


def plain(value: Any) -> object:
    """In JSON's own types. NaN, and pandas' other marks of an empty cell, become null."""
    if isinstance(value, float):
        return value if value == value else None
    if value is None or isinstance(value, str | int):
        return value
    if _is(value, "pandas", "DataFrame"):
        return plain(value.to_dict("records"))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if hasattr(value, "__iter__") and not isinstance(value, bytes):
        return list(map(plain, value))
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)


def _node_link(graph: Any, is_part: bool) -> Mapping[str, object]:
    """Ids become text, as the answers have them. An attribute called `id` gives way to the id."""
    if is_part or not (isinstance(graph, Mapping) or _is(graph, "networkx", "Graph")):
        raise InvalidRequestError(
            f"{type(graph).__name__} is no graph: give a path, a NetworkX graph, a dict, "
            "PyTorch Geometric's Data, a DataFrame of edges, or (nodes, edges) as paths or frames"
        )
    if isinstance(graph, Mapping):
        return graph
    ids = {node: str(node) for node in graph}
    if len(set(ids.values())) < len(ids):
        raise InvalidRequestError("two nodes of the graph are the same once written as text")
    nodes = [{**columns, "id": ids[node]} for node, columns in graph.nodes(data=True)]
    edges = [
        {**columns, "source": ids[source], "target": ids[target]}
        for source, target, columns in graph.edges(data=True)
    ]
    return {"nodes": nodes, "edges": edges, "directed": graph.is_directed()}


def _is(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
