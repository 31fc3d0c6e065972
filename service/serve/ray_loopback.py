"""Keep to loopback the two ports for which Ray has no setting.

A replica's gRPC server and the exporter of HAProxy's metrics have every interface written into
their calls. Ray runs this hook in each worker before Serve imports the functions that bind them.
"""

from typing import Any

HOST = "127.0.0.1"


def bind_to_loopback() -> None:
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
