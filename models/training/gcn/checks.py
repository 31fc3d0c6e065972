"""Validate a fit's options against its graph before training starts. This imports no torch."""

from dataclasses import replace

from attendant.core.errors import GraphError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.columns import find_column, find_columns
from attendant.graphs.graph import Graph
from attendant.models.training.gcn.labels import class_weights, read_labels
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.selection import check_dates
from attendant.models.training.gcn.splits import read_split
from attendant.runtime.gcn.config import GraphTask


def check_fit(graph: Graph, task: GraphTask, options: FitOptions) -> Graph:
    """Raise if the fit cannot work. Return the graph with the fit's `column_types` applied."""
    graph = replace(graph, nodes=graph.nodes.with_types(options.column_types))
    nodes = graph.nodes
    features = find_columns(nodes.names, options.features or (), "features")
    _refuse_reserved(features, _reserved(graph, options))
    check_dates(nodes, options)
    if options.text_model and not text_columns(graph, options):
        raise GraphError(
            "no feature is a column of text, so text_model has nothing to embed; leave it out",
            param="text_model",
        )
    if task == "link":
        for name in ("split_column", "class_weight", "unlabeled_values"):
            if getattr(options, name):
                raise GraphError(
                    f"{name} is about labels, and links are learnt from edges", param=name
                )
        return graph
    if task == "graph" and graph.graph_column is None:
        raise GraphError(
            "to classify graphs, give them with graph_column, which says where each node belongs",
            param="task",
        )
    if task == "graph" and options.structure:
        raise GraphError(
            "structure ties a model to one graph, so it cannot classify graphs", param="structure"
        )
    labels = read_labels(nodes, options, Warnings())
    _refuse_reserved(features, [labels.column])
    class_weights(labels.values, labels.classes, options, Warnings())
    if options.split_column:
        read_split(nodes, find_column(nodes.names, options.split_column, "split_column"))
    return graph


def text_columns(graph: Graph, options: FitOptions) -> list[str]:
    """Return the feature columns that hold text, which a text model would embed."""
    nodes, reserved = graph.nodes, _reserved(graph, options)
    if options.features is None:
        return [c.name for c in nodes.columns if c.type == "text" and c.name not in reserved]
    named = find_columns(nodes.names, options.features, "features")
    return [c.name for c in nodes.columns if c.type in ("text", "name") and c.name in named]


def _reserved(graph: Graph, options: FitOptions) -> list[str | None]:
    return [graph.graph_column] + [
        find_column(graph.nodes.names, name, param)
        for param in ("label", "split_column")
        if (name := getattr(options, param))
    ]


def _refuse_reserved(features: list[str], reserved: list[str | None]) -> None:
    if taken := [name for name in features if name in reserved]:
        raise GraphError(
            f"the column {quote(taken[0])} holds the labels, the split or the graph, "
            "and cannot be a feature too",
            param="features",
        )
