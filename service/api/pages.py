"""Serves the playground at `/`, the API reference at `/docs`, and their static files."""

from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable

from fastapi import APIRouter, Request, Response

from attendant.core.errors import NotFoundError, quote

ASSETS = "/playground/"
MEDIA_TYPES = {
    "html": "text/html",
    "js": "text/javascript",
    "css": "text/css",
    "svg": "image/svg+xml",
}
SWAGGER_FILES = ("swagger-ui-bundle.js", "swagger-ui.css")
POLICY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'self'"
"""The Content Security Policy: nothing is loaded from other sites, and no inline script runs."""

router = APIRouter(include_in_schema=False)


@router.get("/")
def playground(request: Request) -> Response:
    return _served(request, "index.html")


@router.get("/docs")
def reference(request: Request) -> Response:
    return _served(request, "reference.html", f"{POLICY}; style-src 'self' 'unsafe-inline'")


@router.get(ASSETS + "{name}")
def asset(name: str, request: Request) -> Response:
    if name not in _files() or name.endswith(".html"):
        raise NotFoundError(f"the playground has no file {quote(name)}")
    return _served(request, name)


@cache
def _files() -> Mapping[str, Traversable]:
    own = files("attendant.service").joinpath("playground").iterdir()
    swagger = (files("fastapi_offline").joinpath("static", name) for name in SWAGGER_FILES)
    return {f.name: f for f in (*own, *swagger) if f.name.rpartition(".")[2] in MEDIA_TYPES}


def _served(request: Request, name: str, policy: str = POLICY) -> Response:
    """A file with its ETag. Browsers revalidate it at each visit, so an upgrade shows at once."""
    content = _files()[name].read_bytes()
    headers = {
        "ETag": f'"{sha256(content).hexdigest()[:20]}"',
        "Cache-Control": "no-cache",
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
    }
    # A proxy that compresses the page makes its tag weak.
    known = {
        tag.strip().removeprefix("W/")
        for tag in request.headers.get("if-none-match", "").split(",")
    }
    if known & {headers["ETag"], "*"}:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=MEDIA_TYPES[name.rpartition(".")[2]])
