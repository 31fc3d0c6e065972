"""What can be seen to be wrong with a fit before it starts. This imports no torch."""

from attendant.models.errors import GraphError, quote
from attendant.models.gcn.config import Task
from attendant.models.gcn.training.labels import class_weights, read_labels
from attendant.models.gcn.training.options import FitOptions
from attendant.models.gcn.training.splits import read_split
from attendant.models.graphs.columns import find_column, find_columns
from attendant.models.graphs.graph import Graph
from attendant.models.notices import Notices


def check_fit(graph: Graph, task: Task, options: FitOptions) -> None:
    nodes = graph.nodes
    features = find_columns(nodes.names, options.features or (), "features")
    reserved = [graph.graph_column] + [
        find_column(nodes.names, name, param)
        for param in ("label", "split_column")
        if (name := getattr(options, param))
    ]
    _refuse_reserved(features, reserved)
    if task == "link":
        for name in ("split_column", "class_weight", "unlabeled_values"):
            if getattr(options, name):
                raise GraphError(
                    f"{name} is about labels, and links are learnt from edges", param=name
                )
        return
    if task == "graph" and graph.graph_column is None:
        raise GraphError(
            "to classify graphs, give them with graph_column, which says where each node belongs",
            param="task",
        )
    if task == "graph" and options.structure:
        raise GraphError(
            "structure ties a model to one graph, so it cannot classify graphs", param="structure"
        )
    labels = read_labels(nodes, options, Notices())
    _refuse_reserved(features, [labels.column])
    class_weights(labels.values, labels.classes, options, Notices())
    if options.split_column:
        read_split(nodes, find_column(nodes.names, options.split_column, "split_column"))


def _refuse_reserved(features: list[str], reserved: list[str | None]) -> None:
    if taken := [name for name in features if name in reserved]:
        raise GraphError(
            f"the column {quote(taken[0])} holds the labels, the split or the graph, "
            "and cannot be a feature too",
            param="features",
        )
