"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from attendant.service.http import models, operation, translate
from attendant.service.http.envelope import Envelope
from attendant.service.http.errors import answer_invalid_body, answer_unrouted
from attendant.service.http.graphs import fits, inference, jobs, stored
from attendant.service.http.openai import routes as generation
from attendant.service.http.state import Services


def make_api(services: Services) -> FastAPI:
    api = FastAPI(
        title="Attendant",
        summary="Transformers and graph networks, exported to ONNX and served by Ray Serve.",
        version=version("attendant"),
        redoc_url=None,
        lifespan=_lifespan,
    )
    api.state.services = services
    for module in (translate, generation, fits, inference, stored, jobs, models, operation):
        api.include_router(module.router)
    api.add_api_route("/", _to_docs, include_in_schema=False)
    api.add_exception_handler(RequestValidationError, answer_invalid_body)
    api.add_exception_handler(HTTPException, answer_unrouted)
    api.add_middleware(Envelope, services=services)
    return api


@asynccontextmanager
async def _lifespan(api: FastAPI) -> AsyncIterator[None]:
    services: Services = api.state.services
    tidying = asyncio.create_task(services.graphs.keep_tidy())
    yield
    tidying.cancel()
    await services.graphs.jobs.interrupt()


async def _to_docs() -> RedirectResponse:
    return RedirectResponse("docs")
