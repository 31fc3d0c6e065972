"""Serve's own routing loop over replicas that only count their requests, then a real server."""

import asyncio
import math
import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import MISSING, fields

import httpx
import pytest
import yaml
from ray.exceptions import ActorDiedError, ActorUnavailableError
from ray.serve._private.common import DeploymentHandleSource, DeploymentID, RequestMetadata
from ray.serve.request_router import PendingRequest, ReplicaID

from attendant.runtime.chat_template import Conversation
from attendant.service.serve import prefix_router
from attendant.service.serve.network import free_ports
from attendant.service.serve.prefix_router import PrefixRouter, SentBlocks, block_hashes
from attendant.service.serve.remote import RemoteCall
from attendant.service.tasks.generation.request import GenerationRequest
from loadtests.server import ATTENDANT, running

DEPLOYMENT = DeploymentID("model")


def instructions(topic):
    return f"You answer questions on topic {topic}. " + "Be brief, and be kind. " * 10


def chat(*turns):
    return Conversation([{"role": "user", "content": turn} for turn in turns])


def call(prompt, tenant="default", is_retry=False):
    unused = {
        each.name: None
        for each in fields(GenerationRequest)
        if each.default is each.default_factory is MISSING
    }
    request = GenerationRequest(**unused | {"prompts": [prompt]})
    return RemoteCall(request, math.inf, None, tenant, is_retry)


class Replica:
    max_ongoing_requests = 100_000

    def __init__(self, name):
        self.replica_id = ReplicaID(name, DEPLOYMENT)
        self.load, self.failure = 0, None

    async def get_queue_len(self, deadline_s):
        if self.failure:
            raise self.failure
        return self.load


class Ingress:
    """Calls a router as a deployment handle does."""

    def __init__(self, runner, replicas, queue_requests=100):
        self._run = runner.run
        self.router = PrefixRouter(
            DEPLOYMENT, DeploymentHandleSource.REPLICA, use_replica_queue_len_cache=True
        )
        self.router.initialize_state(queue_requests=queue_requests)
        self.scale(replicas)

    def scale(self, replicas):
        async def update():
            self.router.update_replicas(replicas)
            await asyncio.sleep(0.005)  # It probes the new ones.

        self._run(update())

    def send(self, call, stays=False):
        async def route():
            pending = PendingRequest([call], {}, RequestMetadata("id", str(id(call))))
            replica = await self.router._choose_replica_for_request(pending)
            replica.load += stays
            self.router.on_new_queue_len_info(replica.replica_id, replica.load)
            self.router.on_request_routed(pending, replica.replica_id, None)
            return replica

        return self._run(asyncio.wait_for(route(), 10))


@pytest.fixture
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def replicas():
    return [Replica(name) for name in "abcd"]


@pytest.mark.parametrize(
    "prompt",
    [
        lambda start, end: start + end,
        lambda start, end: [*start.encode(), *end.encode()],
        lambda start, end: chat(start, end),
        lambda start, end: Conversation(chat(end).messages, tools=[{"description": start}]),
    ],
    ids=["text", "tokens", "chat", "tools"],
)
def test_routers_agree_on_a_prefix_and_spread_different_ones(runner, replicas, prompt):
    one, other = Ingress(runner, replicas), Ingress(runner, replicas[::-1])
    homes = [one.send(call(prompt(instructions(topic), "Why?"))) for topic in range(24)]
    assert [other.send(call(prompt(instructions(topic), "How?"))) for topic in range(24)] == homes
    assert {*homes} == {*replicas}


def test_tenants_share_no_block():
    assert not {*block_hashes(call(instructions(0), "a"))} & {*block_hashes(call(instructions(0)))}


def test_a_hot_prefix_spills_over_and_fills_a_new_replica(runner, replicas):
    ingress, hot = Ingress(runner, replicas[:3]), call(instructions(0))
    first = [ingress.send(hot, stays=True) for _ in range(60)]
    assert first[0] is first[1] is first[2] is not first[3]
    loads = Counter(first).values()
    assert len(loads) == 3
    assert max(loads) <= 1.25 * min(loads) + 3
    ingress.scale(replicas)
    assert {ingress.send(hot, stays=True) for _ in range(10)} == {replicas[3]}


