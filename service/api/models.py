"""The served models, in the shape that OpenAI's clients read."""

import asyncio
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from attendant.core.errors import (
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    TooLargeError,
    quote,
    quote_all,
)
from attendant.graphs.options import StrictOptions
from attendant.graphs.readers.files import File
from attendant.runtime.bundle.files import is_safetensors
from attendant.runtime.gcn.card import Validation
from attendant.runtime.gcn.config import GraphTask
from attendant.service.api.errors import FAULTS, documented
from attendant.service.api.forms import FormSpec, request_form
from attendant.service.api.openapi import file_body
from attendant.service.api.state import Services, services_of
from attendant.service.config.schema import ModelName
from attendant.service.store.jobs import settle_job_of
from attendant.service.store.records import ModelRecord
from attendant.service.store.store import name_taken
from attendant.service.tasks.graphs.fitting import import_model
from attendant.service.tasks.graphs.models import GraphModel, version_of

TASKS: dict[GraphTask, str] = {
    "node": "node-classification",
    "link": "link-prediction",
    "graph": "graph-classification",
    "embedding": "node-embedding",
}
ROUTES: dict[GraphTask, str] = {
    "node": "classify-nodes",
    "link": "predict-links",
    "graph": "classify",
    "embedding": "embed",
}
IMPORT_FILES = {
    "weights": "A PyTorch Geometric model's state dict, as safetensors.",
    "config": "A YAML or JSON file that describes its layers.",
    "check": "An NPZ of `x`, `edge_index` and the `logits` that the model has to give.",
}
IMPORT_FORM = FormSpec(files=tuple(IMPORT_FILES), size_limit="upload_bytes", urlencoded=False)
MAX_CONFIG_BYTES = 2**20

router = APIRouter(prefix="/v1", tags=["Models"])


class Deleted(BaseModel):
    id: str
    deleted: Literal[True] = True


class ImportRequest(StrictOptions):
    name: ModelName = Field(description="The name to serve the model under.", examples=["topics"])
    replace: bool = Field(False, description="Take the place of a stored model of that name.")


class ModelCard(BaseModel):
    id: str = Field(description="The name to give as `model`.", examples=["t5-small"])
    object: Literal["model"] = "model"
    created: int = Field(description="When it was exported, in seconds since 1970.")
    owned_by: str = "attendant"
    status: str = Field(
        "ready",
        description="`ready`; `idle` (scaled to zero) or `starting`, when a request waits; "
        "or `unavailable`.",
    )
    tasks: list[str] = Field(description="What it can do.", examples=[["translation"]])
    family: str = Field(description="Its architecture.", examples=["t5"])
    precision: str = Field(description="The precision of its weights.", examples=["int8"])
    revision: str | None = Field(
        description="The hub's commit that it was exported from, or a graph model's version."
    )
    context_length: int | None = Field(
        default=None,
        description="The most tokens in a decoder's prompt and reply, or in an encoder's input.",
    )

    attention: bool = Field(default=False, description="Whether `/v1/attention` shows its weights.")
    labels: list[str] = Field(
        default=[], description="An encoder's, in the order of their numbers."
    )


class GraphModelCard(ModelCard):
    family: str = "gcn"
    precision: str = "fp32"
    fitted: bool = Field(description="Whether it came through the API, and can be deleted.")
    classes: list[str]
    features: list[str] = Field(description="The columns that it needs.")
    validation: Validation | None


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[GraphModelCard | ModelCard]


@router.get("/models")
def list_models(request: Request) -> ModelList:
    """The models of the config, and then the fitted ones."""
    return ModelList(data=_cards(services_of(request)))


@router.post(
    "/models",
    status_code=201,
    responses=FAULTS | documented(ConflictError),
    openapi_extra=file_body(ImportRequest, IMPORT_FILES),
)
async def add_model(request: Request) -> GraphModelCard:
    """Import a graph model. It is verified against `check`, and then every replica serves it."""
    services = services_of(request)
    graphs = services.graphs
    with graphs.queue.slot():
        async with request_form(request, spec=IMPORT_FORM) as form:
            body = form.validated(ImportRequest)
            files = {role: form.required_file(role) for role in IMPORT_FILES}
            await asyncio.to_thread(_check_import, files)
            await asyncio.to_thread(check_model_name, services, body.name, body.replace)
            work = partial(
                import_model, graphs.store, body.name, body.replace, files, graphs.loader.limits
            )
            return _fitted(await graphs.loader.in_worker(work))


