"""Users who translate, chat and classify graphs.

locust -f loadtests/mixed/locustfile.py --headless --users 32 --spawn-rate 32 [--rate 10]
"""

import random
from argparse import ArgumentParser

import gevent
from gevent.pool import Group
from locust import FastHttpUser, events, task

from attendant.service.client.transport import authorization
from loadtests.mixed.scenarios import asks
from loadtests.traffic import Ask, is_whole

ASKS = asks("mixed")


@events.init_command_line_parser.add_listener  # type: ignore[untyped-decorator]
def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--rate", type=float, default=0, help="arrivals a second, answered or not; 0: closed loop"
    )
    parser.set_defaults(run_time="60s")


class MixedUser(FastHttpUser):
    host = "http://127.0.0.1:8000"
    default_headers = authorization()
    concurrency = 200

    def on_start(self) -> None:
        self._unanswered = Group()

    @task
    def ask(self) -> None:
        options = self.environment.parsed_options
        if not options.rate:
            self._send(next(ASKS))
            return
        gevent.sleep(random.expovariate(options.rate / options.num_users))
        self._unanswered.spawn(self._send, next(ASKS))

    def on_stop(self) -> None:
        self._unanswered.kill()

    def _send(self, ask: Ask) -> None:
        with self.client.post(
            ask.path, json=ask.body, name=ask.name, catch_response=True
        ) as answer:
            if answer.status_code == 200 and not is_whole(answer.content):
                answer.failure("the stream broke off")
