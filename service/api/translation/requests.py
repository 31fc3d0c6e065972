"""What the translation routes of every dialect do alike."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing
from urllib.parse import quote

from fastapi import Request, Response

from attendant.core.errors import InvalidRequestError
from attendant.core.warnings import ResultWarning
from attendant.runtime.engine.request import SearchOptions
from attendant.service.api.fields import check_beam_size, check_sizes
from attendant.service.api.forms import Sent
from attendant.service.api.state import deadline_of, limits_of, services_of
from attendant.service.api.translation.schemas import AUTO, Options
from attendant.service.tasks.documents.files import TranslatedFile, translate_file
from attendant.service.tasks.documents.formats import File, format_of
from attendant.service.tasks.translation.collector import Collector
from attendant.service.tasks.translation.orders import Order, Translating


def order_of(request: Request, options: Options, alternatives: int = 0) -> Order:
    services = services_of(request)
    beam_size, limits = options.beam_size, services.limits
    routes = services.registry.routes(options.model)
    if "beam_size" not in options.model_fields_set:
        beam_size = min(max(beam_size, alternatives + 1), limits.beam_size)
    check_beam_size(limits, beam_size)
    if alternatives >= beam_size:
        raise InvalidRequestError(
            f"a beam_size of {beam_size} gives at most {beam_size - 1} alternatives",
            param="alternatives",
        )
    if alternatives and options.stream:
        raise InvalidRequestError(
            "a stream carries no alternatives; leave one of the two out", param="alternatives"
        )
    return Order(
        routes=routes,
        source=None if options.source == AUTO else options.source,
        target=options.target,
        search=SearchOptions(beam_size, options.length_penalty),
        deadline=deadline_of(request),
        alternatives=alternatives,
        split_sentences=options.split_sentences,
        glossary=options.glossary,
        streamed=options.stream,
    )


def checked_texts(request: Request, field: str, given: str | Sequence[str]) -> Sequence[str]:
    texts = [given] if isinstance(given, str) else given
    check_sizes(limits_of(request), field, len(texts), sum(map(len, texts)))
    return texts


async def collected(translating: Translating) -> Collector:
    collector = Collector()
    async with aclosing(translating.pieces) as pieces:
        async for piece in pieces:
            collector.add(piece)
    return collector


async def uploaded(form: Sent, kind: str | None = None, encoding: str | None = None) -> File:
    file = form.required_file()
    found = format_of(file.name, kind)
    return File(file.name, await asyncio.to_thread(file.path.read_bytes), found, encoding)


async def whole_file(request: Request, order: Order, file: File) -> TranslatedFile:
    steps: AsyncGenerator[float | TranslatedFile] = translate_file(order, file, limits_of(request))
    async with aclosing(steps):
        (result,) = [step async for step in steps if isinstance(step, TranslatedFile)]
    return result


def warning_header(warnings: Iterable[ResultWarning]) -> dict[str, str]:
    """The codes alone: a message quotes the user."""
    codes = ", ".join(dict.fromkeys(warning.code for warning in warnings))
    return {"X-Warnings": codes} if codes else {}


def attachment(name: str, media_type: str, data: bytes, more: Mapping[str, str] = {}) -> Response:
    """A browser must not show a user's HTML as a page of this server."""
    plain = "".join(c if c.isascii() and (c.isalnum() or c in ".-_ ") else "_" for c in name)
    headers = {
        "Content-Type": media_type,
        "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}",
        "X-Content-Type-Options": "nosniff",
        "Content-Security-Policy": "sandbox",
    }
    return Response(data, headers={**headers, **more})
