"""The `Client` class, with one method for each route of the API. Those for text are here."""

import base64
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, Unpack

from attendant.core.errors import (
    AttendantError,
)
from attendant.service.client import options, results
from attendant.service.client.base import FilePath, OnProgress, job_path, named_file, path_segment
from attendant.service.client.bodies import as_form, as_json
from attendant.service.client.graphs import GraphMethods
from attendant.service.client.media import MediaMethods
from attendant.service.client.transport import foreign

JOB_BYTES = 4000
"""A larger file is translated as a job, which no deadline cuts."""
FILE_ROUTE, MEMORY_ROUTE = "/v1/translate/file", "/v1/translation-memory"
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}

Messages = str | Sequence[Mapping[str, Any]]
"""A chat's messages. A string is one message from the user."""


class Client(GraphMethods, MediaMethods):
    """Calls an Attendant server. Threads may share one client.

    A failure raises the class in `attendant.service.errors` for its status, with the server's
    message, `param` and `code`. A `graph` is a stored graph or its id, a path, a NetworkX graph,
    PyTorch Geometric's `Data`, a dict in the API's JSON, a DataFrame of edges, or
    `(nodes, edges)`. Each of those two is a path or a DataFrame, or for several types a list of
    paths or a dict from each type's name to its table.
    """

    def models(self) -> list[results.Model]:
        answer = self._transport.json("GET", "/v1/models")
        if not isinstance(answer, dict) or "data" not in answer:
            raise foreign(self._transport.url)
        return [self._parse(results.Model, each) for each in answer["data"]]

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
            role: named_file(each)
            for role, each in (("file", path), ("previous", previous))
            if each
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
        self._transport.json("DELETE", f"/v1/glossaries/{path_segment(glossary_id)}", resend=False)

    def import_memory(self, path: FilePath) -> results.TranslationMemory:
        """Add the units of a TMX file to the translation memory."""
        answer = self._transport.json("POST", MEMORY_ROUTE, files={"file": named_file(path)})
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
            answer = self._transport.json("GET", f"{job_path(job)}/output")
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
