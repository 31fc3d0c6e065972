"""Builds the FastAPI application: its middleware, routers and exception handlers."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.telemetry import TelemetryConfig
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from attendant.core.errors import (
    ForbiddenError,
    QueueFullError,
    UnauthorizedError,
    UnavailableError,
)
from attendant.core.system import release_memory
from attendant.service.api import attention, health, jobs, models, pages, vision
from attendant.service.api.audio import routes as audio
from attendant.service.api.compat import libretranslate
from attendant.service.api.compat.deepl import documents as deepl_documents
from attendant.service.api.compat.deepl import glossaries as deepl_glossaries
from attendant.service.api.compat.deepl import languages as deepl_languages
from attendant.service.api.compat.deepl import text as deepl_text
from attendant.service.api.encoders import embeddings, rerank
from attendant.service.api.encoders import routes as encoders
from attendant.service.api.errors import documented, handle_routing_error, handle_validation_error
from attendant.service.api.examples import add_examples
from attendant.service.api.graphs import fits, inference, stored
from attendant.service.api.middleware import OPEN_PATHS, RequestMiddleware
from attendant.service.api.openai import responses, tokenize
from attendant.service.api.openai import routes as generation
from attendant.service.api.state import Services
from attendant.service.api.translation import files as translate_file
from attendant.service.api.translation import glossaries, memory
from attendant.service.api.translation import routes as translate
from attendant.service.tasks.translation.detection import identifier

EXPOSED_HEADERS = ("X-Request-ID", "Retry-After", "Location", "X-Warnings")
NO_TELEMETRY: TelemetryConfig = {"tracing": False, "metrics": False, "logs": False}


def make_api(services: Services) -> FastAPI:
    api = FastAPI(
        title="Attendant",
        summary="Transformers and graph networks, exported to ONNX and served by Ray Serve.",
        version=version("attendant"),
        docs_url=None,
        openapi_tags=[{"name": "Translation"}, {"name": "Generation"}],
        redoc_url=None,
        lifespan=_lifespan,
        # FastAPI would look for an OpenTelemetry provider at each request.
        telemetry={} if any(name.startswith("OTEL_") for name in os.environ) else NO_TELEMETRY,
    )
    api.state.services = services
    api.add_middleware(
        RequestMiddleware,
        services.config,
        services.access,
        services.in_flight,
        services.metrics,
        services.registry.check_capacity,
    )
    if origins := services.config.cors_origins:  # It runs first, so errors get its headers too.
        api.add_middleware(
            CORSMiddleware,
            origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=EXPOSED_HEADERS,
        )
    refusals = documented(UnauthorizedError, ForbiddenError, QueueFullError, UnavailableError)
    for module in (
        *(embeddings, translate, generation, encoders),  # Routes are tried in order.
        *(responses, tokenize, rerank, translate_file, glossaries, memory, attention),
        *(audio, vision, fits, inference, stored, jobs, models),
    ):
        api.include_router(module.router, responses=refusals)
    deepl = (deepl_text, deepl_documents, deepl_glossaries, deepl_languages)
    for module in (libretranslate, *deepl, health, pages):
        api.include_router(module.router)
    api.add_exception_handler(RequestValidationError, handle_validation_error)
    api.add_exception_handler(HTTPException, handle_routing_error)
    describe, has_keys = api.openapi, bool(services.access.keys.tenants)
    api.openapi = cache(lambda: _completed(describe(), has_keys))  # type: ignore[method-assign]
    return api


def _completed(schema: dict[str, Any], has_keys: bool) -> dict[str, Any]:
    """Add examples, and have `/docs` offer to send an API key, which the middleware checks."""
    add_examples(schema)
    if has_keys:
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path in schema["paths"].keys() - OPEN_PATHS:
            for method in schema["paths"][path].values():
                method["security"] = [{"key": []}]
    return schema


@asynccontextmanager
async def _lifespan(api: FastAPI) -> AsyncIterator[None]:
    """Start sweeping the store and load the language detector. At the end, interrupt the jobs."""
    services: Services = api.state.services
    tenants = {tenant for _, tenant in services.access.keys.tenants}
    sweeping = asyncio.create_task(services.sweeper.run(tenants))
    if services.registry.router().targets:
        await asyncio.to_thread(identifier)
        release_memory()
    yield
    sweeping.cancel()
    await services.interrupt_jobs()
