"""The calls for graphs, and their jobs.

A graph is a stored one or its id, a path, a NetworkX graph, PyTorch Geometric's `Data`, a dict in
the API's JSON, a DataFrame of edges, or `(nodes, edges)` as paths or DataFrames.
"""

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any, Literal, Unpack

from attendant.core.errors import AttendantError, DeadlineError, UnavailableError
from attendant.service.client import options, results
from attendant.service.client.base import Calls, as_form, as_json, segment
from attendant.service.client.transport import error_of
from attendant.service.client.uploads import as_upload

POLL_S = 0.25
STORED_ID = re.compile("graph-[0-9a-f]{24}")

Stored = str | results.StoredGraph
OnProgress = Callable[[float], object]


class GraphCalls(Calls):
    def label(
        self,
        graph: object,
        *,
        csv: IO[bytes] | None = None,
        on_progress: OnProgress | None = None,
        **fields: Unpack[options.Labelling],
    ) -> results.Fitted:
        """Fit on the known labels, and classify all nodes. With `csv`, they are written there."""
        body = {"async": True, "output": "csv" if csv else "json", **fields}
        job = self._read(results.Job, self._about("/v1/graphs/label", graph, body, stores=True))
        try:
            fitted = self.wait(job, on_progress=on_progress)
            if csv:
                with self._transport.answer("GET", f"{_job_path(job)}/output") as response:
                    csv.writelines(response.iter_bytes())
            return fitted
        finally:
            with suppress(AttendantError):
                self.cancel(job)

    def upload(self, graph: object, **fields: Unpack[options.Reading]) -> results.StoredGraph:
        if stored := _stored_id(graph):
            return self.graph(stored)
        return self._read(
            results.StoredGraph, self._about("/v1/graphs", graph, fields, stores=True)
        )

    def graphs(self) -> Iterator[results.StoredGraph]:
        """All that are stored, oldest first."""
        page: Any = {"data": [{"id": ""}], "has_more": True}
        while page["has_more"]:
            query = {"limit": 100, "after": page["data"][-1]["id"]}
            page = self._transport.json("GET", "/v1/graphs", params=query)
            yield from (self._read(results.StoredGraph, each) for each in page["data"])

    def graph(self, graph: Stored) -> results.StoredGraph:
        return self._read(results.StoredGraph, self._transport.json("GET", _graph_path(graph)))

    def neighborhood(
        self, graph: Stored, node: object = None, *, limit: int | None = None
    ) -> results.Neighborhood:
        query = as_form({"node": None if node is None else str(node), "limit": limit})
        answer = self._transport.json("GET", f"{_graph_path(graph)}/neighborhood", params=query)
        return self._read(results.Neighborhood, answer)

    def delete_graph(self, graph: Stored) -> None:
        self._transport.json("DELETE", _graph_path(graph), stores=True)

    def fit(
        self,
        graph: Stored,
        name: str,
        *,
        task: Literal["node", "link", "graph"] = "node",
        replace: bool = False,
        **fields: Unpack[options.Fitting],
    ) -> results.Job:
        """Start a fit. Once `wait` returns, the model is served."""
        body = as_json({"name": name, "task": task, "replace": replace, **fields})
        answer = self._transport.json("POST", f"{_graph_path(graph)}/fit", stores=True, **body)
        return self._read(results.Job, answer)

    def job(self, job: str | results.Job) -> results.Job:
        return self._read(results.Job, self._transport.json("GET", _job_path(job)))

    def wait(
        self,
        job: str | results.Job,
        *,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> results.Fitted:
        """The job's result, or else its error is raised. At the timeout, the job goes on."""
        give_up = time.monotonic() + (math.inf if timeout is None else timeout)
        while (job := self.job(job)).status in ("queued", "running"):
            if on_progress:
                on_progress(job.progress)
            if time.monotonic() > give_up:
                raise DeadlineError(f"{job.id} is still {job.status}; wait again, or cancel it")
            time.sleep(POLL_S)
        if job.error:
            raise error_of(job.error.model_dump())
        if job.result is None:
            raise UnavailableError("the job was cancelled", code="job_cancelled")
        return job.result

    def cancel(self, job: str | results.Job) -> results.Job:
        """One that has ended is forgotten."""
        return self._read(results.Job, self._transport.json("DELETE", _job_path(job), stores=True))

    def classify_nodes(
        self, model: str, graph: object, **fields: Unpack[options.ClassifyingNodes]
    ) -> results.NodePredictions:
        answer = self._about("/v1/graphs/classify-nodes", graph, {"model": model, **fields})
        return self._read(results.NodePredictions, answer)

    def predict_links(
        self, model: str, graph: object, **fields: Unpack[options.PredictingLinks]
    ) -> results.Links:
        answer = self._about("/v1/graphs/predict-links", graph, {"model": model, **fields})
        return self._read(results.Links, answer)

    def classify_graphs(
        self, model: str, graph: object, **fields: Unpack[options.Reading]
    ) -> results.GraphPredictions:
        """One graph, or many side by side with `graph_column`."""
        answer = self._about("/v1/graphs/classify", graph, {"model": model, **fields})
        return self._read(results.GraphPredictions, answer)

    def _about(
        self, path: str, graph: object, fields: Mapping[str, Any], stores: bool = False
    ) -> Any:
        with _carrying(graph, fields) as request:
            return self._transport.json("POST", path, stores=stores, **request)


@contextmanager
def _carrying(graph: object, fields: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    if stored := _stored_id(graph):
        yield as_json({"graph": stored, **fields})
        return
    with as_upload(graph, fields) as (files, all_fields):
        yield {"data": as_form(all_fields), "files": files}


def _stored_id(graph: object) -> str | None:
    if isinstance(graph, results.StoredGraph):
        return graph.id
    return graph if isinstance(graph, str) and STORED_ID.fullmatch(graph) else None


def _graph_path(graph: Stored) -> str:
    return f"/v1/graphs/{segment(graph if isinstance(graph, str) else graph.id)}"


def _job_path(job: str | results.Job) -> str:
    return f"/v1/jobs/{segment(job if isinstance(job, str) else job.id)}"
