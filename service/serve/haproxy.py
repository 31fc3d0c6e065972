"""The settings of HAProxy, which Ray Serve runs in front of the HTTP replicas.

Where Serve has no setting for a line of HAProxy's config, the line follows the value of another.
"""

import math
import os
from pathlib import Path

from attendant.core.errors import StartupError
from attendant.service.serve.network import free_ports

HARD_STOP = "RAY_SERVE_HAPROXY_HARD_STOP_AFTER_S"
"""HAProxy reloads whenever replicas come or go, and this long after it cuts older connections."""
HARD_STOP_S = 25 * 3600
"""More than the longest recording, which is transcribed in one request."""
SENDING_S = 60
"""How long past the deadline a response may take to reach its client."""
BUFFER_BYTES = 2**16
"""HAProxy can send a request again only if it fits one buffer, with its headers."""
BODY_WAIT_S = 30
SAFE_POSTS = (
    *("/v1/translate", "/v1/translate/file", "/v2/translate", "/translate", "/detect"),
    *("/v1/completions", "/v1/chat/completions", "/v1/responses", "/tokenize", "/detokenize"),
    *("/v1/embeddings", "/v1/rerank", "/v2/rerank", "/v1/classify", "/v1/fill-mask"),
    *("/v1/entities", "/v1/answer", "/v1/attention", "/v1/videos/classify"),
    *("/v1/images/classify", "/v1/images/detect", "/v1/images/complete"),
    *("/v1/audio/transcriptions", "/v1/audio/translations"),
    *("/v1/graphs/classify-nodes", "/v1/graphs/classify", "/v1/graphs/embed"),
    *("/v1/graphs/predict-links", "/v2/languages", "/v2/usage"),
)
"""The routes that change nothing, and so may run twice, like every GET. A file's job is lost with
its replica, so it may be started again too."""


def proxy_settings() -> dict[str, str]:
    """The variables that every node needs."""
    defaults = [
        "conn-failure empty-response",
        # After splicing a request's body, it may miss that the client has left.
        "no option splice-request",
    ]
    backend = [
        "5s check",
        "acl is_safe method GET HEAD",
        f"acl is_safe path {' '.join(SAFE_POSTS)}",
        f"acl is_small req.hdr_val(content-length) lt {BUFFER_BYTES}",
        "http-request disable-l7-retry unless is_safe",
        f"http-request wait-for-body time {BODY_WAIT_S}s if is_safe is_small",
        "default-server",
    ]
    return {
        "RAY_SERVE_ENABLE_HA_PROXY": "1",
        HARD_STOP: str(HARD_STOP_S),
        "RAY_SERVE_HAPROXY_RETRY_ON": "\n    ".join(defaults),
        "RAY_SERVE_HAPROXY_HEALTH_CHECK_INTER": "\n    ".join(backend),
        # It tries three more times, which then leaves some for the proxy that awaits a new replica.
        "RAY_SERVE_HAPROXY_OBSERVE_ERROR_LIMIT": "1",
        "RAY_SERVE_HAPROXY_TUNE_BUFSIZE": str(BUFFER_BYTES),
        "RAY_SERVE_HAPROXY_METRICS_ENABLED": "0",
        "RAY_SERVE_HAPROXY_METRICS_PORT": "0",
    }


def private_proxy_settings(folder: Path) -> dict[str, str]:
    """The variables that give a proxy ports of its own, and its files in `folder`."""
    fallback_http, fallback_grpc = map(str, free_ports(2))
    return {
        "RAY_SERVE_HAPROXY_NBTHREAD": "1",
        "RAY_SERVE_FALLBACK_PROXY_HTTP_PORT": fallback_http,
        "RAY_SERVE_FALLBACK_PROXY_GRPC_PORT": fallback_grpc,
        "RAY_SERVE_HAPROXY_CONFIG_FILE_LOC": str(folder / "haproxy.cfg"),
        "RAY_SERVE_HAPROXY_SOCKET_PATH": str(folder / "admin"),
        "RAY_SERVE_HAPROXY_EXPORTER_SOCKET_PATH": str(folder / "export"),
        "RAY_SERVE_HAPROXY_SERVER_STATE_BASE": str(folder),
        "RAY_SERVE_HAPROXY_SERVER_STATE_FILE": str(folder / "state"),
    }


def hard_stop_for(deadline_s: float) -> str:
    return str(max(HARD_STOP_S, math.ceil(deadline_s) + SENDING_S))


def check_deadline(deadline_s: float) -> None:
    """Refuse a deadline that is longer than this node's HAProxy keeps connections at a reload."""
    if deadline_s >= (hard_stop_s := float(os.environ.get(HARD_STOP, math.inf))):
        raise StartupError(
            f"at an update, this node's proxy would cut requests after {hard_stop_s:g} s, within "
            f"limits.deadline_s; start the nodes with {HARD_STOP}={hard_stop_for(deadline_s)}"
        )
