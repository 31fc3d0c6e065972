"""A response that a browser saves as a file."""

from collections.abc import Mapping
from urllib.parse import quote

from fastapi import Response


def attachment(name: str, media_type: str, data: bytes, more: Mapping[str, str] = {}) -> Response:
    """A download with `more` headers. It is sandboxed, so a user's HTML never runs as our page."""
    plain = "".join(c if c.isascii() and (c.isalnum() or c in ".-_ ") else "_" for c in name)
    headers = {
        "Content-Type": media_type,
        "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}",
        "X-Content-Type-Options": "nosniff",
        "Content-Security-Policy": "sandbox",
    }
    return Response(data, headers={**headers, **more})
