"""The calls that translate and generate."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Unpack

from attendant.service.client import results
from attendant.service.client.base import Calls, as_form, as_json
from attendant.service.client.options import Generating, Translating
from attendant.service.client.transport import foreign

Messages = str | Sequence[Mapping[str, str]]
"""A string is a user's one message."""
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


class TextCalls(Calls):
    def languages(self) -> list[results.Language]:
        answer = self._transport.json("GET", "/v1/languages")
        return [self._read(results.Language, each) for each in answer["data"]]

    def translate(
        self,
        text: str | Sequence[str],
        target: str,
        *,
        alternatives: int = 0,
        **options: Unpack[Translating],
    ) -> results.Translations:
        body = {"text": text, "target": target, "alternatives": alternatives, **options}
        return self._read(results.Translations, self.post("/v1/translate", body))

    def translate_stream(
        self, text: str | Sequence[str], target: str, **options: Unpack[Translating]
    ) -> Iterator[results.Delta]:
        """A sentence at a time. Closing the iterator cancels the rest."""
        body = {"text": text, "target": target, "stream": True, **options}
        with closing(self._transport.events("/v1/translate", **as_json(body))) as events:
            for event in events:
                yield self._read(results.Delta, {"text": event.pop("delta", ""), **event})

    def translate_file(
        self,
        path: str | os.PathLike[str],
        target: str,
        *,
        encoding: str | None = None,
        on_progress: Callable[[float], object] = lambda share: None,
        **options: Unpack[Translating],
    ) -> results.TranslatedFile:
        """Nothing is written: the result has the `content`, and a `filename` for it."""
        fields = as_form({"target": target, "encoding": encoding, "stream": True, **options})
        file = Path(path).expanduser()
        files = {"file": (file.name, file.read_bytes())}
        with closing(
            self._transport.events("/v1/translate/file", data=fields, files=files)
        ) as events:
            for event in events:
                if "progress" not in event:
                    return self._read(results.TranslatedFile, event)
                on_progress(event["progress"])
        raise foreign(self._transport.url)

    def chat(self, messages: Messages, **options: Unpack[Generating]) -> results.Replies:
        return self._replies("/v1/chat/completions", {"messages": _listed(messages), **options})

    def chat_stream(
        self, messages: Messages, **options: Unpack[Generating]
    ) -> Iterator[results.Delta]:
        return self._deltas("/v1/chat/completions", {"messages": _listed(messages), **options})

    def complete(
        self, prompt: str | Sequence[str], **options: Unpack[Generating]
    ) -> results.Replies:
        return self._replies("/v1/completions", {"prompt": prompt, **options})

    def complete_stream(
        self, prompt: str | Sequence[str], **options: Unpack[Generating]
    ) -> Iterator[results.Delta]:
        return self._deltas("/v1/completions", {"prompt": prompt, **options})

    def _replies(self, path: str, body: Mapping[str, object]) -> results.Replies:
        answer = self.post(path, body)
        choices = list(map(_with_text, answer["choices"]))
        return self._read(results.Replies, answer | {"choices": choices})

    def _deltas(self, path: str, body: Mapping[str, object]) -> Iterator[results.Delta]:
        with closing(self._transport.events(path, **as_json({**body, **STREAMED}))) as chunks:
            for chunk in chunks:
                for part in map(_with_text, chunk["choices"] or [{"usage": chunk["usage"]}]):
                    yield self._read(results.Delta, part)


def _listed(messages: Messages) -> Sequence[Mapping[str, str]]:
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages


def _with_text(choice: dict[str, Any]) -> dict[str, Any]:
    """A chat's choice in the shape of a completion's."""
    said = choice.pop("message", None) or choice.pop("delta", {})
    return {"text": said.get("content", ""), **choice}
