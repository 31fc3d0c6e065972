"""The `Client` class, with one method for each route of the API."""

import base64
import math
import os
import re
import struct
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any, Literal, Self, TypeVar, Unpack
from urllib.parse import quote

from pydantic import ValidationError

from attendant.core.errors import (
    AttendantError,
    DeadlineError,
    InvalidRequestError,
    UnavailableError,
)
from attendant.service.client import options, results
from attendant.service.client.bodies import as_form, as_json, as_upload
from attendant.service.client.transport import Transport, authorization, error_from_json, foreign

DEFAULT_URL = "http://127.0.0.1:8000"
TIMEOUT_S = 600
POLL_S = 0.25
JOB_BYTES = 4000
"""A larger file is translated as a job, which no deadline cuts."""
FILE_ROUTE, MEMORY_ROUTE = "/v1/translate/file", "/v1/translation-memory"
STORED_ID = re.compile("graph-[0-9a-f]{24}")
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}

Messages = str | Sequence[Mapping[str, Any]]
"""A chat's messages. A string is one message from the user."""
Stored = str | results.StoredGraph
"""A stored graph, or its id."""
FilePath = str | os.PathLike[str]
OnProgress = Callable[[float], object]
ResultType = TypeVar("ResultType", bound=results.Result)


class Client:
    """Calls an Attendant server. Threads may share one client.

    A failure raises the class in `attendant.service.errors` for its status, with the server's
    message, `param` and `code`. A `graph` is a stored graph or its id, a path, a NetworkX graph,
    PyTorch Geometric's `Data`, a dict in the API's JSON, a DataFrame of edges, or
    `(nodes, edges)`. Each of those two is a path or a DataFrame, or for several types a list of
    paths or a dict from each type's name to its table.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        api_key: str | None = None,
        *,
        timeout: float | None = TIMEOUT_S,
        retries: int = 3,
    ) -> None:
        """`api_key` defaults to `ATTENDANT_API_KEY`. `timeout` limits each wait for data."""
        self._transport = Transport(url, authorization(api_key), timeout, retries)

    def models(self) -> list[results.Model]:
        answer = self._transport.json("GET", "/v1/models")
        if not isinstance(answer, dict) or "data" not in answer:
            raise foreign(self._transport.url)
        return [self._parse(results.Model, each) for each in answer["data"]]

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
        files = {role: _file(path) for role, path in paths.items()}
        request = {"data": as_form({"name": name, "replace": replace}), "files": files}
        return self._parse(
            results.Model, self._transport.json("POST", "/v1/models", resend=False, **request)
        )

    def delete_model(self, name: str) -> None:
        """Delete a graph model that was fitted or imported."""
        self._transport.json("DELETE", f"/v1/models/{_path_segment(name)}", resend=False)

    def close(self) -> None:
        self._transport.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def post(self, path: str, body: Mapping[str, object]) -> Any:
        """Post to any route that takes JSON, with the usual retries and errors; return its JSON."""
        return self._transport.json("POST", path, **as_json(body))

    def languages(self) -> list[results.Language]:
        answer = self._transport.json("GET", "/v1/languages")
        return [self._parse(results.Language, each) for each in answer["data"]]

    def translate(
        self,
        text: str | Sequence[str],
        target: str,
        *,
        alternatives: int = 0,
        **fields: Unpack[options.TranslateOptions],
    ) -> results.Translations:
        body = {"text": text, "target": target, "alternatives": alternatives, **fields}
        return self._parse(results.Translations, self.post("/v1/translate", body))

    def translate_stream(
        self, text: str | Sequence[str], target: str, **fields: Unpack[options.TranslateOptions]
    ) -> Iterator[results.Delta]:
        """Yield the translation a sentence at a time. Closing the iterator cancels the rest."""
        body = {"text": text, "target": target, "stream": True, **fields}
        with closing(self._transport.events("/v1/translate", **as_json(body))) as events:
            for event in events:
                yield self._parse(results.Delta, {"text": event.pop("delta", ""), **event})

    def translate_file(
        self,
        path: FilePath,
        target: str,
        *,
        encoding: str | None = None,
        previous: FilePath | None = None,
        lock: Mapping[str, Any] | None = None,
        on_progress: OnProgress = lambda share: None,
        **fields: Unpack[options.TranslateOptions],
    ) -> results.TranslatedFile:
        """Translate a file. Nothing is saved: the result has its `content` and a `filename`.

        With `previous`, an earlier translation, and its `lock`, only what has changed is replaced.
        """
        form = {"target": target, "encoding": encoding, "lock": lock, **fields}
        files = {
            role: _file(each) for role, each in (("file", path), ("previous", previous)) if each
        }
        if len(files["file"][1]) > JOB_BYTES:
            return self._translate_as_job(form, files, on_progress)
        data = as_form({**form, "stream": True})
        with closing(self._transport.events(FILE_ROUTE, data=data, files=files)) as events:
            for event in events:
                if "progress" not in event:
                    return self._parse(results.TranslatedFile, event)
                on_progress(event["progress"])
        raise foreign(self._transport.url)

    def create_glossary(
        self, name: str, source: str, target: str, terms: Mapping[str, str]
    ) -> results.Glossary:
        """Store a glossary. Its `id` is a translation's `glossary_id`."""
        dictionary = {"source": source, "target": target, "terms": dict(terms)}
        body = as_json({"name": name, "dictionaries": [dictionary]})
        answer = self._transport.json("POST", "/v1/glossaries", resend=False, **body)
        return self._parse(results.Glossary, answer)

    def glossaries(self) -> list[results.Glossary]:
        answer = self._transport.json("GET", "/v1/glossaries")
        return [self._parse(results.Glossary, each) for each in answer["data"]]

    def delete_glossary(self, glossary_id: str) -> None:
        self._transport.json("DELETE", f"/v1/glossaries/{_path_segment(glossary_id)}", resend=False)

    def import_memory(self, path: FilePath) -> results.TranslationMemory:
        """Add the units of a TMX file to the translation memory."""
        answer = self._transport.json("POST", MEMORY_ROUTE, files={"file": _file(path)})
        return self._parse(results.TranslationMemory, answer)

    def export_memory(self) -> bytes:
        """The whole translation memory, as TMX."""
        with self._transport.stream("GET", MEMORY_ROUTE) as response:
            return response.read()

    def clear_memory(self) -> None:
        self._transport.json("DELETE", MEMORY_ROUTE)

    def chat(self, messages: Messages, **fields: Unpack[options.ChatOptions]) -> results.Replies:
        return self._replies("/v1/chat/completions", {"messages": _as_messages(messages), **fields})

    def chat_stream(
        self, messages: Messages, **fields: Unpack[options.ChatOptions]
    ) -> Iterator[results.Delta]:
        return self._deltas("/v1/chat/completions", {"messages": _as_messages(messages), **fields})

    def complete(
        self, prompt: str | Sequence[str], **fields: Unpack[options.GenerateOptions]
    ) -> results.Replies:
        return self._replies("/v1/completions", {"prompt": prompt, **fields})

    def complete_stream(
        self, prompt: str | Sequence[str], **fields: Unpack[options.GenerateOptions]
    ) -> Iterator[results.Delta]:
        return self._deltas("/v1/completions", {"prompt": prompt, **fields})

    def tokenize(
        self, prompt: Messages, **fields: Unpack[options.TokenizeOptions]
    ) -> results.Tokens:
        """Tokenize a string as a prompt, or a list of messages as a chat."""
        body = {"prompt" if isinstance(prompt, str) else "messages": prompt, **fields}
        return self._parse(
            results.Tokens, self.post("/tokenize", body | {"return_token_strs": True})
        )

    def detokenize(self, tokens: Sequence[int], **fields: Unpack[options.ModelOptions]) -> str:
        return str(self.post("/detokenize", {"tokens": tokens, **fields})["prompt"])

    def embed(
        self,
        texts: str | Sequence[str],
        *,
        dimensions: int | None = None,
        prompt_name: str | None = None,
        input_type: str | None = None,
        **fields: Unpack[options.EncoderOptions],
    ) -> results.Embeddings:
        body = {"input": texts, "dimensions": dimensions, "encoding_format": "base64", **fields}
        prompt = {"prompt_name": prompt_name, "input_type": input_type}
        answer = self.post("/v1/embeddings", body | prompt)
        packed = (base64.b64decode(entry["embedding"]) for entry in answer.pop("data"))
        vectors = [struct.unpack(f"<{len(data) // 4}f", data) for data in packed]
        return self._parse(results.Embeddings, answer | {"vectors": vectors})

    def classify(
        self,
        texts: str | list[str] | Sequence[tuple[str, str]],
        *,
        top_k: int | None = None,
        **fields: Unpack[options.EncoderOptions],
    ) -> results.Classified:
        """Classify a text, a list of texts, or a list of pairs of texts."""
        items = [
            item if isinstance(item, str) else {"text": item[0], "text_pair": item[1]}
            for item in ([texts] if isinstance(texts, str) else texts)
        ]
        body = {"input": items, "top_k": top_k, **fields}
        return self._parse(results.Classified, self.post("/v1/classify", body))

    def rerank(
        self,
        query: str,
        documents: Sequence[str | Mapping[str, Any]],
        *,
        top_n: int | None = None,
        raw_scores: bool = False,
        return_documents: bool = False,
        **fields: Unpack[options.RerankOptions],
    ) -> results.Reranked:
        body = {"query": query, "documents": documents, "top_n": top_n, **fields}
        form = {"raw_scores": raw_scores, "return_documents": return_documents}
        return self._parse(results.Reranked, self.post("/v1/rerank", body | form))

    def fill_mask(
        self, text: str, *, top_k: int | None = None, **fields: Unpack[options.EncoderOptions]
    ) -> results.Filled:
        body = {"input": text, "top_k": top_k, **fields}
        return self._parse(results.Filled, self.post("/v1/fill-mask", body))

    def entities(
        self, texts: str | Sequence[str], **fields: Unpack[options.EncoderOptions]
    ) -> results.Entities:
        return self._parse(results.Entities, self.post("/v1/entities", {"input": texts, **fields}))

    def answer(
        self, question: str, context: str, **fields: Unpack[options.EncoderOptions]
    ) -> results.Answer:
        body = {"question": question, "context": context, **fields}
        return self._parse(results.Answer, self.post("/v1/answer", body))

    def classify_image(
        self,
        image: FilePath | bytes,
        *,
        top_k: int | None = None,
        **fields: Unpack[options.ModelOptions],
    ) -> results.Classified:
        """Classify an image, given as a path or as the bytes of its file."""
        data = image if isinstance(image, bytes) else Path(image).expanduser().read_bytes()
        request = {"data": as_form({"top_k": top_k, **fields}), "files": {"file": ("image", data)}}
        answer = self._transport.json("POST", "/v1/images/classify", **request)
        return self._parse(results.Classified, answer)

    def attention(
        self,
        text: str,
        target: str | None = None,
        *,
        pair: str | None = None,
        layers: Sequence[int] | None = None,
        heads: Sequence[int] | None = None,
        **fields: Unpack[options.ModelOptions],
    ) -> results.Attention:
        body = {"input": text, "target": target, "pair": pair, "layers": layers, "heads": heads}
        return self._parse(results.Attention, self.post("/v1/attention", {**body, **fields}))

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
                with self._transport.stream("GET", f"{_job_path(job)}/output") as response:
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

    def job(self, job: str | results.Job) -> results.Job:
        return self._parse(results.Job, self._transport.json("GET", _job_path(job)))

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

    def cancel(self, job: str | results.Job) -> results.Job:
        """Cancel a job, or delete the record of one that has ended."""
        answer = self._transport.json("DELETE", _job_path(job), resend=False)
        return self._parse(results.Job, answer)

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

    def _succeeded(
        self, job: str | results.Job, timeout: float | None, on_progress: OnProgress | None
    ) -> results.Job:
        give_up = time.monotonic() + (math.inf if timeout is None else timeout)
        while (job := self.job(job)).status in ("queued", "running"):
            if on_progress:
                on_progress(job.progress)
            if time.monotonic() > give_up:
                raise DeadlineError(f"{job.id} is still {job.status}; wait again, or cancel it")
            time.sleep(POLL_S)
        if job.error:
            raise error_from_json(job.error.model_dump())
        if job.result is None:
            raise UnavailableError("the job was cancelled", code="job_cancelled")
        return job

    def _translate_as_job(
        self, form: Mapping[str, object], files: Mapping[str, object], on_progress: OnProgress
    ) -> results.TranslatedFile:
        data = as_form({**form, "async": True, "output": "json"})
        job = self._parse(
            results.Job, self._transport.json("POST", FILE_ROUTE, data=data, files=files)
        )
        try:
            self._succeeded(job, None, on_progress)
            on_progress(1)
            answer = self._transport.json("GET", f"{_job_path(job)}/output")
            return self._parse(results.TranslatedFile, answer)
        finally:
            with suppress(AttendantError):
                self.cancel(job)

    def _replies(self, path: str, body: Mapping[str, object]) -> results.Replies:
        answer = self.post(path, body)
        choices = list(map(_with_text, answer["choices"]))
        return self._parse(results.Replies, answer | {"choices": choices})

    def _deltas(self, path: str, body: Mapping[str, object]) -> Iterator[results.Delta]:
        calls: dict[int, list[dict[str, Any]]] = defaultdict(list)
        with closing(self._transport.events(path, **as_json({**body, **STREAMED}))) as chunks:
            for chunk in chunks:
                for part in map(_with_text, chunk["choices"] or [{"usage": chunk["usage"]}]):
                    so_far = calls[part.get("index", 0)]
                    _extend_calls(so_far, part.pop("tool_calls"))
                    whole = {"tool_calls": so_far} if part.get("finish_reason") else {}
                    yield self._parse(results.Delta, part | whole)

    def _post_graph(
        self, path: str, graph: object, fields: Mapping[str, Any], resend: bool = True
    ) -> Any:
        """Post a request about a graph: by its id if it is stored, or else as an upload."""
        if stored := _stored_id(graph):
            request = as_json({"graph": stored, **fields})
            return self._transport.json("POST", path, resend=resend, **request)
        with as_upload(graph, fields) as request:
            return self._transport.json("POST", path, resend=resend, **request)

    def _parse(self, kind: type[ResultType], answer: object) -> ResultType:
        try:
            return kind.model_validate(answer)
        except ValidationError:
            raise foreign(self._transport.url) from None


