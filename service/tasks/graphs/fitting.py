"""Fits and imports a GCN. That is done in a worker process, so the replica never imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal
from zipfile import is_zipfile

import numpy as np

from attendant.core.errors import (
    CheckpointError,
    ExportError,
    InvalidRequestError,
    NotFoundError,
    ResourceError,
    quote,
)
from attendant.core.system import usable_cores
from attendant.core.warnings import ResultWarning, Warnings
from attendant.graphs.graph import Graph
from attendant.graphs.known_labels import KnownLabels
from attendant.graphs.options import ReadOptions, SizeLimits
from attendant.graphs.overlay import Overlay
from attendant.graphs.readers.files import File, unpack
from attendant.graphs.temporal import causal_view
from attendant.models.training.gcn.checks import check_fit
from attendant.models.training.gcn.labels import read_labels
from attendant.models.training.gcn.options import FitOptions
from attendant.runtime.gcn.bundle import GraphBundle
from attendant.runtime.gcn.config import GraphTask
from attendant.runtime.gcn.subgraph import mean_pool_matrix
from attendant.service.store.bundles import BundleStore
from attendant.service.store.jobs import StoredJob
from attendant.service.store.records import JobEnd, JobResult, ModelRecord, new_id
from attendant.service.store.scratch import scratch_root
from attendant.service.store.store import Store
from attendant.service.tasks.graphs.embedder import Embedder
from attendant.service.tasks.graphs.models import GraphModel
from attendant.service.tasks.graphs.predictions import Predictions
from attendant.service.tasks.graphs.stored import StoredGraphs, open_blob
from attendant.service.tasks.jobs import ProgressTimer

PREDICTIONS = "predictions"
TRAINING_SHARE = 0.95


@dataclass(frozen=True)
class FitSpec:
    graph: str
    """A stored graph's id, or the blob of a staged one."""
    task: GraphTask
    options: FitOptions
    warnings: tuple[ResultWarning, ...] = ()
    text_model: Path | str | None = None
    """The embedding model's bundle: a folder, or a blob if the machines share no disk."""


def fit_model(
    fit: FitSpec, name: str, replace: bool, expires: int | None, job: StoredJob
) -> JobEnd:
    """Fit a model, and publish it in the store under `name`."""
    store = job.store
    with TemporaryDirectory(dir=scratch_root()) as scratch:
        _, bundle, result = _train(fit, job, Path(scratch))
        record = _record_of(store, name, bundle).model_copy(update={"expires": expires})
        if not job.is_wanted():
            return JobEnd(tenant=store.tenant, status="cancelled")
        return job.publish(record, bundle.folder, replace, result)


def label_nodes(fit: FitSpec, output: Literal["json", "csv"], job: StoredJob) -> JobEnd:
    """Fit a temporary model, and store its predictions for all nodes as the job's output."""
    with TemporaryDirectory(dir=scratch_root()) as scratch:
        graph, bundle, result = _train(fit, job, Path(scratch))
        predictions = _predict_all(GraphModel("", "", bundle), graph.merged(), fit)
        (folder := Path(scratch, "output")).mkdir()
        with (folder / PREDICTIONS).open("wb") as stream:
            stream.writelines(predictions.as_csv() if output == "csv" else predictions.as_json())
        end = JobEnd(tenant=job.store.tenant, status="succeeded", result=result, output=output)
        with job.store.new_blob(job.id, folder):
            job.finish(end)
    return end


def import_model(
    store: Store, name: str, replace: bool, files: Mapping[str, File], limits: SizeLimits
) -> ModelRecord:
    """Verify and publish a PyTorch Geometric model, from its `weights`, `config` and `check`."""
    from attendant.export.gcn.pipeline import export_pyg

    weights, config, check = (files[role].path for role in ("weights", "config", "check"))
    with TemporaryDirectory(dir=scratch_root()) as scratch:
        if is_zipfile(check):  # The export reads it without limits, as it does a local file.
            unpack({"file": [files["check"]]}, ReadOptions(), limits, Path(scratch)).read()
        try:
            bundle = export_pyg(str(weights), config, check, Path(scratch, "bundle")).bundle
        except ResourceError:
            raise
        except (CheckpointError, ExportError) as error:
            message = str(error)
            for file in files.values():
                message = message.replace(str(file.path), quote(file.name))
            raise InvalidRequestError(message, code="invalid_model") from None
        store.publish_model(record := _record_of(store, name, bundle), bundle.folder, replace)
    return record


def _record_of(store: Store, name: str, bundle: GraphBundle) -> ModelRecord:
    card = bundle.manifest.card
    return ModelRecord(
        tenant=store.tenant,
        name=name,
        version=new_id("model"),
        task=card.config.task,
        classes=list(card.classes),
        features=card.recipe.summary(),
        validation=card.validation,
    )


def _predict_all(model: GraphModel, graph: Graph, fit: FitSpec) -> Predictions:
    """Predict every node of the labelled type, or every graph, beside its known label."""
    card, whole = model.metadata, Overlay(graph)
    whole = whole if card.time_order is None else causal_view(whole, card.time_order)
    states = model.runner.run(model.prepare(whole, None, Warnings())).states
    labels = read_labels(check_fit(graph, fit.task, fit.options).nodes, fit.options, Warnings())
    if fit.task == "graph":
        ids, graph_of_node = graph.graph_membership()
        labels, types = labels.per_graph(graph_of_node, ids), None
        logits = model.runner.graph_logits(states, mean_pool_matrix(graph_of_node, len(ids)))
    else:
        nodes = np.flatnonzero(graph.nodes.of_type(card.node_type))
        labels, (ids, types) = labels.take(nodes), whole.names(nodes)
        logits = model.runner.node_logits(states[nodes])
    known = KnownLabels(
        labels.values >= 0, labels.values if labels.targets is None else labels.targets
    )
    return Predictions(
        "graph" if fit.task == "graph" else "node", ids, types, card, logits, known=known
    )


def _train(fit: FitSpec, job: StoredJob, scratch: Path) -> tuple[Overlay, GraphBundle, JobResult]:
    job.report(0)
    try:
        is_stored = fit.graph.startswith("graph-")
        graph = (
            StoredGraphs().open(job.store, fit.graph).graph
            if is_stored
            else Overlay(open_blob(job.store, fit.graph))
        )
    except (FileNotFoundError, NotFoundError):
        raise NotFoundError(
            "the graph was deleted before its job began", code="graph_not_found"
        ) from None
    import torch

    from attendant.export.gcn.pipeline import export_gcn
    from attendant.models.training.gcn import fit as training

    torch.set_num_threads(usable_cores())
    warnings, timer = Warnings(fit.warnings), ProgressTimer()

    def on_progress(part: float) -> None:
        if timer.is_due():
            job.report(round(TRAINING_SHARE * part, 3))

    embedder = None
    if (place := fit.text_model) is not None:
        bundled = BundleStore(job.store).fetch(place) if isinstance(place, str) else place
        embedder = Embedder.of(bundled, scratch, usable_cores())
    checkpoint = training.fit(graph, fit.task, fit.options, warnings, on_progress, embedder)
    bundle = export_gcn(checkpoint, fit.graph, scratch / "bundle").bundle
    result = JobResult(
        validation=checkpoint.card.validation,
        features=checkpoint.card.recipe.summary(),
        columns=list(checkpoint.columns),
        warnings=warnings,
    )
    return graph, bundle, result
