"""Turn a method's arguments into a request body: JSON, a form, or a graph's uploaded files.

pandas, NetworkX and PyTorch Geometric are recognised only if the program has imported them already.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from attendant.core.errors import InvalidRequestError, first_line

_NODE_TENSORS = ("x", "y", "batch", "train_mask", "val_mask", "test_mask")


_NAMES_NODES = re.compile(r"(?i:(.*[^a-z])?(node)?id|node|vertex|key|name)|.*[a-z]I[dD]")
_UNNAMED_EDGES = ("source", "target", "weight")


def _geometric_arrays(data: Any) -> tuple[dict[str, Any], dict[str, object]]:
    """Convert PyTorch Geometric's `Data` to an NPZ's arrays, and the read options it implies.

    A label for a whole graph is given to each of its nodes.
    """
    torch, geometric = sys.modules["torch"], sys.modules["torch_geometric"]
    if "edge_index" not in data:
        raise InvalidRequestError("the Data has no edge_index; send it before it is made sparse")
    tensors = {
        name: torch.as_tensor(data[name]).detach().cpu().to_dense()
        for name in (*_NODE_TENSORS, "edge_index", "edge_weight")
        if name in data
    }
    owners = tensors.get("batch", torch.zeros(data.num_nodes, dtype=torch.long))
    if "y" in tensors and tensors["y"].shape[:1] != owners.shape:
        tensors["y"] = torch.atleast_1d(tensors["y"])[owners]
    elif not tensors.keys() & {"x", "y"}:  # Nothing else would tell of nodes that have no edge.
        tensors["y"] = torch.full_like(owners, -1)
    implied: dict[str, object] = {"graph_column": "batch"} if "batch" in tensors else {}
    implied["directed"] = not geometric.utils.is_undirected(tensors["edge_index"])
    arrays = {k: (t.float() if t.is_floating_point() else t).numpy() for k, t in tensors.items()}
    return arrays, implied


def _node_table(nodes: Any, edges: Any, fields: Mapping[str, object]) -> Any:
    """Prepare a DataFrame of nodes. An unnamed index holds the ids, unless a column does."""
    if any(nodes.index.names) or "id_column" in fields:
        return _table(nodes)
    has_ids = any(_NAMES_NODES.fullmatch(str(name)) for name in nodes.columns)
    if nodes.index.inferred_type == "string":
        by_index = "id" not in nodes
    elif has_ids:
        by_index = False
    else:
        first = nodes.iloc[:, 0] if len(nodes.columns) else nodes.index
        by_index = _has_edge_ends(nodes.index, edges) or not first.is_unique
        if (
            by_index
            and first.is_unique
            and _has_edge_ends(first, edges)
            and any(first != nodes.index)
        ):
            raise InvalidRequestError(
                f"both the nodes' index and their column {nodes.columns[0]!r} could be the ids; "
                "give id_column, or call the index 'id'",
                param="id_column",
            )
    return _table(nodes.rename_axis("id") if by_index else nodes)


def _edge_table(edges: Any, fields: Mapping[str, object]) -> Any:
    is_unnamed = list(edges.columns) == list(range(len(edges.columns)))
    if is_unnamed and not any(name.endswith("_column") for name in fields.keys() - {"id_column"}):
        edges = edges.rename(columns=dict(enumerate(_UNNAMED_EDGES)))
    return _table(edges)


def _has_edge_ends(ids: Any, edges: Any) -> bool:
    """Whether two columns of the edges hold only these ids. False if the edges are a file."""
    return (
        hasattr(edges, "isin") and sum(column.isin(ids).all() for _, column in edges.items()) >= 2
    )


def _table(frame: Any) -> Any:
    """Make a DataFrame fit for Parquet: a named index becomes a column, and mixed types text."""
    names = set(frame.index.names) - {None}
    frame = (frame.reset_index() if names and not names & set(frame) else frame).rename(columns=str)
    for name in frame.columns[~frame.columns.duplicated(keep=False)]:
        column = frame[name].sparse.to_dense() if hasattr(frame[name], "sparse") else frame[name]
        is_mixed = column.dtype == object and column.dropna().map(type).nunique() > 1
        is_interval = "interval" in str(getattr(column.dtype, "categories", column).dtype)
        frame[name] = (
            column.astype(object).map(str, "ignore") if is_mixed or is_interval else column
        )
    return frame


@contextmanager
def as_upload(graph: Any, fields: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield httpx's arguments for uploading a graph. One in memory goes to a temporary file."""
    implied: dict[str, object] = {}
    is_pair = isinstance(graph, tuple | list) and len(graph) == 2
    parts = (
        [*_tables("nodes", graph[0]), *_tables("edges", graph[1])]
        if is_pair
        else [("file", "", graph)]
    )
    with ExitStack() as stack:
        files: list[tuple[str, tuple[str, IO[bytes]]]] = []
        for role, name, part in parts:
            if isinstance(part, str | os.PathLike):
                path = Path(part).expanduser()
                name = name + path.suffix if name else path.name
                files.append((role, (name, stack.enter_context(path.open("rb")))))
                continue
            stream, suffix = stack.enter_context(TemporaryFile()), "json"
            try:
                if _is_instance(part, "pandas", "DataFrame"):
                    is_nodes, suffix = role == "nodes", "parquet"
                    table = (
                        _node_table(part, graph[1], fields)
                        if is_nodes
                        else _edge_table(part, fields)
                    )
                    table.to_parquet(stream, index=False)
                elif not is_pair and _is_instance(part, "torch_geometric.data", "Data"):
                    (arrays, implied), suffix = _geometric_arrays(part), "npz"
                    sys.modules["numpy"].savez(stream, **arrays)
                else:
                    stream.write(json.dumps(_jsonable(_node_link(part, is_pair))).encode())
            except (TypeError, ValueError, NotImplementedError) as error:
                raise InvalidRequestError(
                    f"the graph cannot be sent: {first_line(error)}"
                ) from None
            stream.flush()  # Its length is taken from the disk.
            files.append((role, (f"{name or role}.{suffix}", stream)))
        yield {"data": as_form({**implied, **fields}), "files": files}


