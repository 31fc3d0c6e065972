"""What a private Ray needs, and has no setting for. Each Ray release has to be checked for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

HOST = "127.0.0.1"
AGENT_FLAGS = ("--dashboard_agent_command", "--runtime_env_agent_command")
AGENT_PORTS = (
    *("METRICS_AGENT_PORT_NAME", "METRICS_EXPORT_PORT_NAME"),
    *("DASHBOARD_AGENT_LISTEN_PORT_NAME", "RUNTIME_ENV_AGENT_PORT_NAME"),
)
UNUSED = -1
IDLE_PROCESS = f"sh -c 'exec sleep {2**31 - 1}' sh"
"""It ignores the flags that the raylet adds."""


@contextmanager
def only_needed_processes() -> Iterator[None]:
    """A node that starts in the block has no autoscaler, no dashboard and no agents.

    They add machines, report usage, export Ray's own metrics and install runtime environments.
    """
    from ray import _raylet as raylet
    from ray._private import node, services

    start, ports = services.start_ray_process, [getattr(raylet, name) for name in AGENT_PORTS]

    persist_port = vars(raylet)["persist_port"]

    def start_without_agents(command: list[str], *arguments: Any, **options: Any) -> Any:
        flags = dict(word.split("=", 1) for word in command if "=" in word)
        if agents := [flag for flag in AGENT_FLAGS if flag in flags]:
            # The raylet insists on a process for each, and waits to be told their ports.
            command = [*command, *(f"{flag}={IDLE_PROCESS}" for flag in agents)]
            for port in ports:
                persist_port(flags["--session_dir"], flags["--node_id"], port, UNUSED)
        return start(command, *arguments, **options)

    with (
        patch.object(node.Node, "start_monitor"),
        patch.object(node.Node, "start_api_server"),
        patch.object(services, "start_ray_process", start_without_agents),
    ):
        yield


@contextmanager
def models_beside_proxy(timeout_s: float) -> Iterator[None]:
    """In the block `serve.run` waits for the proxy, not `serve.start`, so both start at once."""
    with (
        patch("ray.serve._private.api.HTTP_PROXY_TIMEOUT", 0),
        patch("ray.serve._private.client.HTTP_PROXY_TIMEOUT", timeout_s),
    ):
        yield


def bind_to_loopback() -> None:
    """A replica's gRPC server and the exporter of HAProxy's metrics would take every interface.

    Ray runs this in each worker, before Serve imports the functions that bind them.
    """
    from ray._common import tls_utils
    from ray._private.authentication import http_token_authentication as metrics

    add_port: Any = tls_utils.add_port_to_grpc_server

    def add_loopback_port(server: Any, address: str) -> Any:
        return add_port(server, address.replace("[::]:", f"{HOST}:"))

    start_exporter = metrics.start_metrics_wsgi_server

    def start_loopback_exporter(
        port: int, app: Any, addr: str = "", reuse_port: bool = False
    ) -> Any:
        return start_exporter(port, app, HOST, reuse_port)

    tls_utils.add_port_to_grpc_server = add_loopback_port
    metrics.start_metrics_wsgi_server = start_loopback_exporter
