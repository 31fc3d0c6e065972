"""Run a server as a child process on loopback, for the length of a block."""

import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from attendant.service.cli.serve import RUNS_SLOWLY

ATTENDANT = str(Path(sysconfig.get_path("scripts")) / "attendant")
START_TIMEOUT_S = 600
STOP_TIMEOUT_S = 60


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]
    log: Path

    def processes(self) -> list[psutil.Process]:
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def memory_mb(self) -> float:
        """Of all its processes, with shared pages counted once where the system can tell."""
        total = 0
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
        return total / 2**20


@contextmanager
def running(
    command: Sequence[str],
    port: int,
    environment: Mapping[str, str] | None = None,
    ready: str = "/health/ready",
) -> Iterator[Server]:
    """Yield the server once the path `ready` answers. `command` has to take `--port`."""
    with tempfile.NamedTemporaryFile(prefix="server-", suffix=".log") as log:
        process = subprocess.Popen(
            [*command, "--port", str(port)],
            stdout=log,
            stderr=log,
            env={**os.environ, **(environment or {})},
            start_new_session=True,
        )
        try:
            server = Server(f"http://127.0.0.1:{port}", process, Path(log.name))
            _await_ready(server, ready)
            for line in server.log.read_text(errors="replace").splitlines():
                if RUNS_SLOWLY in line:
                    print(line, file=sys.stderr)
            yield server
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise


def _await_ready(server: Server, path: str) -> None:
    give_up = time.monotonic() + START_TIMEOUT_S
    with httpx.Client(trust_env=False) as client:
        while server.process.poll() is None and time.monotonic() < give_up:
            with suppress(httpx.TransportError):
                if client.get(f"{server.url}{path}").is_success:
                    return
            time.sleep(0.2)
    raise RuntimeError(f"the server did not start:\n{server.log.read_text()}")
