"""The routes that train a model."""

import asyncio
import time
from functools import partial
from pathlib import Path

from fastapi import APIRouter, Request, Response

from attendant.core import errors
from attendant.core.errors import AttendantError
from attendant.graphs.overlay import Overlay
from attendant.models.training.gcn.checks import check_fit, default_task
from attendant.models.training.gcn.options import FitOptions
from attendant.runtime.gcn.config import GraphTask
from attendant.service.api.errors import FAULTS, documented
from attendant.service.api.graphs import schemas
from attendant.service.api.graphs.forms import graph_body, read_graph_form
from attendant.service.api.graphs.responses import OR_CSV, label_json, stored_predictions, streamed
from attendant.service.api.job_info import JobInfo, accepted_response
from attendant.service.api.models import check_model_name
from attendant.service.api.openapi import JSON, fields_body
from attendant.service.api.state import deadline_of, services_of
from attendant.service.tasks.graphs.fitting import FitSpec, fit_model, label_nodes
from attendant.service.tasks.jobs import StartedJob, in_worker

router = APIRouter(prefix="/v1/graphs", tags=["Graphs"])


@router.post(
    "/label",
    response_model=schemas.LabelResponse,
    responses=OR_CSV | {202: {"model": JobInfo}} | FAULTS,
    openapi_extra=graph_body(schemas.LabelRequest),
)
async def label(request: Request) -> Response:
    """Fit a GCN on the nodes that have a label, and predict all nodes. Nothing is kept."""
    graphs = services_of(request).graphs
    graphs.jobs.queue.check()
    async with read_graph_form(request, schemas.LabelRequest) as (body, upload, scratch):
        loaded = await graphs.loader.load(graphs.store, body.graph, upload)
        # This model never meets another graph, so it may as well draw on this one's structure.
        options, task = _fit_options(body), default_task(loaded.graph.base)
        if options.structure is None and task == "node" and not options.split_time:
            options = options.model_copy(update={"structure": True})
        text_model = _text_model(request, options)
        await asyncio.to_thread(_check, loaded.graph, task, options)
        graphs.jobs.queue.check()
        if isinstance(body.graph, str):
            blob, staged = body.graph, None
        else:
            blob = staged = (await asyncio.to_thread(loaded.stage, graphs.store, scratch.path)).blob
    fit = FitSpec(blob, task, options, tuple(loaded.warnings), text_model)
    work = in_worker(graphs.workers, partial(label_nodes, fit, body.output))
    started = await graphs.jobs.start(graphs.store, work, staged)
    del loaded
    if body.in_background:
        return accepted_response(started)
    return await _wait_for_labels(started, deadline_of(request))


@router.post(
    "/{graph}/fit",
    status_code=202,
    response_model=JobInfo,
    responses=FAULTS | documented(errors.ConflictError),
    openapi_extra=fields_body(schemas.FitRequest, [JSON]),
)
async def fit(graph: str, request: Request) -> Response:
    """Fit a model on a stored graph. When the job succeeds, every replica serves the model."""
    services = services_of(request)
    graphs = services.graphs
    async with read_graph_form(request, schemas.FitRequest) as (body, upload, _):
        loaded = await graphs.loader.load(graphs.store, graph, upload)
    await asyncio.to_thread(check_model_name, services, body.name, body.replace)
    task = body.task or default_task(loaded.graph.base)
    work = FitSpec(graph, task, _fit_options(body), text_model=_text_model(request, body))
    await asyncio.to_thread(_check, loaded.graph, work.task, work.options)
    graphs.jobs.queue.check()
    run = in_worker(
        graphs.workers, partial(fit_model, work, body.name, body.replace, body.expires())
    )
    return accepted_response(await graphs.jobs.start(graphs.store, run))


def _check(graph: Overlay, task: GraphTask, options: FitOptions) -> None:
    check_fit(graph.merged(), task, options)


def _fit_options(body: FitOptions) -> FitOptions:
    return FitOptions(**{name: getattr(body, name) for name in FitOptions.model_fields})


def _text_model(request: Request, options: FitOptions) -> Path | str | None:
    """Return where a worker finds the bundle of the fit's text model, if it has one."""
    if options.text_model is None:
        return None
    services = services_of(request)
    try:
        return services.encoder_files[services.registry.find(options.text_model, "embedding").name]
    except AttendantError as error:
        error.param = "text_model"
        raise


async def _wait_for_labels(started: StartedJob, deadline: float) -> Response:
    """Wait for a labelling job and stream its output. The job is deleted however it ends."""
    job = started.job
    try:
        if not (await asyncio.wait([started.outcome], timeout=deadline - time.monotonic()))[0]:
            raise errors.DeadlineError("set async=true to get a job, which has none")
        if isinstance(end := started.outcome.result(), Exception):
            raise end
        if end.result is None:
            raise errors.UnavailableError(
                "the fit was interrupted; try again", code="job_interrupted"
            )
        chunks = await asyncio.to_thread(stored_predictions, job)
    finally:
        await asyncio.shield(_delete_job(started))
    if end.output == "csv":
        return streamed(chunks, "csv", end.result.warnings)
    return streamed(label_json(end.result, chunks), "json")


async def _delete_job(started: StartedJob) -> None:
    if not started.outcome.done():
        await asyncio.to_thread(started.job.cancel)
        await asyncio.wait([started.outcome])
    await asyncio.to_thread(started.job.delete)
