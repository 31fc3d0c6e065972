"""What the encoders' text routes do alike."""

from collections.abc import Sequence
from typing import Any

from fastapi import Request

from attendant.service.api.encoders.schemas import TextBody
from attendant.service.api.fields import check_sizes
from attendant.service.api.state import deadline_of, services_of
from attendant.service.tasks.encoders.request import Encoded, EncoderRequest, Given, JobTask
from attendant.service.tasks.encoders.tasks import size_of


async def encode(
    request: Request,
    body: TextBody,
    task: JobTask,
    inputs: Sequence[Given],
    *,
    field: str = "input",
    top_k: int | None = None,
    prompt: str | None = None,
) -> tuple[str, Encoded[Any]]:
    """The name of the model that answered, and its answer."""
    services = services_of(request)
    model = services.registry.find(body.model, task)
    check_sizes(services.limits, field, len(inputs), sum(map(size_of, inputs)))
    job = EncoderRequest(
        task=task,
        inputs=inputs,
        field=field,
        truncate=body.truncate,
        top_k=top_k,
        prompt=prompt,
        deadline=deadline_of(request),
    )
    return model.name, await model.answer(job)
