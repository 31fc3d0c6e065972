"""The routes that train a model."""

import asyncio
import time
from functools import partial
from pathlib import Path

from fastapi import APIRouter, Request, Response

from attendant.core import errors
from attendant.core.errors import AttendantError, quote
from attendant.models.training.gcn.checks import check_fit
from attendant.models.training.gcn.options import FitOptions
from attendant.service.api.errors import FAULTS, documented
from attendant.service.api.graphs import schemas
from attendant.service.api.graphs.answers import stored_predictions, streamed
from attendant.service.api.graphs.jobs import accepted, labelled
from attendant.service.api.graphs.openapi import OR_CSV, body_of
from attendant.service.api.graphs.receive import receive
from attendant.service.api.state import deadline_of, services_of
from attendant.service.store.store import name_taken
from attendant.service.tasks.graphs.fitting import Fit, fit_model, label_nodes
from attendant.service.tasks.graphs.jobs import Started

router = APIRouter(prefix="/v1/graphs", tags=["Graphs"])


@router.post(
    "/label",
    response_model=schemas.LabelResponse,
    responses=OR_CSV | {202: {"model": schemas.Job}} | FAULTS,
    openapi_extra=body_of(schemas.LabelRequest),
)
async def label(request: Request) -> Response:
    """Fit a GCN on the nodes that have a label, and classify all nodes. Nothing is kept."""
    graphs = services_of(request).graphs
    graphs.jobs.queue.check()
    async with receive(request, schemas.LabelRequest) as received:
        body = received.body
        taken = await received.graph(body.graph)
        # This model never meets another graph, so it may as well draw on this one's structure.
        options = _fit_options(body).model_copy(update={"structure": body.structure is not False})
        text_model = _text_model(request, options)
        await asyncio.to_thread(check_fit, taken.graph, "node", options)
        graphs.jobs.queue.check()
        if isinstance(body.graph, str):
            blob, spent = body.graph, None
        else:
            blob = spent = await received.lend(taken)
    fit = Fit(blob, "node", options, tuple(taken.warnings), text_model)
    started = await graphs.jobs.start(partial(label_nodes, fit, body.output), spent)
    del taken, received
    if body.in_background:
        return accepted(started)
    return await _awaited(started, deadline_of(request))


@router.post(
    "/{graph}/fit",
    status_code=202,
    response_model=schemas.Job,
    responses=FAULTS | documented(errors.ConflictError),
    openapi_extra=body_of(schemas.FitRequest, upload=False),
)
async def fit(graph: str, request: Request) -> Response:
    """Fit a model on a stored graph. When the job succeeds, every replica serves the model."""
    services = services_of(request)
    graphs = services.graphs
    async with receive(request, schemas.FitRequest) as received:
        body = received.body
        taken = await received.graph(graph)
    if body.name in services.registry.models or body.name in graphs.manifests:
        raise errors.ConflictError(
            f"the name {quote(body.name)} belongs to a model of the config; choose another",
            param="name",
            code="name_taken",
        )
    if not body.replace and await asyncio.to_thread(graphs.store.has_model, body.name):
        raise name_taken(body.name)
    work = Fit(graph, body.task, _fit_options(body), text_model=_text_model(request, body))
    await asyncio.to_thread(check_fit, taken.graph, work.task, work.options)
    graphs.jobs.queue.check()
    return accepted(await graphs.jobs.start(partial(fit_model, work, body.name, body.replace)))


def _fit_options(body: FitOptions) -> FitOptions:
    return FitOptions(**{name: getattr(body, name) for name in FitOptions.model_fields})


def _text_model(request: Request, options: FitOptions) -> Path | str | None:
    if options.text_model is None:
        return None
    services = services_of(request)
    try:
        return services.encoder_files[services.registry.find(options.text_model, "embedding").name]
    except AttendantError as error:
        error.param = "text_model"
        raise


async def _awaited(started: Started, deadline: float) -> Response:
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
        pieces = await asyncio.to_thread(stored_predictions, job)
    finally:
        await asyncio.shield(_forget(started))
    if end.output == "csv":
        return streamed(pieces, "csv", end.result.warnings)
    return streamed(labelled(end.result, pieces), "json")


async def _forget(started: Started) -> None:
    if not started.outcome.done():
        await asyncio.to_thread(started.job.cancel)
        await asyncio.wait([started.outcome])
    await asyncio.to_thread(started.job.delete)