def _tables(role: str, given: Any) -> list[tuple[str, str, Any]]:
    """Return the role, the type's name if one is given, and the table, for each of some tables."""
    if isinstance(given, Mapping):
        return [(role, str(name), table) for name, table in given.items()]
    if isinstance(given, list | tuple) and all(isinstance(x, str | os.PathLike) for x in given):
        return [(role, "", path) for path in given]
    return [] if given is None else [(role, "", given)]


def _jsonable(value: Any) -> object:
    """Convert to JSON's types. NaN, and pandas' other missing values, become null."""
    if isinstance(value, float):
        return value if value == value else None
    if value is None or isinstance(value, str | int):
        return value
    if _is_instance(value, "pandas", "DataFrame"):
        return _jsonable(value.to_dict("records"))
    if isinstance(value, Mapping):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return _jsonable(value.tolist())
    if hasattr(value, "__iter__") and not isinstance(value, bytes):
        return list(map(_jsonable, value))
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)


def _node_link(graph: Any, is_part: bool) -> Mapping[str, object]:
    """Convert a NetworkX graph to the API's JSON. Node ids become text, and override any `id`."""
    if is_part or not (isinstance(graph, Mapping) or _is_instance(graph, "networkx", "Graph")):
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


def _is_instance(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def as_json(body: Mapping[str, object]) -> dict[str, Any]:
    content = json.dumps(_prepared(body)).encode()
    return {"content": content, "headers": {"Content-Type": "application/json"}}


def as_form(fields: Mapping[str, object]) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in _prepared(fields).items()
        if value is not None
    }


def _prepared(fields: Mapping[str, Any]) -> dict[str, object]:
    """Convert a request's fields to JSON's types. A NaN field stays, for the server to refuse."""
    shaped = dict(fields)
    if shaped.get("glossary") is not None:
        shaped["glossary"] = dict(shaped["glossary"])
    if hasattr(shaped.get("pairs"), "to_numpy"):
        shaped["pairs"] = shaped["pairs"].to_numpy()
    return {
        name: each if isinstance(each, float) else _jsonable(each) for name, each in shaped.items()
    }
