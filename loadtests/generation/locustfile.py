"""Users who chat, and read the replies as they are streamed.

locust -f loadtests/generation/locustfile.py --headless --users 16 --spawn-rate 16

Beside each whole reply, the report has a row for its first token, and one for the gaps after that.
"""

import json
import random
import time
from argparse import ArgumentParser
from collections.abc import Iterator

from locust import HttpUser, events, task

from attendant.service.client.transport import authorization
from loadtests.texts import REQUESTS, TOPICS

FOLLOW_UP = "Tell me more."
TURNS = 3


@events.init_command_line_parser.add_listener  # type: ignore[untyped-decorator]
def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--model", default="", help="default: the first that chats")
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.set_defaults(run_time="60s")


class ChattingUser(HttpUser):
    host = "http://127.0.0.1:8000"

    def on_start(self) -> None:
        self.client.headers.update(authorization())

    @task
    def converse(self) -> None:
        messages = []
        question = random.choice(REQUESTS).format(random.choice(TOPICS))
        for _ in range(random.randint(1, TURNS)):
            messages.append({"role": "user", "content": question})
            messages.append({"role": "assistant", "content": self._reply(messages)})
            question = FOLLOW_UP

    def _reply(self, messages: list[dict[str, str]]) -> str:
        options = self.environment.parsed_options
        body = {"messages": messages, "max_tokens": options.max_tokens, "stream": True}
        body["model"] = options.model or None
        sent = last = time.perf_counter()
        texts: list[str] = []
        with self.client.post(
            "/v1/chat/completions", json=body, name="reply", stream=True, catch_response=True
        ) as response:
            try:
                response.raise_for_status()
                for text in _texts(response.iter_lines(chunk_size=None)):
                    now = time.perf_counter()
                    self._report("between tokens" if texts else "first token", now - last)
                    texts.append(text)
                    last = now
            except OSError as error:
                response.failure(error)
            response.request_meta["response_time"] = (time.perf_counter() - sent) * 1000
        return "".join(texts)

    def _report(self, name: str, seconds: float) -> None:
        self.environment.events.request.fire(
            request_type="SSE", name=name, response_time=seconds * 1000, response_length=0
        )


def _texts(lines: Iterator[bytes]) -> Iterator[str]:
    for line in filter(None, lines):
        if line == b"data: [DONE]":
            return
        event = json.loads(line.removeprefix(b"data: "))
        if "error" in event:
            raise OSError(event["error"]["message"])
        if text := event["choices"][0]["delta"].get("content"):
            yield text
    raise OSError("the stream broke off")
