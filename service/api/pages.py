"""Serves static content: the playground at `/`, the reference at `/docs`, and the example graph."""

from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from tempfile import TemporaryDirectory

from fastapi import APIRouter, Request, Response

from attendant.core.errors import NotFoundError, UnauthorizedError, quote, quote_all
from attendant.graphs.example import write_example
from attendant.service.api.errors import documented
from attendant.service.api.responses import attachment
from attendant.service.store.scratch import scratch_root

ASSETS = "/playground/"
MEDIA_TYPES = {
    "html": "text/html",
    "js": "text/javascript",
    "css": "text/css",
    "svg": "image/svg+xml",
}
SWAGGER_FILES = ("swagger-ui-bundle.js", "swagger-ui.css")
POLICY = (
    "default-src 'self'; img-src 'self' blob: data:; media-src blob:; "
    "base-uri 'none'; frame-ancestors 'self'"
)
"""The Content Security Policy: nothing is loaded from other sites, and no inline script runs."""

router = APIRouter()


@router.get("/", include_in_schema=False)
def playground(request: Request) -> Response:
    return _served(request, "index.html")


@router.get("/docs", include_in_schema=False)
def reference(request: Request) -> Response:
    return _served(request, "reference.html", f"{POLICY}; style-src 'self' 'unsafe-inline'")


@router.get(ASSETS + "{name}", include_in_schema=False)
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


@router.get(
    "/v1/examples/{name}",
    tags=["Graphs"],
    response_model=str,
    responses={200: {"content": {"text/csv": {}}}, **documented(NotFoundError, UnauthorizedError)},
)
def get_example(name: str) -> Response:
    """`papers.csv` or `citations.csv`: a made-up citation network, with some labels in `field`."""
    with TemporaryDirectory(dir=scratch_root()) as scratch:
        files = {file.name: file.read_bytes() for file in write_example(Path(scratch))}
    if name not in files:
        raise NotFoundError(
            f"there is no example {quote(name)}; there are {quote_all(list(files))}"
        )
    return attachment(name, "text/csv; charset=utf-8", files[name])