@router.get("/models/{name:path}", responses=documented(NotFoundError))
def get_model(name: str, request: Request) -> GraphModelCard | ModelCard:
    """One served model, by its name or its hub id."""
    services = services_of(request)
    cards = {card.id: card for card in _configured(services)}
    if name not in cards and (record := services.store.model(name)):
        return _fitted(record)
    if card := cards.get(services.registry.resolve(name)):
        return card
    raise _no_such_model(services, name)


@router.delete("/models/{name}", responses=documented(InvalidRequestError, NotFoundError))
def delete_model(name: str, request: Request) -> Deleted:
    """Delete a model that was fitted or imported."""
    services = services_of(request)
    if (store := services.store).has_model(name):
        settle_job_of(store, name)
        store.delete_model(name)
        return Deleted(id=name)
    if any(card.id == name for card in _configured(services)):
        raise InvalidRequestError(
            f"{name} is a model of the config; only fitted models can be deleted", param="model"
        )
    raise _no_such_model(services, name)


def check_model_name(services: Services, name: str, replace: bool) -> None:
    """Raise unless a new model may be stored under this name. It blocks on the store."""
    if name in services.registry.models or name in services.graphs.manifests:
        raise ConflictError(
            f"the name {quote(name)} belongs to a model of the config; choose another",
            param="name",
            code="name_taken",
        )
    if not replace and services.store.has_model(name):
        raise name_taken(name)


def find_graph_model(services: Services, name: str, tasks: Collection[GraphTask]) -> GraphModel:
    """Return the named GCN, or raise if there is none for these tasks. It blocks on the store."""
    if name in services.registry.models:
        raise InvalidRequestError(f"{name} is not a graph model", param="model", code="wrong_task")
    if (model := services.graphs.registry.find(services.store, name)) is None:
        raise _no_such_model(services, name)
    if (actual := model.metadata.config.task) not in tasks:
        fault = f"the model {quote(name)} answers at /v1/graphs/{ROUTES[actual]}"
        raise InvalidRequestError(fault, param="model", code="wrong_task")
    return model


def _check_import(files: Mapping[str, File]) -> None:
    if not is_safetensors(files["weights"].path):
        raise InvalidRequestError(
            "weights should be safetensors, as other formats can run code; save them with "
            "safetensors.torch.save_model(model, 'model.safetensors')",
            param="weights",
        )
    if files["config"].path.stat().st_size > MAX_CONFIG_BYTES:
        raise TooLargeError(f"config is larger than {MAX_CONFIG_BYTES:,} bytes", param="config")


def _no_such_model(services: Services, name: str) -> NotFoundError:
    served = quote_all([card.id for card in _cards(services)])
    return NotFoundError(
        f"there is no model {quote(name)}; served: {served}", param="model", code="model_not_found"
    )


def _cards(services: Services) -> list[GraphModelCard | ModelCard]:
    cards = {card.id: card for card in _configured(services)}
    fitted = [_fitted(record) for record in services.store.models() if record.name not in cards]
    return [*cards.values(), *fitted]


def _configured(services: Services) -> Iterator[ModelCard]:
    for model in services.registry.models.values():
        yield ModelCard(
            id=model.name,
            created=model.bundle.manifest.created,
            status=model.host.status(),
            tasks=[task for task in model.tasks if task != "attention"],
            family=model.bundle.manifest.family,
            precision=model.bundle.manifest.precision,
            revision=model.bundle.manifest.revision,
            context_length=model.context,
            attention=model.bundle.manifest.attention is not None,
            labels=list(getattr(model.bundle.manifest, "labels", ())),
        )
    for name, gcn in services.graphs.manifests.items():
        remote = services.graphs.remotes.get(name)
        yield GraphModelCard(
            id=name,
            created=gcn.created,
            status=remote.status() if remote else "ready",
            tasks=[TASKS[gcn.card.config.task]],
            revision=version_of(gcn),
            fitted=False,
            classes=list(gcn.card.classes),
            features=gcn.card.recipe.summary(),
            validation=gcn.card.validation,
        )


def _fitted(record: ModelRecord) -> GraphModelCard:
    return GraphModelCard(
        id=record.name,
        created=record.created,
        tasks=[TASKS[record.task]],
        revision=record.version,
        fitted=True,
        classes=record.classes,
        features=record.features,
        validation=record.validation,
    )
