"""The jobs that fit a GCN. They run in a worker process, so the replica never imports torch."""

import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from attendant.core.errors import NotFoundError
from attendant.core.system import usable_cores
from attendant.core.warnings import ResultWarning, Warnings
from attendant.graphs.graph import Graph
from attendant.graphs.overlay import Overlay
from attendant.models.training.gcn.labels import read_labels
from attendant.models.training.gcn.options import FitOptions
from attendant.runtime.gcn.bundle import GraphBundle
from attendant.runtime.gcn.config import GraphTask
from attendant.service.store.bundles import BundleStore
from attendant.service.store.jobs import StoredJob
from attendant.service.store.records import JobEnd, JobResult, ModelRecord, new_id
from attendant.service.store.scratch import scratch_root
from attendant.service.tasks.graphs.embedder import Embedder
from attendant.service.tasks.graphs.loader import open_blob
from attendant.service.tasks.graphs.models import GraphModel
from attendant.service.tasks.graphs.predictions import Predictions

PREDICTIONS = "predictions"
REPORT_S = 0.5
TRAINING_SHARE = 0.95


@dataclass(frozen=True)
class FitSpec:
    graph: str
    """The blob of the store that holds the graph."""
    task: GraphTask
    options: FitOptions
    warnings: tuple[ResultWarning, ...] = ()
    text_model: Path | str | None = None
    """The embedding model's bundle: a folder, or a blob if the machines share no disk."""


def fit_model(fit: FitSpec, name: str, replace: bool, job: StoredJob) -> JobEnd:
    """Fit a model, and publish it in the store under `name`."""
    store, version = job.store, new_id("model")
    with TemporaryDirectory(dir=scratch_root()) as scratch:
        _, bundle, result = _train(fit, job, Path(scratch))
        record = ModelRecord(
            tenant=store.tenant,
            name=name,
            version=version,
            task=fit.task,
            classes=list(bundle.manifest.card.classes),
            features=result.features,
            validation=result.validation,
        )
        if not job.is_wanted():
            return JobEnd(tenant=store.tenant, status="cancelled")
        return job.publish(record, bundle.folder, replace, result)


def label_nodes(fit: FitSpec, output: Literal["json", "csv"], job: StoredJob) -> JobEnd:
    """Fit a temporary model, and store its predictions for all nodes as the job's output."""
    with TemporaryDirectory(dir=scratch_root()) as scratch:
        graph, bundle, result = _train(fit, job, Path(scratch))
        model = GraphModel("", "", bundle)
        states = model.runner.run(model.prepare(Overlay(graph), None, Warnings())).states
        nodes = graph.nodes.with_types(fit.options.column_types)
        known = read_labels(nodes, fit.options, Warnings()).values
        classes, logits = model.metadata.classes, model.runner.node_logits(states)
        predictions = Predictions("node", graph.nodes.ids, classes, logits, known=known)
        (folder := Path(scratch, "output")).mkdir()
        with (folder / PREDICTIONS).open("wb") as stream:
            stream.writelines(predictions.as_csv() if output == "csv" else predictions.as_json())
        end = JobEnd(tenant=job.store.tenant, status="succeeded", result=result, output=output)
        with job.store.new_blob(job.id, folder):
            job.finish(end)
    return end


def _train(fit: FitSpec, job: StoredJob, scratch: Path) -> tuple[Graph, GraphBundle, JobResult]:
    job.report(0)
    try:
        graph = open_blob(job.store, fit.graph)
    except FileNotFoundError:
        raise NotFoundError(
            "the graph was deleted before its job began", code="graph_not_found"
        ) from None
    import torch

    from attendant.export.gcn.pipeline import export_gcn
    from attendant.models.training.gcn import fit as training

    torch.set_num_threads(usable_cores())
    warnings, reported = Warnings(fit.warnings), time.monotonic()

    def on_progress(part: float) -> None:
        nonlocal reported
        if time.monotonic() - reported > REPORT_S:
            job.report(round(TRAINING_SHARE * part, 3))
            reported = time.monotonic()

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