def _file(path: FilePath) -> tuple[str, bytes]:
    return Path(path).name, Path(path).expanduser().read_bytes()


def _as_messages(messages: Messages) -> Sequence[Mapping[str, Any]]:
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages


def _with_text(choice: dict[str, Any]) -> dict[str, Any]:
    """Give a chat's choice the `text` field that a completion's choice has."""
    said = choice.pop("message", None) or choice.pop("delta", {})
    return {
        "text": said.get("content") or "",
        "reasoning": said.get("reasoning_content", ""),
        "tool_calls": said.get("tool_calls", []),
        **choice,
    }


def _extend_calls(calls: list[dict[str, Any]], deltas: Sequence[dict[str, Any]]) -> None:
    for delta in deltas:
        if (index := delta.pop("index")) == len(calls):
            calls.append(delta)
        else:
            calls[index]["function"]["arguments"] += delta["function"]["arguments"]


def _stored_id(graph: object) -> str | None:
    if isinstance(graph, results.StoredGraph):
        return graph.id
    return graph if isinstance(graph, str) and STORED_ID.fullmatch(graph) else None


def _graph_path(graph: Stored) -> str:
    return f"/v1/graphs/{_path_segment(graph if isinstance(graph, str) else graph.id)}"


def _job_path(job: str | results.Job) -> str:
    return f"/v1/jobs/{_path_segment(job if isinstance(job, str) else job.id)}"


def _path_segment(name: str) -> str:
    """Escape a name for a URL's path, dots included, so that it cannot lead to another route."""
    return quote(name, safe="").replace(".", "%2E") or "%20"
