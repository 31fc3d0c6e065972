"""The client's methods for graphs and their models."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any, Literal, Unpack

from attendant.core.errors import (
    AttendantError,
    InvalidRequestError,
)
from attendant.service.client import options, results
from attendant.service.client.base import (
    BaseClient,
    FilePath,
    OnProgress,
    job_path,
    named_file,
    path_segment,
)
from attendant.service.client.bodies import as_form, as_json, as_upload

STORED_ID = re.compile("graph-[0-9a-f]{24}")

Stored = str | results.StoredGraph
"""A stored graph, or its id."""


class GraphMethods(BaseClient):
    def import_model(
        self,
        name: str,
        *,
        weights: FilePath,
        config: FilePath,
        check: FilePath,
        replace: bool = False,
    ) -> results.Model:
        """Have the server verify and serve a PyTorch Geometric model, saved as safetensors."""
        paths = {"weights": weights, "config": config, "check": check}
        files = {role: named_file(path) for role, path in paths.items()}
        request = {"data": as_form({"name": name, "replace": replace}), "files": files}
        return self._parse(
            results.Model, self._transport.json("POST", "/v1/models", resend=False, **request)
        )

    def delete_model(self, name: str) -> None:
        """Delete a graph model that was fitted or imported."""
        self._transport.json("DELETE", f"/v1/models/{path_segment(name)}", resend=False)

    def label(
        self,
        graph: object,
        *,
        csv: IO[bytes] | None = None,
        on_progress: OnProgress | None = None,
        **fields: Unpack[options.LabelOptions],
    ) -> results.Fitted:
        """Fit on the known labels and classify every node. With `csv`, write the result there."""
        body = {"async": True, "output": "csv" if csv else "json", **fields}
        answer = self._post_graph("/v1/graphs/label", graph, body, resend=False)
        job = self._parse(results.Job, answer)
        try:
            fitted = self.wait(job, on_progress=on_progress)
            if csv:
                with self._transport.stream("GET", f"{job_path(job)}/output") as response:
                    csv.writelines(response.iter_bytes())
            return fitted
        finally:
            with suppress(AttendantError):
                self.cancel(job)

    def upload(self, graph: object, **fields: Unpack[options.UploadOptions]) -> results.StoredGraph:
        if stored := _stored_id(graph):
            return self.graph(stored)
        answer = self._post_graph("/v1/graphs", graph, fields, resend=False)
        return self._parse(results.StoredGraph, answer)

    def append(
        self, graph: Stored, addition: object, **fields: Unpack[options.ReadOptions]
    ) -> results.StoredGraph:
        """Add nodes and edges, given as a graph is. In `(nodes, edges)` either may be None."""
        answer = self._post_graph(f"{_graph_path(graph)}/append", addition, fields, resend=False)
        return self._parse(results.StoredGraph, answer)

    def graphs(self) -> Iterator[results.StoredGraph]:
        """Yield every stored graph, oldest first."""
        page: Any = {"data": [{"id": ""}], "has_more": True}
        while page["has_more"]:
            query = {"limit": 100, "after": page["data"][-1]["id"]}
            page = self._transport.json("GET", "/v1/graphs", params=query)
            yield from (self._parse(results.StoredGraph, each) for each in page["data"])

    def graph(self, graph: Stored) -> results.StoredGraph:
        return self._parse(results.StoredGraph, self._transport.json("GET", _graph_path(graph)))

    def neighborhood(
        self, graph: Stored, node: object = None, *, limit: int | None = None
    ) -> results.Neighborhood:
        query = as_form({"node": None if node is None else str(node), "limit": limit})
        answer = self._transport.json("GET", f"{_graph_path(graph)}/neighborhood", params=query)
        return self._parse(results.Neighborhood, answer)

    def find_nodes(
        self, graph: Stored, search: str, *, limit: int | None = None
    ) -> list[results.FoundNode]:
        """The nodes whose id or name has these words in it, in any letter case."""
        query = as_form({"search": search, "limit": limit})
        answer = self._transport.json("GET", f"{_graph_path(graph)}/nodes", params=query)
        return [self._parse(results.FoundNode, each) for each in answer["data"]]

    def delete_graph(self, graph: Stored) -> None:
        self._transport.json("DELETE", _graph_path(graph), resend=False)

    def fit(
        self,
        graph: Stored,
        name: str,
        *,
        task: Literal["node", "link", "graph", "embedding"] | None = None,
        replace: bool = False,
        expires_in: int | None = None,
        **fields: Unpack[options.FitOptions],
    ) -> results.Job:
        """Start a job that fits a model. Once `wait` returns, the model is served as `name`."""
        kept = {"name": name, "replace": replace, "expires_in": expires_in}
        body = as_json({**kept, "task": task, **fields})
        answer = self._transport.json("POST", f"{_graph_path(graph)}/fit", resend=False, **body)
        return self._parse(results.Job, answer)

    def wait(
        self,
        job: str | results.Job,
        *,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> results.Fitted:
        """Wait for a job's result, or raise its error. After a timeout, the job keeps running."""
        job = self._succeeded(job, timeout, on_progress)
        if not isinstance(job.result, results.Fitted):
            raise InvalidRequestError(f"{job.id} is no fit; GET its output")
        return job.result

    def classify_nodes(
        self, model: str, graph: object, **fields: Unpack[options.NodeOptions]
    ) -> results.NodePredictions:
        answer = self._post_graph("/v1/graphs/classify-nodes", graph, {"model": model, **fields})
        return self._parse(results.NodePredictions, answer)

    def embed_nodes(
        self, model: str, graph: object, **fields: Unpack[options.EmbedOptions]
    ) -> results.NodeEmbeddings:
        answer = self._post_graph("/v1/graphs/embed", graph, {"model": model, **fields})
        return self._parse(results.NodeEmbeddings, answer)

    def predict_links(
        self, model: str, graph: object, **fields: Unpack[options.LinkOptions]
    ) -> results.Links:
        answer = self._post_graph("/v1/graphs/predict-links", graph, {"model": model, **fields})
        return self._parse(results.Links, answer)

    def classify_graphs(
        self, model: str, graph: object, **fields: Unpack[options.ReadOptions]
    ) -> results.GraphPredictions:
        """Classify one graph, or many that `graph_column` tells apart."""
        answer = self._post_graph("/v1/graphs/classify", graph, {"model": model, **fields})
        return self._parse(results.GraphPredictions, answer)

    def classify_molecules(self, model: str, smiles: Sequence[str]) -> results.GraphPredictions:
        answer = self.post("/v1/graphs/classify", {"model": model, "smiles": smiles})
        return self._parse(results.GraphPredictions, answer)

    def _post_graph(
        self, path: str, graph: object, fields: Mapping[str, Any], resend: bool = True
    ) -> Any:
        """Post a request about a graph: by its id if it is stored, or else as an upload."""
        if stored := _stored_id(graph):
            request = as_json({"graph": stored, **fields})
            return self._transport.json("POST", path, resend=resend, **request)
        with as_upload(graph, fields) as request:
            return self._transport.json("POST", path, resend=resend, **request)


def _stored_id(graph: object) -> str | None:
    if isinstance(graph, results.StoredGraph):
        return graph.id
    return graph if isinstance(graph, str) and STORED_ID.fullmatch(graph) else None


def _graph_path(graph: Stored) -> str:
    return f"/v1/graphs/{path_segment(graph if isinstance(graph, str) else graph.id)}"
