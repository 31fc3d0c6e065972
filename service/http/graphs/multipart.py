"""The files of a graph's upload."""

from pathlib import Path

from fastapi import Request

from attendant.models.graphs.readers.files import ROLES
from attendant.service.config import Limits
from attendant.service.http.multipart import Files, read_multipart
from attendant.service.http.multipart import Form as Form


async def read_form(request: Request, scratch: Path, limits: Limits) -> Form:
    files = Files(ROLES, "upload_bytes", "send two tables as nodes and edges")
    return await read_multipart(request, scratch, limits, files)
