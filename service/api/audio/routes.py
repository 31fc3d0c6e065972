"""The routes that transcribe speech, and translate it."""

import math
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from attendant.core.errors import InvalidRequestError, quote
from attendant.core.languages import PIVOT, canonical, name_of
from attendant.core.warnings import ResultWarning, Warnings
from attendant.runtime.bundle.transformer import Bundle
from attendant.service.api.audio import schemas
from attendant.service.api.errors import FAULTS
from attendant.service.api.fields import check_beam_size
from attendant.service.api.forms import FormSpec, request_form, validate_fields
from attendant.service.api.openapi import file_body
from attendant.service.api.responses import EventStream, warning_header
from attendant.service.api.state import restart_deadline, services_of
from attendant.service.api.translation.routes import options_of
from attendant.service.api.translation.schemas import TranslationFields
from attendant.service.tasks.model import Model
from attendant.service.tasks.speech.request import (
    Segment,
    SpeechOptions,
    Transcript,
    letters_by_language,
)
from attendant.service.tasks.speech.subtitles import no_route, to_srt, to_vtt, translated
from attendant.service.tasks.speech.transcription import transcribe
from attendant.service.tasks.translation.routing import TranslationOptions

OPENAI_MODEL = "whisper-1"
"""What programs that were written for OpenAI ask for. It means the first speech model."""
AUDIO_FORM = FormSpec(
    size_limit="upload_bytes", list_fields=(schemas.GRANULARITIES, f"{schemas.GRANULARITIES}[]")
)
MEDIA_TYPES = {"text": "text/plain", "srt": "application/x-subrip", "vtt": "text/vtt"}
ROUTE: dict[str, Any] = {
    "response_model": schemas.VerboseTranscription | schemas.Transcription,
    "responses": {
        200: {"content": {each: {} for each in (*MEDIA_TYPES.values(), EventStream.media_type)}},
        **FAULTS,
    },
    "openapi_extra": file_body(schemas.SpeechFields),
}

router = APIRouter(prefix="/v1/audio", tags=["Speech"])


@router.post("/transcriptions", **ROUTE)
async def transcribe_audio(request: Request) -> Response:
    """Write down what is said in an audio or video file of any length.

    With `stream`, the events are a `transcript.text.delta` for each segment, then one
    `transcript.text.done`, then `[DONE]`.
    """
    return await _answer(request, translate=False)


@router.post("/translations", **ROUTE)
async def translate_audio(request: Request) -> Response:
    """The same, but the speech model writes English, whatever is spoken."""
    return await _answer(request, translate=True)


async def _answer(request: Request, *, translate: bool) -> Response:
    services = services_of(request)
    async with AsyncExitStack() as held:
        held.enter_context(services.media.queue.slot())
        form = await held.enter_async_context(request_form(request, spec=AUDIO_FORM))
        values = {name.partition("[")[0]: value for name, value in form.values.items()}
        upload, fields = form.required_file(), validate_fields(schemas.SpeechFields, values)
        is_default = fields.model == OPENAI_MODEL and OPENAI_MODEL not in services.registry.models
        model = services.registry.find(None if is_default else fields.model, "transcription")
        check_beam_size(services.limits, fields.beam_size)
        options = _options(fields, model, translate)
        translation = await _translation(request, fields.target, options) if fields.target else None

        file = held.enter_context(upload.path.open("rb"))
        restart_deadline(request)
        duration = await services.media.duration(file, gaps := Warnings())
        audio = services.media.audio(file, model.bundle.manifest.speech.spectrogram.rate)
        transcripts = transcribe(model, audio, options, partial(restart_deadline, request))
        transcripts = translated(transcripts, translation) if translation else transcripts
        await held.enter_async_context(aclosing(transcripts))
        parts = [Transcript((), gaps)]
        if fields.stream:
            return EventStream(_events(parts, transcripts, held.pop_all()))
        parts += [part async for part in transcripts]
    segments = [segment for part in parts for segment in part.segments]
    warnings = _warnings(parts)
    return _response(fields.response_format, options, duration, segments, warnings)


