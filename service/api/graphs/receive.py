"""Read a graph route's request, which is JSON or an upload with its fields."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from fastapi import Request
from pydantic import BaseModel, ValidationError

from attendant.core.errors import InvalidRequestError
from attendant.core.validation import explain, field_path, first_fault
from attendant.core.warnings import ResultWarning, Warnings
from attendant.graphs.assemble import assemble, check_edge_reading
from attendant.graphs.options import EdgeReading, ReadOptions
from attendant.graphs.readers.node_link import node_link_tables
from attendant.service.api.forms import check_repeats
from attendant.service.api.graphs.multipart import read_form
from attendant.service.api.graphs.schemas import InlineGraph
from attendant.service.api.json_body import ValueLimit, parse_json, read_json
from attendant.service.api.state import services_of
from attendant.service.config.schema import Limits
from attendant.service.store.records import new_id
from attendant.service.store.scratch import Scratch
from attendant.service.tasks.graphs.intake import Taken, Upload
from attendant.service.tasks.graphs.registry import load_graph
from attendant.service.tasks.graphs.service import GraphService

LISTS = ("features", "unlabeled_values", "node_ids")
NESTED = ("class_weight", "column_types", "add", "pairs", "graphs", "graph")

Body = TypeVar("Body", bound=BaseModel)


@dataclass(frozen=True)
class Lent:
    """An upload that another replica has read, and put in the store."""

    blob: str
    warnings: tuple[ResultWarning, ...]


@dataclass(frozen=True)
class Received(Generic[Body]):
    body: Body
    upload: Upload | Lent | None
    scratch: Scratch
    graphs: GraphService

    async def graph(
        self,
        given: str | InlineGraph | None,
        name: str = "the graph",
        reading: EdgeReading | None = None,
    ) -> Taken:
        """The upload, or else what the body gives."""
        if (given is None) == (self.upload is None):
            raise InvalidRequestError(
                "give one graph: as graph (an id or JSON), or upload a file, or nodes and edges",
                param="graph",
            )
        if isinstance(self.upload, Lent):
            graph = await asyncio.to_thread(load_graph, self.graphs.store, self.upload.blob)
            return Taken(graph, Warnings(self.upload.warnings))
        if self.upload is not None:
            return await self.graphs.intake.read(self.upload.read_as(reading))
        if isinstance(given, str):
            graph = await asyncio.to_thread(self.graphs.shelf.graph, given)
            if reading is not None:
                await asyncio.to_thread(check_edge_reading, graph, reading)
            return Taken(graph, Warnings())
        assert given is not None
        return await asyncio.to_thread(self._inline, given.read_as(reading), name)

    async def lend(self, taken: Taken) -> str:
        """Put the graph where a process on any machine finds it. Gives its blob."""

        def keep() -> str:
            folder = taken.saved(self.scratch.path)
            with self.graphs.store.new_blob(blob := new_id("lent"), folder):
                return blob

        return await asyncio.to_thread(keep)

    def _inline(self, given: InlineGraph, name: str) -> Taken:
        limits, warnings = self.graphs.intake.limits, Warnings()
        tables = node_link_tables(given.nodes, given.edges, given.directed, name, given, limits)
        return Taken(assemble(tables, given, limits, warnings), warnings)


@asynccontextmanager
async def receive(request: Request, schema: type[Body]) -> AsyncIterator[Received[Body]]:
    """Fields may also come in the query. The upload's files last until the block ends."""
    services, scratch = services_of(request), Scratch()
    limits, query = services.limits, request.query_params
    texts = {name: query.getlist(name) for name in query}
    with services.graphs.compute.queue.slot():
        try:
            upload = None
            if request.headers.get("content-type", "").lower().startswith("multipart/"):
                form = await read_form(request, scratch.path, limits)
                values = await asyncio.to_thread(_from_texts, texts | form.fields, limits)
                if form.files:
                    reading = {
                        name: values.pop(name)
                        for name in ReadOptions.model_fields
                        if name in values
                    }
                    upload = Upload(form.files, _validated(ReadOptions, reading), scratch.path)
            else:
                parsed = await read_json(request, _value_limit(limits))
                if not isinstance(parsed, dict):
                    raise InvalidRequestError(
                        "the body should be a JSON object, or a multipart form"
                    )
                values = _from_texts(texts, limits) | parsed
            yield Received(_validated(schema, values), upload, scratch, services.graphs)
        finally:
            await scratch.remove()


def _value_limit(limits: Limits) -> ValueLimit:
    return ValueLimit(
        limits.graph_json_values, "upload a graph of this size as a file", "graph_too_large"
    )


def _from_texts(texts: Mapping[str, list[str]], limits: Limits) -> dict[str, object]:
    """A list is JSON, or has commas, or repeats its field. An empty field is one left out."""
    check_repeats(texts, LISTS)
    values: dict[str, object] = {}
    for name, (text, *more) in texts.items():
        if more:
            values[name] = [text, *more]
        elif name in LISTS + NESTED and text.lstrip().startswith(("[", "{")):
            try:
                values[name] = parse_json(text.encode(), limits, _value_limit(limits))
            except InvalidRequestError as error:
                raise InvalidRequestError(
                    str(error).replace("the body", name, 1), param=name
                ) from None
        elif text:
            values[name] = [item.strip() for item in text.split(",")] if name in LISTS else text
    return values


def _validated(schema: type[Body], values: Mapping[str, object]) -> Body:
    known = [info.alias or name for name, info in schema.model_fields.items()]
    try:
        return schema.model_validate(
            {
                name: value
                for name, value in values.items()
                if value is not None or name not in known
            }
        )
    except ValidationError as error:
        fault = first_fault(error.errors(include_input=False))
        fault["loc"] = tuple(part for part in fault["loc"] if not str(part).startswith("<"))
        if len(fault["loc"]) > 1:
            known = list(InlineGraph.model_fields)
        elif (
            fault["loc"]
            and fault["loc"][0] in ReadOptions.model_fields
            and fault["type"] == "extra_forbidden"
        ):
            name = str(fault["loc"][0])
            raise InvalidRequestError(
                f"{name} goes with an upload, or inside a graph in JSON", param=name
            ) from None
        raise InvalidRequestError(explain(fault, known), param=field_path(fault["loc"])) from None
