"""The routes that classify images and videos, detect objects, and complete pictures."""

import io
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from PIL import Image
from pydantic import BaseModel, Field

from attendant.core.errors import InvalidRequestError
from attendant.core.warnings import Warnings
from attendant.runtime.engine.request import SamplingParams
from attendant.runtime.pixels import Pixels
from attendant.service.api.encoders.schemas import (
    ClassifyResponse,
    Count,
    EncoderBody,
    EncoderResponse,
)
from attendant.service.api.errors import FAULTS
from attendant.service.api.forms import FormSpec, request_form
from attendant.service.api.openapi import BINARY, file_body
from attendant.service.api.responses import warning_header
from attendant.service.api.state import deadline_of, services_of, tenant_of
from attendant.service.tasks.encoders.request import EncoderRequest
from attendant.service.tasks.model import Model
from attendant.service.tasks.pictures.completer import PictureRequest

VIDEO_FORM = FormSpec(size_limit="upload_bytes")
PNG = "image/png"

router = APIRouter(prefix="/v1", tags=["Images and video"], responses=FAULTS)


class ClassifyOptions(EncoderBody):
    top_k: Count = 5


class DetectOptions(EncoderBody):
    threshold: float = Field(0.9, ge=0, le=1, description="The score that an object has to pass.")


class CompleteOptions(EncoderBody):
    rows: Count | None = Field(
        None, description="How many rows to keep, once it has the model's size. By default half."
    )
    temperature: float = Field(1, ge=0, le=2)
    top_k: Annotated[int, Field(ge=0)] = Field(0, description="0 keeps all colours.")
    top_p: float = Field(1, gt=0, le=1)
    seed: int | None = Field(None, description="The same seed gives the same picture.")


class Box(BaseModel):
    """In the pixels of the image as it was sent and a viewer shows it, from its top left corner."""

    xmin: float
    ymin: float
    xmax: float
    ymax: float


class DetectedObject(BaseModel):
    label: str
    score: float
    box: Box


class DetectResponse(EncoderResponse):
    results: list[list[DetectedObject]] = Field(description="For each image, best first.")


@router.post("/images/classify", openapi_extra=file_body(ClassifyOptions))
async def classify_image(request: Request) -> ClassifyResponse:
    """Classify a JPEG, PNG or WebP image."""
    services, warnings = services_of(request), Warnings()
    with services.media.queue.slot():
        async with request_form(request) as form:
            file, options = form.required_file(), form.validated(ClassifyOptions)
            model = services.registry.find(options.model, "image-classification")
            pixels, _ = await services.media.image(
                file.path, model.bundle.manifest.inputs, warnings
            )
    return await _classify(request, model, pixels, options, warnings)


@router.post("/videos/classify", openapi_extra=file_body(ClassifyOptions))
async def classify_video(request: Request) -> ClassifyResponse:
    """Classify a video, by frames from all of its length."""
    services, warnings = services_of(request), Warnings()
    with services.media.queue.slot():
        async with request_form(request, spec=VIDEO_FORM) as form:
            file, options = form.required_file(), form.validated(ClassifyOptions)
            model = services.registry.find(options.model, "video-classification")
            frames = await services.media.video(file.path, model.bundle.manifest.inputs, warnings)
    return await _classify(request, model, frames, options, warnings)


@router.post("/images/detect", openapi_extra=file_body(DetectOptions))
async def detect_objects(request: Request) -> DetectResponse:
    """Find the objects in a JPEG, PNG or WebP image."""
    services, warnings = services_of(request), Warnings()
    with services.media.queue.slot():
        async with request_form(request) as form:
            file, options = form.required_file(), form.validated(DetectOptions)
            model = services.registry.find(options.model, "detection")
            pixels, size = await services.media.image(
                file.path, model.bundle.manifest.inputs, warnings
            )
    task = EncoderRequest(
        task="detection",
        inputs=[pixels],
        threshold=options.threshold,
        deadline=deadline_of(request),
    )

    def in_pixels(box: Sequence[float]) -> Box:
        edges = zip(Box.model_fields, box, size * 2, strict=True)
        return Box(**{name: round(share * side, 1) for name, share, side in edges})

    (found,) = (await model.answer(task)).results
    objects = [DetectedObject(label=e.label, score=e.score, box=in_pixels(e.box)) for e in found]
    return DetectResponse(model=model.name, results=[objects], warnings=warnings)


@router.post(
    "/images/complete",
    response_class=Response,
    responses={200: {"content": {PNG: {"schema": BINARY}}}},
    openapi_extra=file_body(CompleteOptions, {"file": "A picture to finish."}, optional=["file"]),
)
async def complete_image(request: Request) -> Response:
    """Sample a picture, or finish one from its top rows. It has the size that the model draws."""
    services, warnings, top = services_of(request), Warnings(), None
    with services.media.queue.slot():
        async with request_form(request) as form:
            options = form.validated(CompleteOptions)
            model = services.registry.find(options.model, "image-completion")
            palette = model.bundle.manifest.palette
            if options.rows or form.files:
                path, height = form.required_file().path, palette.size[1]
                if (rows := options.rows or height // 2) >= height:
                    fault = f"{model.name} draws {height} rows, so rows may be at most {height - 1}"
                    raise InvalidRequestError(fault, param="rows")
                top = (await services.media.image(path, palette.images, warnings))[0][:rows]
    task = PictureRequest(
        top=top,
        sampling=SamplingParams(
            temperature=options.temperature, top_k=options.top_k, top_p=options.top_p
        ),
        seed=options.seed,
        tenant=tenant_of(request),
        deadline=deadline_of(request),
    )
    Image.fromarray(await model.answer(task)).save(png := io.BytesIO(), "PNG")
    return Response(png.getvalue(), headers=warning_header(warnings), media_type=PNG)


async def _classify(
    request: Request,
    model: Model[Any],
    pixels: Pixels,
    options: ClassifyOptions,
    warnings: Warnings,
) -> ClassifyResponse:
    task = EncoderRequest(
        task=model.bundle.manifest.task,
        inputs=[pixels],
        top_k=options.top_k,
        deadline=deadline_of(request),
    )
    answer = {
        "model": model.name,
        "results": (await model.answer(task)).results,
        "warnings": warnings,
    }
    return ClassifyResponse.model_validate(answer, from_attributes=True)
