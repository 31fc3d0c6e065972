"""Validate a fit's options against its graph before training starts. This imports no torch."""

from dataclasses import replace

from attendant.core.errors import GraphError, quote
from attendant.core.warnings import Warnings
from attendant.graphs.columns import find_column, find_columns, match_columns
from attendant.graphs.graph import Graph
from attendant.graphs.temporal import find_time_order
from attendant.models.training.gcn.labels import class_weights, read_labels
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.selection import check_dates
from attendant.models.training.gcn.splits import read_split
from attendant.runtime.gcn.config import GraphTask


def default_task(graph: Graph) -> GraphTask:
    return "graph" if graph.molecules else "node"


def check_fit(graph: Graph, task: GraphTask, options: FitOptions) -> Graph:
    """Raise if the fit cannot work. Return the graph with the fit's `column_types` applied."""
    features = find_columns(graph.column_names, options.features or (), "features")
    graph = _without_ignoring(graph, [*features, options.label, options.split_time]).with_types(
        options.column_types
    )
    nodes = graph.nodes
    _refuse_reserved(features, _reserved(graph, options))
    check_dates(graph, options)
    if options.text_model and not text_columns(graph, options):
        raise GraphError(
            "no feature is a column of text, so text_model has nothing to embed; leave it out",
            param="text_model",
        )
    if options.split_column and options.split_time:
        raise GraphError("give either split_column or split_time", param="split_time")
    if task in ("link", "embedding"):
        for name in ("split_column", "class_weight", "unlabeled_values", "label_type"):
            if getattr(options, name):
                raise GraphError(
                    f"{name} is about labels, and {task}s are learnt from edges", param=name
                )
        if options.split_time:
            find_time_order(graph, options.split_time, None)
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
    class_weights(labels, options, Warnings())
    if options.split_column:
        read_split(nodes, find_column(nodes.names, options.split_column, "split_column"))
    if options.split_time:
        if options.structure:
            raise GraphError(
                "structure draws on later edges and labels, so it cannot go with split_time",
                param="structure",
            )
        find_time_order(graph, options.split_time, nodes.type_of_column(labels.column))
    return graph


def _without_ignoring(graph: Graph, named: list[str | None]) -> Graph:
    """A table of molecules has its other columns ignored, until an option names them."""
    if not graph.molecules:
        return graph
    wanted = match_columns(graph.nodes.names, [name for name in named if name])
    types = {k: v for k, v in graph.nodes.types.items() if v != "ignore" or k not in wanted}
    return replace(graph, nodes=replace(graph.nodes, types=types))


def text_columns(graph: Graph, options: FitOptions) -> list[str]:
    """Return the feature columns that hold text, which a text model would embed."""
    nodes, reserved = graph.nodes, _reserved(graph, options)
    if options.features is None:
        return [c.name for c in nodes.columns if c.type == "text" and c.name not in reserved]
    named = find_columns(graph.column_names, options.features, "features")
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
