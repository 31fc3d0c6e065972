"""The calls to encoders, and for attention."""

import base64
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from attendant.service.client import results
from attendant.service.client.base import Calls, as_form
from attendant.service.client.options import Encoding, Named


class EncoderCalls(Calls):
    def embed(
        self,
        texts: str | Sequence[str],
        *,
        dimensions: int | None = None,
        prompt_name: str | None = None,
        input_type: str | None = None,
        **options: Unpack[Encoding],
    ) -> results.Embeddings:
        body = {"input": texts, "dimensions": dimensions, "encoding_format": "base64", **options}
        prompt = {"prompt_name": prompt_name, "input_type": input_type}
        answer = self.post("/v1/embeddings", body | prompt)
        packed = (base64.b64decode(entry["embedding"]) for entry in answer.pop("data"))
        vectors = [struct.unpack(f"<{len(data) // 4}f", data) for data in packed]
        return self._read(results.Embeddings, answer | {"vectors": vectors})

    def classify(
        self,
        texts: str | list[str] | Sequence[tuple[str, str]],
        *,
        top_k: int | None = None,
        **options: Unpack[Encoding],
    ) -> results.Classified:
        """A text, a list of texts, or a list of pairs."""
        items = [
            item if isinstance(item, str) else {"text": item[0], "text_pair": item[1]}
            for item in ([texts] if isinstance(texts, str) else texts)
        ]
        body = {"input": items, "top_k": top_k, **options}
        return self._read(results.Classified, self.post("/v1/classify", body))

    def rerank(
        self,
        query: str,
        documents: Sequence[str],
        *,
        top_n: int | None = None,
        raw_scores: bool = False,
        return_documents: bool = False,
        **options: Unpack[Encoding],
    ) -> results.Reranked:
        body = {"query": query, "documents": documents, "top_n": top_n, **options}
        form = {"raw_scores": raw_scores, "return_documents": return_documents}
        return self._read(results.Reranked, self.post("/v1/rerank", body | form))

    def fill_mask(
        self, text: str, *, top_k: int | None = None, **options: Unpack[Encoding]
    ) -> results.Filled:
        body = {"input": text, "top_k": top_k, **options}
        return self._read(results.Filled, self.post("/v1/fill-mask", body))

    def entities(self, texts: str | Sequence[str], **options: Unpack[Encoding]) -> results.Entities:
        return self._read(results.Entities, self.post("/v1/entities", {"input": texts, **options}))

    def answer(self, question: str, context: str, **options: Unpack[Encoding]) -> results.Answer:
        body = {"question": question, "context": context, **options}
        return self._read(results.Answer, self.post("/v1/answer", body))

    def classify_image(
        self,
        image: str | os.PathLike[str] | bytes,
        *,
        top_k: int | None = None,
        **options: Unpack[Named],
    ) -> results.Classified:
        """A file's path, or its bytes."""
        data = image if isinstance(image, bytes) else Path(image).expanduser().read_bytes()
        request = {"data": as_form({"top_k": top_k, **options}), "files": {"file": ("image", data)}}
        answer = self._transport.json("POST", "/v1/images/classify", **request)
        return self._read(results.Classified, answer)

    def attention(
        self,
        text: str,
        target: str | None = None,
        *,
        pair: str | None = None,
        layers: Sequence[int] | None = None,
        heads: Sequence[int] | None = None,
        **options: Unpack[Named],
    ) -> results.Attention:
        body = {"input": text, "target": target, "pair": pair, "layers": layers, "heads": heads}
        return self._read(results.Attention, self.post("/v1/attention", {**body, **options}))
