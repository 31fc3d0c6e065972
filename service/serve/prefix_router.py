"""Prefix-aware routing: a request goes to the replica whose prefix cache is likely to serve it.

Each HTTP replica has a router of its own, which remembers where it has sent each prefix. Rendezvous
hashing places the rest, so the routers agree without talking to each other.
"""

import random
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from hashlib import blake2b
from itertools import takewhile
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from attendant.service.serve.remote import RemoteCall

BLOCK_CHARS = 128
"""Prompts that share less than this seldom share a block of the prefix cache."""
MAX_PREFIX_CHARS = 2**16
REMEMBERED_BLOCKS = 2**14
LOAD_FACTOR = 1.25
LOAD_SLACK = 2
"""A replica is passed over if it has more than `LOAD_FACTOR * least + LOAD_SLACK` requests."""


def block_hashes(call: RemoteCall) -> list[bytes]:
    """A hash for each whole block of the prompt, which covers the tenant and all earlier blocks."""
    text = call.request.routing_text()[:MAX_PREFIX_CHARS]
    running, hashes = blake2b(repr(call.tenant).encode(), digest_size=8), []
    for end in range(BLOCK_CHARS, len(text) + 1, BLOCK_CHARS):
        running.update(text[end - BLOCK_CHARS : end].encode(errors="surrogatepass"))
        hashes.append(running.digest())
    return hashes


class SentBlocks:
    """The blocks that were last sent to one replica: an estimate of its prefix cache."""

    def __init__(self) -> None:
        self._hashes: OrderedDict[bytes, None] = OrderedDict()

    def match(self, hashes: Sequence[bytes]) -> int:
        """How many of a prompt's first blocks are here."""
        return len(list(takewhile(self._hashes.__contains__, hashes)))

    def add(self, hashes: Sequence[bytes]) -> None:
        for key in reversed(hashes):  # So that a prompt's end is forgotten before its start.
            self._hashes[key] = None
            self._hashes.move_to_end(key)
        while len(self._hashes) > REMEMBERED_BLOCKS:
            self._hashes.popitem(last=False)


class PrefixRouter(RequestRouter):
    """Prefers the longest matching prefix, among the replicas that are not much busier than any."""

    def initialize_state(self, **options: Any) -> None:
        self._queue_requests: int = options["queue_requests"]
        self._sent: defaultdict[ReplicaID, SentBlocks] = defaultdict(SentBlocks)

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        """Ranks of replicas. Serve takes the least busy one of the first rank that answers."""
        two_choices = random.sample(candidate_replicas, min(len(candidate_replicas), 2))
        if pending_request is None:
            return [two_choices]
        pending_request.routing_context.should_backoff = True
        (call,) = pending_request.args
        # The prefix would lead a retry back to the replica that has just failed it.
        hashes = [] if call.is_retry else block_hashes(call)
        if not hashes or not (with_room := self._with_room(candidate_replicas)):
            return [two_choices]
        return [[max(with_room, key=lambda each: self._affinity(each, hashes))], two_choices]

    def on_request_routed(
        self, pending_request: PendingRequest, replica_id: ReplicaID, result: object
    ) -> None:
        self._sent[replica_id].add(block_hashes(*pending_request.args))

    def update_replicas(self, replicas: list[RunningReplica]) -> None:
        super().update_replicas(replicas)
        for gone in self._sent.keys() - self.curr_replicas.keys():
            del self._sent[gone]

    def _with_room(self, replicas: Sequence[RunningReplica]) -> list[RunningReplica]:
        # Serve forgets the load of a replica that has had no request for a while.
        loads = [self.replica_queue_len_cache.get(each.replica_id) or 0 for each in replicas]
        most = min(LOAD_FACTOR * min(loads) + LOAD_SLACK, self._queue_requests - 1)
        return [each for each, load in zip(replicas, loads, strict=True) if load <= most]

    def _affinity(self, replica: RunningReplica, hashes: Sequence[bytes]) -> tuple[int, bytes]:
        rendezvous = blake2b(hashes[0] + replica.replica_id.unique_id.encode()).digest()
        return self._sent[replica.replica_id].match(hashes), rendezvous
