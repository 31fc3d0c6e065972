"""Fit a GCN to a graph, for both the command line and the server."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from attendant.core.warnings import Warnings
from attendant.graphs.features.pipeline import TextModel, with_text_embeddings
from attendant.graphs.graph import Graph
from attendant.graphs.options import EdgeReading
from attendant.models.gcn.checkpoint import GraphCheckpoint
from attendant.models.training.gcn.checks import check_fit, text_columns
from attendant.models.training.gcn.graphs import GraphProblem
from attendant.models.training.gcn.links import LinkProblem
from attendant.models.training.gcn.nodes import NodeProblem
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.search import Problem, search
from attendant.runtime.gcn.card import Card
from attendant.runtime.gcn.config import GraphTask

PROBLEMS: dict[GraphTask, Callable[[Graph, FitOptions, Warnings], Problem]] = {
    "node": NodeProblem,
    "link": LinkProblem,
    "graph": GraphProblem,
}
ENOUGH_TO_SCORE = 30
ONE_THREAD_NODES = 50_000
"""Graphs up to this size train on one thread, since more would mostly wait for each other."""


def fit(
    graph: Graph,
    task: GraphTask,
    options: FitOptions,
    warnings: Warnings,
    on_progress: Callable[[float], object] = lambda part: None,
    text_model: TextModel | None = None,
) -> GraphCheckpoint:
    """Train a model. It depends on the seed, but not on the order of nodes, edges or columns."""
    graph = check_fit(graph, task, options)
    embedded = text_columns(graph, options) if text_model else []
    if text_model:
        nodes = with_text_embeddings(graph.nodes, embedded, text_model.embed, warnings)
        graph = replace(graph, nodes=nodes)
    problem = PROBLEMS[task](graph.take(graph.nodes.order), options, warnings)
    with _torch_settings(graph, task):
        run, validation = search(problem, options.seed, on_progress)
    if validation is None:
        warnings.add(
            "no_validation", "there are too few labels to hold any out, so there is no score"
        )
    elif validation.count < ENOUGH_TO_SCORE:
        warnings.add(
            "rough_validation",
            f"the scores rest on {validation.count} held-out cases, and are rough",
        )
    if (config := run.model.config).flow == "none":
        warnings.add("unused_edges", "the edges did not help, so the model uses the columns alone")
    used = tuple(name for name in run.schema.columns if name in embedded)
    schema = run.schema.model_copy(update={"embedded": used})
    reading = EdgeReading(
        directed=graph.directed and config.flow != "none",
        weighted=True,
        single_loops=False,
        weight_column=None if config.flow == "none" else graph.weight_column,
    )
    metadata = Card(
        config=config,
        recipe=schema,
        classes=problem.classes,
        validation=validation,
        edge_reading=reading,
    )
    archive = text_model.archive if text_model and used else None
    uses = tuple(problem.selection.uses(schema))
    return GraphCheckpoint(run.model, metadata, run.positional_encoding, archive, uses)


@contextmanager
def _torch_settings(graph: Graph, task: GraphTask) -> Iterator[None]:
    threads = torch.get_num_threads()
    if task == "graph" or len(graph.nodes) <= ONE_THREAD_NODES:
        torch.set_num_threads(1)
    # Decayed weights end up as denormal numbers, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
