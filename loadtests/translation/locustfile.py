"""Users who translate: mostly one sentence, now and then a paragraph.

locust -f loadtests/translation/locustfile.py --headless --users 32 --spawn-rate 32
"""

import random
from argparse import ArgumentParser
from functools import cache
from pathlib import Path

from locust import FastHttpUser, events, task

from attendant.service.client.transport import authorization
from loadtests.texts import SENTENCES

PARAGRAPH_SENTENCES = 8


@events.init_command_line_parser.add_listener  # type: ignore[untyped-decorator]
def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--sentences", default="", help="a UTF-8 file of one sentence a line")
    parser.add_argument("--target", default="de", help="the language to translate into")
    parser.add_argument("--beam-size", type=int, default=4)
    parser.set_defaults(run_time="60s")


@cache
def read_sentences(file: str) -> list[str]:
    lines = Path(file).read_text(encoding="utf-8-sig").splitlines() if file else SENTENCES
    return [line for line in lines if line.strip()]


class TranslatingUser(FastHttpUser):
    host = "http://127.0.0.1:8000"
    default_headers = authorization()

    @task(9)
    def sentence(self) -> None:
        self._translate("sentence", 1)

    @task(1)
    def paragraph(self) -> None:
        self._translate("paragraph", PARAGRAPH_SENTENCES)

    def _translate(self, name: str, count: int) -> None:
        options = self.environment.parsed_options
        text = " ".join(random.choices(read_sentences(options.sentences), k=count))
        body = {"text": text, "target": options.target, "beam_size": options.beam_size}
        with self.rest("POST", "/v1/translate", json=body, name=name) as response:
            if response.status_code == 200 and not response.js["translations"][0]["text"]:
                response.failure("an empty translation")
