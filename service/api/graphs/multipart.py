"""The files of a graph's upload."""

from pathlib import Path

from fastapi import Request

from attendant.graphs.readers.files import ROLES
from attendant.service.api.multipart import Files, Form, read_multipart
from attendant.service.config.schema import Limits


async def read_form(request: Request, scratch: Path, limits: Limits) -> Form:
    files = Files(ROLES, "upload_bytes", "send two tables as nodes and edges")
    return await read_multipart(request, scratch, limits, files)
