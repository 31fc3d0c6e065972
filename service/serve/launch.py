"""Run the server, on this machine or on a cluster, until a signal says to stop."""

import asyncio
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import httpx

from attendant.core.errors import StartupError, UnavailableError
from attendant.core.system import release_memory
from attendant.runtime.backends.cuda import count_gpus
from attendant.runtime.bundles import Bundles
from attendant.service.config.keys import Keys
from attendant.service.config.schema import Config
from attendant.service.serve.children import stop_event
from attendant.service.serve.network import is_loopback, url_of
from attendant.service.serve.quiet_ray import START_S, joined_ray, quiet_ray, why_slow
from attendant.service.serve.ray_patches import models_beside_proxy

if TYPE_CHECKING:
    from ray.serve.handle import DeploymentHandle

WATCH_S = 2
FLUSH_S = 0.5
"""How long the proxy gets to pass the last responses on, before it is stopped."""


def launch(config: Config, bundles: Bundles, host: str, on_ready: Callable[[str], object]) -> None:
    """Serve on a private Ray. `on_ready` is called with the server's URL once that answers."""
    with quiet_ray(count_gpus(), config.limits.deadline_s) as ray_runs:
        with models_beside_proxy(START_S):
            replica = _deploy(config, bundles, host)
        release_memory()
        url = url_of(host, config.port)
        _await_ready(url)
        stop = _catch_first_signal()
        on_ready(url)
        while ray_runs() and not stop.wait(WATCH_S):
            pass
        if not ray_runs():
            raise UnavailableError("one of Ray's processes has died, so the server has stopped")
        _stop(replica)


def join(
    config: Config,
    bundles: Bundles,
    address: str,
    on_ready: Callable[[str], object],
    *,
    detach: bool = False,
) -> None:
    """Deploy on a cluster, or update what runs there. Unless `detach`, remove it at a signal."""
    with joined_ray(address):
        from ray import serve

        from attendant.service.serve.application import NAME, serving_address

        replica = _deploy(config, bundles, config.host, on_cluster=True)
        host, port = serving_address()
        url = url_of(host if host != "0.0.0.0" else address.rpartition(":")[0], port)
        stop = _catch_first_signal()
        on_ready(url)
        if not detach:
            stop.wait()
            _stop(replica)
            serve.delete(NAME)


def _deploy(
    config: Config, bundles: Bundles, host: str, *, on_cluster: bool = False
) -> "DeploymentHandle[object]":
    from ray import serve

    from attendant.service.serve.application import NAME, bind

    logging.getLogger("ray.serve").disabled = True  # Its failures arrive as exceptions too.
    quiet = {"log_level": "WARNING", "enable_access_log": False}
    keys = Keys.from_environment() if on_cluster else None
    application = bind(config, bundles, keys, on_cluster=on_cluster)
    if not serve.status().proxies:
        # Serve stops waiting for its proxy, which then goes on starting.
        with _failing_as(f"cannot serve on port {config.port}"), suppress(TimeoutError):
            serve.start(
                proxy_location="HeadOnly" if is_loopback(host) else "EveryNode",
                http_options={"host": host, "port": config.port},
                logging_config=quiet,
            )
        if on_cluster:
            _await_proxy()
    with _failing_as("the models did not load"):
        return serve.run(application, name=NAME)


def _await_proxy() -> None:
    from ray import serve

    give_up = time.monotonic() + START_S
    while "HEALTHY" not in serve.status().proxies.values():
        if time.monotonic() > give_up:
            raise StartupError(f"Ray Serve's proxy did not start in {START_S} s{why_slow()}")
        time.sleep(0.1)


@contextmanager
def _failing_as(problem: str) -> Iterator[None]:
    """Turn Ray's error into a `StartupError` with its cause: the last line of its traceback."""
    from ray.exceptions import RayError

    try:
        yield
    except (RuntimeError, TimeoutError, RayError) as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise StartupError(f"{problem}: {cause}{why_slow()}") from None


def _await_ready(url: str) -> None:
    give_up = time.monotonic() + START_S
    with httpx.Client(trust_env=False) as client:
        while time.monotonic() < give_up:
            with suppress(httpx.TransportError):
                if client.get(f"{url}/health/ready").is_success:
                    return
            time.sleep(0.1)
    raise StartupError(f"the models loaded, but {url} does not answer{why_slow()}")


def _catch_first_signal() -> threading.Event:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return stop_event([signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (not under_nohup)])


def _stop(replica: "DeploymentHandle[object]") -> None:
    with suppress(OSError):  # After SIGHUP, the terminal is gone.
        print("Stopping once running requests finish; Ctrl-C again to stop now", file=sys.stderr)
    asyncio.run(_drain(replica))


async def _drain(replica: "DeploymentHandle[object]") -> None:
    """Each request ends by its own deadline, and a replica that hangs fails its health check."""
    from ray.exceptions import RayError

    with suppress(RayError):
        await replica.broadcast("drain").results_async(return_exceptions=True)
    await asyncio.sleep(FLUSH_S)
