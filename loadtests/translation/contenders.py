"""How each of the two servers is started, and the search for the peer's best settings."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from attendant.service.cores import usable_cores
from attendant.service.home import attendant_home
from attendant.service.network import free_ports
from loadtests.server import ATTENDANT, Server, running

SOURCE = "google-t5/t5-small"
BATCH_SIZES = (4, 8, 16, 32)
FINALISTS = 3


def attendant() -> AbstractContextManager[Server]:
    """With the shipped defaults."""
    return running([ATTENDANT, "serve", "--model", SOURCE], free_ports(1)[0])


@dataclass(frozen=True)
class Peer:
    workers: int
    threads: int
    batch: int
    wait_ms: int

    def __str__(self) -> str:
        return (
            f"workers {self.workers}, threads {self.threads}, "
            f"batch {self.batch}, wait {self.wait_ms} ms"
        )

    def start(self) -> AbstractContextManager[Server]:
        command = [sys.executable, "-m", "loadtests.translation.peer", str(_converted())]
        command += [f"--{name.replace('_', '-')}={value}" for name, value in vars(self).items()]
        return running(command, free_ports(1)[0])


def best_peer(clients: int, throughput: Callable[[Peer], float]) -> Peer:
    """Try every setting once, and the best few again, since one short run is noisy."""

    def attempt(peer: Peer) -> float:
        rate = throughput(peer)
        print(f"  trying the peer with {peer}: {rate:.1f} requests/s", file=sys.stderr)
        return rate

    rates = {peer: attempt(peer) for peer in _settings(clients)}
    finalists = sorted(rates, key=rates.__getitem__)[-FINALISTS:]
    return max(finalists, key=lambda peer: rates[peer] + attempt(peer))


def _settings(clients: int) -> Iterator[Peer]:
    cores = usable_cores()
    for threads in (count for count in range(1, cores + 1) if cores % count == 0):
        if clients == 1:
            yield Peer(1, threads, 1, 0)
            continue
        workers = cores // threads
        for batch in (size for size in BATCH_SIZES if size * workers <= max(clients, 4 * workers)):
            # Waiting helps only where a batch needs the clients that were just answered.
            yield Peer(workers, threads, batch, 5 if 2 * batch * workers > clients else 0)


def _converted() -> Path:
    folder = attendant_home() / "peers" / "ctranslate2-t5-small-int8"
    if not (folder / "tokenizer.json").exists():
        from ctranslate2.converters import TransformersConverter
        from huggingface_hub import hf_hub_download

        TransformersConverter(SOURCE).convert(str(folder), quantization="int8", force=True)
        shutil.copy(hf_hub_download(SOURCE, "tokenizer.json"), folder)
    return folder
