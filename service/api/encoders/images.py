"""The route that classifies an image."""

from fastapi import APIRouter, Request

from attendant.core.warnings import Warnings
from attendant.runtime.bundle.encoder import Images
from attendant.service.api.encoders import schemas
from attendant.service.api.errors import FAULTS
from attendant.service.api.forms import request_form
from attendant.service.api.openapi import file_body
from attendant.service.api.state import deadline_of, services_of
from attendant.service.tasks.encoders.request import EncoderRequest

router = APIRouter(prefix="/v1", tags=["Encoders"])


@router.post("/images/classify", responses=FAULTS, openapi_extra=file_body(schemas.ImageOptions))
async def classify_image(request: Request) -> schemas.ClassifyResponse:
    """Classify a JPEG, PNG or WebP image."""
    services, warnings = services_of(request), Warnings()
    with services.images.queue.slot():
        async with request_form(request) as form:
            file, options = form.required_file(), form.validated(schemas.ImageOptions)
            model = services.registry.find(options.model, "image-classification")
            assert isinstance(model.bundle.manifest.inputs, Images)
            pixels = await services.images.read(file.path, model.bundle.manifest.inputs, warnings)
    task_request = EncoderRequest(
        task=model.bundle.manifest.task,
        inputs=[pixels],
        top_k=options.top_k,
        deadline=deadline_of(request),
    )
    encoded = await model.answer(task_request)
    answer = {"model": model.name, "results": encoded.results, "warnings": warnings}
    return schemas.ClassifyResponse.model_validate(answer, from_attributes=True)
