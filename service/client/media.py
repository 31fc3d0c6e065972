"""The client's methods for audio, images and video. A file is a path, or its bytes."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, Literal, Unpack

import httpx

from attendant.service.client import options, results
from attendant.service.client.base import BaseClient, FilePath, ResultType
from attendant.service.client.bodies import as_form

Media = FilePath | bytes


class MediaMethods(BaseClient):
    def transcribe(
        self, audio: Media, *, words: bool = False, **fields: Unpack[options.SpeechOptions]
    ) -> results.Transcription:
        """The text with its segments, and with `words` also the time of each word."""
        wanted = {"response_format": "verbose_json", "timestamp_granularities": ["word"] * words}
        with self._speech(audio, {**wanted, **fields}) as (path, request):
            return self._parse(results.Transcription, self._transport.json("POST", path, **request))

    def transcribe_stream(
        self, audio: Media, **fields: Unpack[options.SpeechOptions]
    ) -> Iterator[results.SpeechDelta]:
        """Yield the segments as they come, then any warnings. Closing the iterator cancels it."""
        with (
            self._speech(audio, {"stream": True, **fields}) as (path, request),
            closing(self._transport.events(path, **request)) as events,
        ):
            for event in events:
                yield self._parse(results.SpeechDelta, {**event, "text": event.get("delta", "")})

    def subtitles(
        self,
        audio: Media,
        kind: Literal["srt", "vtt"] = "srt",
        **fields: Unpack[options.SpeechOptions],
    ) -> str:
        """The text of a subtitle file. With `target`, it is in that language."""
        with self._speech(audio, {"response_format": kind, **fields}) as (path, request):
            return self._download(path, request).decode()

    def classify_image(
        self, image: Media, *, top_k: int | None = None, **fields: Unpack[options.ModelOptions]
    ) -> results.Classified:
        return self._ask(
            results.Classified, "/v1/images/classify", image, {"top_k": top_k, **fields}
        )

    def classify_video(
        self, video: Media, *, top_k: int | None = None, **fields: Unpack[options.ModelOptions]
    ) -> results.Classified:
        return self._ask(
            results.Classified, "/v1/videos/classify", video, {"top_k": top_k, **fields}
        )

    def detect(
        self,
        image: Media,
        *,
        threshold: float | None = None,
        **fields: Unpack[options.ModelOptions],
    ) -> results.Detected:
        """Find the objects in an image, with their boxes in its pixels."""
        return self._ask(
            results.Detected, "/v1/images/detect", image, {"threshold": threshold, **fields}
        )

    def complete_image(
        self, image: Media | None = None, **fields: Unpack[options.PictureOptions]
    ) -> bytes:
        """A PNG that is sampled, or that continues the top rows of an image."""
        with _upload(image, fields) as request:
            return self._download("/v1/images/complete", request)

    def _ask(
        self, kind: type[ResultType], path: str, file: Media, fields: Mapping[str, object]
    ) -> ResultType:
        with _upload(file, fields) as request:
            return self._parse(kind, self._transport.json("POST", path, **request))

    def _download(self, path: str, request: Mapping[str, Any]) -> bytes:
        with self._transport.stream("POST", path, **request) as response:
            return response.read()

    @contextmanager
    def _speech(
        self, audio: Media, fields: dict[str, object]
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        """The route and the request. A recording may take any time; the server has the deadline."""
        route = "translations" if fields.pop("to_english", False) else "transcriptions"
        timeout = httpx.Timeout(**self._transport.http.timeout.as_dict() | {"read": None})
        with _upload(audio, fields) as request:
            yield f"/v1/audio/{route}", {**request, "timeout": timeout}


@contextmanager
def _upload(file: Media | None, fields: Mapping[str, object]) -> Iterator[dict[str, Any]]:
    """Yield httpx's arguments. A file is read from the disk as it is sent."""
    if file is None:
        yield {"data": as_form(fields)}
        return
    with (
        BytesIO(file) if isinstance(file, bytes) else Path(file).expanduser().open("rb") as content
    ):
        yield {"data": as_form(fields), "files": {"file": ("file", content)}}
