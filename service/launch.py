"""Run the server on this machine, until a signal says to stop."""

import asyncio
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import httpx

from attendant.service.bundles import Bundles
from attendant.service.config import Config
from attendant.service.errors import StartupError, UnavailableError
from attendant.service.network import url_of
from attendant.service.quiet_ray import quiet_ray

if TYPE_CHECKING:
    from ray.serve.handle import DeploymentHandle

ROUTING_TIMEOUT_S = 60
WATCH_S = 2
FLUSH_S = 0.5
"""For the proxy to pass the last answers on."""


def launch(config: Config, bundles: Bundles, host: str, on_ready: Callable[[str], object]) -> None:
    """`on_ready` is given the server's URL once that answers."""
    with quiet_ray() as ray_runs:
        replica = _deploy(config, bundles, host)
        url = url_of(host, config.port)
        _await_ready(url)
        stop = _catch_first_signal()
        on_ready(url)
        while ray_runs() and not stop.wait(WATCH_S):
            pass
        if not ray_runs():
            raise UnavailableError("one of Ray's processes has died, so the server has stopped")
        with suppress(OSError):  # After SIGHUP, the terminal is gone.
            print(
                "Stopping once running requests finish; Ctrl-C again to stop now", file=sys.stderr
            )
        asyncio.run(_drain(replica, config.limits.deadline_s + WATCH_S))


def _deploy(config: Config, bundles: Bundles, host: str) -> "DeploymentHandle[object]":
    from ray import serve

    from attendant.service.app import bind

    logging.getLogger("ray.serve").disabled = True  # Its failures arrive as exceptions too.
    quiet = {"log_level": "WARNING", "enable_access_log": False}
    serve.start(http_options={"host": host, "port": config.port}, logging_config=quiet)
    try:
        return serve.run(bind(config, bundles), name="attendant")
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1]
        raise StartupError(f"the models did not load: {cause}") from None


def _await_ready(url: str) -> None:
    give_up = time.monotonic() + ROUTING_TIMEOUT_S
    with httpx.Client(trust_env=False) as client:
        while time.monotonic() < give_up:
            with suppress(httpx.TransportError):
                if client.get(f"{url}/health/ready").is_success:
                    return
            time.sleep(0.1)
    raise StartupError(f"the models loaded, but {url} does not answer")


def _catch_first_signal() -> threading.Event:
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    signal.signal(signal.SIGINT, on_signal)
    signal.signal(signal.SIGTERM, on_signal)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        signal.signal(signal.SIGHUP, on_signal)
    return stop


async def _drain(replica: "DeploymentHandle[object]", timeout_s: float) -> None:
    from ray.exceptions import RayError

    with suppress(RayError, TimeoutError):
        async with asyncio.timeout(timeout_s):
            await replica.drain.remote()
    await asyncio.sleep(FLUSH_S)
