"""Users of the model `citations`: small graphs of their own, and nodes of a stored one.

locust -f loadtests/graphs/locustfile.py --headless --users 32 --spawn-rate 32
"""

import random
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from locust import FastHttpUser, events, task
from locust.env import Environment

from attendant.graphs.example import PAPERS, write_example
from attendant.service.client.transport import authorization
from loadtests.texts import SMALL_NODES, TITLES, small_graph

HOST = "http://127.0.0.1:8000"


@events.init_command_line_parser.add_listener  # type: ignore[untyped-decorator]
def add_options(parser: ArgumentParser) -> None:
    parser.set_defaults(run_time="60s")


@events.test_start.add_listener  # type: ignore[untyped-decorator]
def store_example(environment: Environment) -> None:
    with TemporaryDirectory() as folder:
        nodes, edges = (file.read_bytes() for file in write_example(Path(folder)))
    stored = httpx.post(
        f"{environment.host or HOST}/v1/graphs",
        files={"nodes": nodes, "edges": edges},
        headers=authorization(),
    )
    GraphUser.stored = stored.raise_for_status().json()["id"]


@events.test_stop.add_listener  # type: ignore[untyped-decorator]
def delete_example(environment: Environment) -> None:
    httpx.delete(
        f"{environment.host or HOST}/v1/graphs/{GraphUser.stored}", headers=authorization()
    )


class GraphUser(FastHttpUser):
    host = HOST
    default_headers = authorization()
    stored = ""

    @task(4)
    def small_graph(self) -> None:
        self._classify("small graph", SMALL_NODES, graph=small_graph(random.Random()))

    @task(4)
    def stored_node(self) -> None:
        self._classify("stored node", 1, graph=self.stored, node_ids=[_paper()])

    @task(2)
    def new_node(self) -> None:
        add = {
            "nodes": [{"id": "new", "title": random.choice(TITLES)}],
            "edges": [["new", _paper()]],
        }
        self._classify("new node", 1, graph=self.stored, node_ids=["new"], add=add)

    def _classify(self, name: str, count: int, **fields: object) -> None:
        body = {"model": "citations", **fields}
        with self.rest("POST", "/v1/graphs/classify-nodes", json=body, name=name) as response:
            if response.status_code == 200 and len(response.js["predictions"]) != count:
                response.failure("the wrong number of predictions")


def _paper() -> str:
    return f"p{random.randrange(PAPERS)}"
