"""The list of served models, in the shape that OpenAI's clients read."""

from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from attendant.service.catalog import ServedModel
from attendant.service.errors import NotFoundError
from attendant.service.http.errors import documented
from attendant.service.http.state import services_of

router = APIRouter(prefix="/v1", tags=["Models"])


class ModelCard(BaseModel):
    id: str = Field(description="The name to give as `model`.", examples=["t5-small"])
    object: Literal["model"] = "model"
    created: int = Field(description="When it was exported, in seconds since 1970.")
    owned_by: str = "attendant"
    status: str = Field(description="`ready`, or `unavailable`.", examples=["ready"])
    tasks: list[str] = Field(description="What it can do.", examples=[["translation"]])
    family: str = Field(description="Its architecture.", examples=["t5"])
    precision: str = Field(description="The precision of its weights.", examples=["int8"])
    revision: str | None = Field(description="The hub's commit that it was exported from.")


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelCard]


@router.get("/models")
async def list_models(request: Request) -> ModelList:
    """Every served model, in the order of the config."""
    return ModelList(data=[_card(model) for model in services_of(request).catalog.models.values()])


@router.get("/models/{name}", responses=documented(NotFoundError))
async def get_model(name: str, request: Request) -> ModelCard:
    """One served model."""
    return _card(services_of(request).catalog.find(name))


def _card(model: ServedModel) -> ModelCard:
    return ModelCard(
        id=model.name,
        created=model.manifest.created,
        status="ready" if model.engine.running else "unavailable",
        tasks=["translation"],
        family=model.manifest.family,
        precision=model.manifest.precision,
        revision=model.manifest.revision,
    )
