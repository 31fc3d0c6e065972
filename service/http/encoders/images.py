"""The route that classifies an image."""

from fastapi import APIRouter, Request

from attendant.export.encoders.bundle import Images
from attendant.models.notices import Notices
from attendant.service.encoding.job import Job
from attendant.service.http.encoders import schemas
from attendant.service.http.errors import FAULTS
from attendant.service.http.forms import sent
from attendant.service.http.openapi import file_body
from attendant.service.http.state import deadline_of, services_of

router = APIRouter(prefix="/v1", tags=["Encoders"])


@router.post("/images/classify", responses=FAULTS, openapi_extra=file_body(schemas.ImageOptions))
async def classify_image(request: Request) -> schemas.ClassifyResponse:
    """Classify a JPEG, PNG or WebP image."""
    services, notices = services_of(request), Notices()
    with services.images.queue.slot():
        async with sent(request) as form:
            file, options = form.required_file(), form.validated(schemas.ImageOptions)
            model = services.catalog.for_encoding(options.model, "image-classification")
            assert isinstance(model.manifest.inputs, Images)
            pixels = await services.images.read(file.path, model.manifest.inputs, notices)
    job = Job(
        task=model.manifest.task,
        inputs=[pixels],
        top_k=options.top_k,
        deadline=deadline_of(request),
    )
    answer = {
        "model": model.name,
        "results": (await model.encode(job)).results,
        "warnings": notices,
    }
    return schemas.ClassifyResponse.model_validate(answer, from_attributes=True)
