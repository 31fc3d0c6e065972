"""A replica's log: a JSON object a line, with the request's id and none of its text."""

import json
import logging
import sys
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
"""The id of the request that the running asyncio task serves."""


class JsonLines(logging.Formatter):
    """What is logged with `extra={"fields": {...}}` is added to the object."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "request_id": request_id.get(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            line["errors"] = _chain(error)
        return json.dumps(line)


def log_as_json(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonLines())
    for name, least in {"attendant": level.upper(), "ray.serve": "WARNING"}.items():
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(least)


def _chain(error: BaseException) -> list[dict[str, object]]:
    frames = traceback.extract_tb(error.__traceback__)
    described: dict[str, object] = {
        "type": type(error).__name__,
        "message": _safe_message(error),
        "frames": [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames],
    }
    return [described, *(_chain(error.__cause__) if error.__cause__ else ())]


def _safe_message(error: BaseException) -> str | None:
    """The error's message, if it is of a kind that cannot quote a user's text."""
    if isinstance(error, OSError):
        return error.strerror
    return str(error) if type(error).__module__.startswith("onnxruntime") else None