def test_a_full_queue_is_passed_over(runner, replicas):
    ingress = Ingress(runner, replicas, queue_requests=1)
    assert {ingress.send(call(instructions(0)), stays=True) for _ in replicas} == {*replicas}
    assert ingress.send(call(instructions(0))) in replicas  # Which then answers 429.


def test_a_conversation_stays_where_it_spilled_to(runner, replicas):
    ingress, system = Ingress(runner, replicas), instructions(0)
    (home,) = {ingress.send(call(chat(system, "Hello.")), stays=True) for _ in range(3)}
    turns = [system, "Tell me a story. " * 20]
    spilled_to = ingress.send(call(chat(*turns)))
    home.load = 0
    ingress.router.on_new_queue_len_info(home.replica_id, 0)
    assert ingress.send(call(chat(*turns, "Once.", "Go on."))) is spilled_to is not home
    assert ingress.send(call(chat(system, "Another conversation."))) is home


@pytest.mark.parametrize("failure", [ActorDiedError(), ActorUnavailableError("gone", None)])
def test_a_lost_replicas_prefix_goes_to_another(runner, replicas, failure):
    ingress = Ingress(runner, replicas)
    home = ingress.send(call(instructions(0)))
    home.failure = failure
    ingress.router.on_replica_actor_unavailable(home.replica_id)
    assert ingress.send(call(instructions(0))) is not home


@pytest.mark.parametrize("sent", [call("Hello."), call(instructions(0), is_retry=True)])
def test_a_short_prompt_and_a_retry_prefer_no_replica(runner, replicas, sent):
    ingress = Ingress(runner, replicas[:2])
    assert {ingress.send(sent) for _ in range(40)} == {*replicas[:2]}


def test_the_oldest_prompt_is_forgotten_from_its_end(monkeypatch):
    monkeypatch.setattr(prefix_router, "REMEMBERED_BLOCKS", 4)
    blocks, old, new = SentBlocks(), [b"a", b"b", b"c"], [b"x", b"y"]
    blocks.add(old)
    blocks.add(new)
    assert (blocks.match(old), blocks.match(new)) == (2, 2)


@pytest.mark.thorough
def test_two_replicas_serve_each_prefix_from_the_cache_and_outlast_a_loss(llama_int8, tmp_path):
    deployment = {"min_replicas": 2, "num_cpus": 0}
    model = {"source": str(llama_int8.folder), "threads": 1, "deployment": deployment}
    (config := tmp_path / "attendant.yaml").write_text(yaml.safe_dump({"models": {"m": model}}))

    def cached_tokens(topic, question, max_tokens=1):
        messages = [
            {"role": "system", "content": instructions(topic)},
            {"role": "user", "content": f"Question {question}?"},
        ]
        body = {"model": "m", "messages": messages, "max_tokens": max_tokens}
        body["min_tokens"] = max_tokens
        answer = httpx.post(f"{server.url}/v1/chat/completions", json=body, timeout=90)
        return answer.raise_for_status().json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    with running([ATTENDANT, "serve", "--config", config], *free_ports(1)) as server:
        rounds = [[cached_tokens(topic, turn) for topic in range(30)] for turn in range(2)]
        print(f"Cached tokens in each round: {[*map(sum, rounds)]}; misses: {rounds[1].count(0)}")
        assert not any(rounds[0])
        assert all(rounds[1])

        cached_tokens("hot", 0)
        with ThreadPoolExecutor(12) as pool:
            burst = list(pool.map(lambda turn: cached_tokens("hot", turn, 200), range(12)))
        assert 0 in burst, "no request reached the replica that lacks the prefix"

        lost, _ = (each for each in server.processes() if "model-m" in " ".join(each.cmdline()))
        os.kill(lost.pid, signal.SIGKILL)
        after = [cached_tokens(topic, 2) for topic in range(30)]
        assert 0 < after.count(0) < len(after)
