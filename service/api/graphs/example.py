"""The example graph's files, for a caller who has no graph at hand."""

from pathlib import Path
from tempfile import TemporaryDirectory

from fastapi import APIRouter, Response

from attendant.core.errors import NotFoundError, quote, quote_all
from attendant.graphs.example import write_example
from attendant.service.api.errors import documented
from attendant.service.api.translation.files import attachment
from attendant.service.store.scratch import scratch_root

router = APIRouter(prefix="/v1/examples", tags=["Graphs"])


@router.get(
    "/{name}",
    response_model=str,
    responses={200: {"content": {"text/csv": {}}}, **documented(NotFoundError)},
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
