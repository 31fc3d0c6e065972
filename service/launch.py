"""Run the server on this machine."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import httpx

from attendant.export.bundle import Bundle
from attendant.service.config import Config
from attendant.service.errors import StartupError
from attendant.service.network import url_of
from attendant.service.quiet_ray import quiet_ray

if TYPE_CHECKING:
    from ray.serve.handle import DeploymentHandle

ROUTING_TIMEOUT_S = 60
SPARE_S = 2
FLUSH_S = 0.5
"""For the proxy to pass the last answers on."""


@contextmanager
def serving(config: Config, bundles: Mapping[str, Bundle], host: str) -> Iterator[str]:
    """Yield the URL of a server that answers. Leaving the block lets running requests finish."""
    with quiet_ray():
        from ray import serve

        from attendant.service.app import bind

        quiet = {"log_level": "WARNING", "enable_access_log": False}
        logging.getLogger("ray.serve").disabled = True  # Its failures arrive as exceptions too.
        serve.start(http_options={"host": host, "port": config.port}, logging_config=quiet)
        try:
            replica = serve.run(bind(config, bundles), name="attendant")
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise StartupError(f"the models did not load: {cause}") from None
        url = url_of(host, config.port)
        _await_ready(url)
        yield url
        if _is_ready(url):  # A signal to the whole process group may have ended Ray already.
            asyncio.run(_drain(replica, config.limits.deadline_s))


async def _drain(replica: "DeploymentHandle[object]", deadline_s: float) -> None:
    from ray.exceptions import RayError

    with suppress(RayError, TimeoutError):
        async with asyncio.timeout(deadline_s + SPARE_S):
            await replica.drain.remote()
    await asyncio.sleep(FLUSH_S)


def _is_ready(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health/ready", trust_env=False).is_success
    except httpx.TransportError:
        return False


def _await_ready(url: str) -> None:
    give_up = time.monotonic() + ROUTING_TIMEOUT_S
    while not _is_ready(url):
        if time.monotonic() > give_up:
            raise StartupError(f"the models loaded, but {url} does not answer")
        time.sleep(0.1)
