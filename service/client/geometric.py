"""Make PyTorch Geometric's `Data` into the arrays of an NPZ."""

import sys
from typing import Any

from attendant.core.errors import InvalidRequestError

OF_NODES = ("x", "y", "batch", "train_mask", "val_mask", "test_mask")


def arrays_of(data: Any) -> tuple[dict[str, Any], dict[str, object]]:
    """And the options that go with them. A graph's own label is given to each of its nodes."""
    torch, geometric = sys.modules["torch"], sys.modules["torch_geometric"]
    if "edge_index" not in data:
        raise InvalidRequestError("the Data has no edge_index; send it before it is made sparse")
    tensors = {
        name: torch.as_tensor(data[name]).detach().cpu().to_dense()
        for name in (*OF_NODES, "edge_index", "edge_weight")
        if name in data
    }
    owners = tensors.get("batch", torch.zeros(data.num_nodes, dtype=torch.long))
    if "y" in tensors and tensors["y"].shape[:1] != owners.shape:
        tensors["y"] = torch.atleast_1d(tensors["y"])[owners]
    elif not tensors.keys() & {"x", "y"}:  # Nothing else would tell of nodes that have no edge.
        tensors["y"] = torch.full_like(owners, -1)
    implied: dict[str, object] = {"graph_column": "batch"} if "batch" in tensors else {}
    implied["directed"] = not geometric.utils.is_undirected(tensors["edge_index"])
    return {
        k: (t.float() if t.is_floating_point() else t).numpy() for k, t in tensors.items()
    }, implied