def _options(fields: schemas.SpeechFields, model: Model[Bundle], translate: bool) -> SpeechOptions:
    """Check the fields against each other and against the model."""
    has_words = "word" in fields.timestamp_granularities
    if fields.beam_size > 1 and fields.temperature > 0:
        raise _needs("beam_size", "a temperature of 0")
    if fields.stream and fields.response_format not in ("json", "text"):
        raise _needs("stream", "the response_format json or text")
    if has_words and (fields.response_format != "verbose_json" or fields.target):
        raise _needs(schemas.GRANULARITIES, "the response_format verbose_json, and no target")
    assert model.bundle.manifest.speech is not None
    known = list(model.bundle.manifest.speech.languages)
    if translate and not known:
        fault = f"{model.name} knows English alone, so it cannot translate"
        raise InvalidRequestError(fault, param="model", code="unsupported_task")
    return SpeechOptions(
        translate=translate,
        language=fields.language and _language(fields.language, known or [PIVOT], model.name),
        prompt=fields.prompt,
        temperature=fields.temperature,
        beam_size=fields.beam_size,
        word_timestamps=has_words,
    )


def _needs(field: str, what: str) -> InvalidRequestError:
    return InvalidRequestError(f"{field} needs {what}", param=field)


async def _translation(request: Request, target: str, options: SpeechOptions) -> TranslationOptions:
    """If it is known what language the transcript will be in, that is checked now."""
    translation = await options_of(request, TranslationFields(target=target))
    source = PIVOT if options.translate else options.language
    if source and (refusal := no_route(translation, source)):
        raise InvalidRequestError(refusal, param="target", code="unsupported_language")
    return replace(translation, source=source)


def _language(given: str, known: Sequence[str], model: str) -> str | None:
    """The model's code for a language's code or name. It calls Javanese `jw`, for one."""
    if (name := given.strip().lower()) == "auto":
        return None
    first = name.replace("_", "-").partition("-")[0]
    meant = canonical(first) if first.isascii() and first.isalpha() else None
    for code in known:
        if first == code or meant == canonical(code) or name == _name(code):
            return code
    raise InvalidRequestError(
        f"{model} does not know the language {quote(given)}; it knows {', '.join(sorted(known))}",
        param="language",
        code="unsupported_language",
    )


def _name(code: str) -> str:
    return name_of(canonical(code)).lower()


def _warnings(parts: Sequence[Transcript]) -> list[ResultWarning]:
    warnings = Warnings(dict.fromkeys(warning for part in parts for warning in part.warnings))
    if not any(part.segments for part in parts):
        warnings.add("no_speech", "no speech was found in the audio")
    return warnings


def _text(segments: Sequence[Segment]) -> str:
    return "".join(segment.text for segment in segments).strip()


def _response(
    kind: schemas.ResponseFormat,
    options: SpeechOptions,
    duration: float,
    segments: Sequence[Segment],
    warnings: list[ResultWarning],
) -> Response:
    if kind in MEDIA_TYPES:
        text = (
            {"srt": to_srt, "vtt": to_vtt}[kind](segments)
            if kind != "text"
            else _text(segments) + "\n"
        )
        media_type = f"{MEDIA_TYPES[kind]}; charset=utf-8"
        return Response(text, headers=warning_header(warnings), media_type=media_type)
    usage = schemas.Usage(seconds=math.ceil(round(duration, 2)))
    body = schemas.Transcription(text=_text(segments), usage=usage, warnings=warnings)
    if kind == "verbose_json":
        spoken = letters_by_language(segments).most_common(1)
        words = [asdict(word) for each in segments for word in each.words]
        details = {
            "task": "translate" if options.translate else "transcribe",
            "language": _name(spoken[0][0]) if spoken else "",
            "duration": round(duration, 2),
            "segments": [{"id": number, **asdict(each)} for number, each in enumerate(segments)],
            "words": words if options.word_timestamps else None,
        }
        body = schemas.VerboseTranscription.model_validate(dict(body) | details)
    return Response(body.model_dump_json(), media_type="application/json")


async def _events(
    parts: list[Transcript], transcripts: AsyncGenerator[Transcript], held: AsyncExitStack
) -> AsyncGenerator[BaseModel]:
    """`held` has the file and its place in the queue, which last as long as the stream."""
    deltas: list[str] = []
    async with held:
        async for part in transcripts:
            parts.append(part)
            for each in part.segments:
                deltas.append(each.text if deltas else each.text.lstrip())
                yield schemas.DeltaEvent(delta=deltas[-1], start=each.start, end=each.end)
    yield schemas.DoneEvent(text="".join(deltas), warnings=_warnings(parts))
