"""How each of the two servers is started, and the search for the peer's best settings."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from attendant.runtime.bundle.files import Device
from attendant.service.serve.network import free_ports
from loadtests.ctranslate2_peer import Batching, batchings
from loadtests.server import ATTENDANT, Server, running
from loadtests.tuning import best_of

SOURCE = "google-t5/t5-small"


def attendant(device: Device = "cpu") -> AbstractContextManager[Server]:
    """With the shipped defaults."""
    return running([ATTENDANT, "serve", "--model", SOURCE, "--device", device], free_ports(1)[0])


@contextmanager
def configured(**settings: object) -> Iterator[Server]:
    """With these keys in the model's config."""
    with TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        config.write_text(json.dumps({"models": {"t5": {"source": SOURCE, **settings}}}))
        with running([ATTENDANT, "serve", "--config", str(config)], free_ports(1)[0]) as server:
            yield server


class Peer(Batching):
    def start(self, device: Device = "cpu") -> AbstractContextManager[Server]:
        command = self.command("loadtests.translation.peer", SOURCE)
        return running([*command, "--device", device], free_ports(1)[0])


def best_peer(clients: int, throughput: Callable[[Peer], float]) -> Peer:
    return best_of((Peer(**vars(batching)) for batching in batchings(clients)), throughput)
