"""Fit a GCN to a graph, for both the command line and the server."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from attendant.core.warnings import Warnings
from attendant.graphs.arrays import Indices
from attendant.graphs.features.encode import with_text_embeddings
from attendant.graphs.features.pipeline import TextModel
from attendant.graphs.graph import Graph
from attendant.graphs.options import EdgeReading
from attendant.graphs.overlay import Overlay
from attendant.models.gcn.checkpoint import GraphCheckpoint
from attendant.models.training.gcn.batches import LARGE_NODES
from attendant.models.training.gcn.checks import check_fit, text_columns
from attendant.models.training.gcn.graphs import GraphProblem
from attendant.models.training.gcn.links import LinkProblem
from attendant.models.training.gcn.loop import TrainedModel
from attendant.models.training.gcn.nodes import NodeProblem
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.search import Problem, search
from attendant.runtime.gcn.card import Card
from attendant.runtime.gcn.config import GraphTask

PROBLEMS: dict[GraphTask, Callable[[Graph, FitOptions, Warnings], Problem[Any]]] = {
    "node": NodeProblem,
    "link": LinkProblem,
    "graph": GraphProblem,
    "embedding": partial(LinkProblem, task="embedding"),
}
ENOUGH_TO_SCORE = 30
ONE_THREAD_SIZE = 150_000
"""Up to this many nodes and edges, training takes one thread: more would mostly wait."""


def fit(
    given: Graph | Overlay,
    task: GraphTask,
    options: FitOptions,
    warnings: Warnings,
    on_progress: Callable[[float], object] = lambda part: None,
    text_model: TextModel | None = None,
) -> GraphCheckpoint:
    """Train a model. It depends on the seed, but not on the order of nodes, edges or columns.

    A large graph is not copied to sort its nodes, so there their order counts as the seed does.
    """
    whole = given if isinstance(given, Overlay) else Overlay(given)
    graph = check_fit(whole.merged(), task, options)
    embedded = text_columns(graph, options) if text_model else []
    if text_model:
        nodes = with_text_embeddings(graph.nodes, embedded, text_model.embed, warnings)
        graph = replace(graph, nodes=nodes)
    order = None if len(graph.nodes) > LARGE_NODES else graph.nodes.order
    problem = PROBLEMS[task](graph if order is None else graph.take(order), options, warnings)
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
    popular = validation and validation.baselines and validation.baselines.popularity
    if validation and popular and (validation.ndcg_at_k or 0) < (popular.ndcg_at_k or 0):
        warnings.add("below_popularity", "ranking by popularity alone did better than this model")
    run, config = _tied_to(whole, run, order), run.model.config
    if config.flow == "none" and not any(part.kind == "edges" for part in run.schema.parts):
        warnings.add("unused_edges", "the edges did not help, so the model uses the columns alone")
    used = tuple(name for name in run.schema.columns if name in embedded)
    schema = run.schema.model_copy(update={"embedded": used})
    reading = EdgeReading(
        directed=graph.directed and config.flow != "none",
        weighted=True,
        single_loops=False,
        weight_column=None if config.flow == "none" else graph.weight_column,
        graph_schema=graph.schema,
    )
    fields = {"config": config, "recipe": schema, "validation": validation, "edge_reading": reading}
    metadata = Card.model_validate(fields | problem.card_fields())
    archive = text_model.archive if text_model and used else None
    uses = tuple(problem.selection.uses(schema))
    return GraphCheckpoint(run.model, metadata, run.positional_encoding, archive, uses)


def _tied_to(graph: Overlay, run: TrainedModel, order: Indices | None) -> TrainedModel:
    """Lay out a positional encoding, whose rows are in `order`, as `FeaturePipeline` takes it."""
    if (table := run.positional_encoding) is None:
        return run
    count, own = len(graph.base.nodes), run.schema.placement
    rows = np.r_[graph.base.nodes.order, count : len(graph)]
    tie = {"fingerprint": graph.fingerprint(len(graph) - count), "appended": len(graph) - count}
    parts = tuple(part.model_copy(update=tie) if part is own else part for part in run.schema.parts)
    schema = run.schema.model_copy(update={"parts": parts})
    return TrainedModel(
        run.model, schema, table[rows if order is None else np.argsort(order)[rows]]
    )


@contextmanager
def _torch_settings(graph: Graph, task: GraphTask) -> Iterator[None]:
    threads = torch.get_num_threads()
    if task == "graph" or len(graph.nodes) + graph.edge_count <= ONE_THREAD_SIZE:
        torch.set_num_threads(1)
    # Decayed weights end up as denormal numbers, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
