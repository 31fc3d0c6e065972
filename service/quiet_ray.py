"""The one way in which this project starts Ray.

Left to its defaults, Ray probes cloud metadata addresses, even with usage statistics off, and
listens on every interface.
"""

import logging
import os
import secrets
import signal
import site
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from attendant.service.children import Children
from attendant.service.home import attendant_home
from attendant.service.network import free_ports

VITAL_PROCESSES = {"gcs_server", "raylet"}
CHATTER = (
    r"Throughput optimized|^  • |^$|RayDeprecationWarning|get_actor_id|actor_id\.is_nil"
    r"|from HAProxy on other nodes"
)
"""What Serve's controller prints at every start, whatever its log level."""


def quiet_environment(folder: Path) -> dict[str, str]:
    """The variables that Ray's processes need. Makes their home directory in `folder`."""
    home = folder / "home"
    home.mkdir()
    # Ray takes this file for a cluster's config, and then asks no cloud where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return {
        "HOME": str(home),
        # What would otherwise move with HOME.
        "ATTENDANT_HOME": str(attendant_home()),
        "HF_HOME": str(Path(os.environ.get("HF_HOME") or user_cache / "huggingface").expanduser()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Loopback only, on Linux too.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def serve_environment(folder: Path) -> dict[str, str]:
    """Ray Serve's cheap request path, on ports and files that no other server here uses."""
    variables = {
        "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
        "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "attendant.service.http.headers.middlewares",
        # That path would turn a replica's standard error into lines below our log level.
        "RAY_SERVE_LOG_TO_STDERR": "1",
        # At its default of 0.1 s, the idle controller takes 4% of a core.
        "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.4",
        "RAY_DEDUP_LOGS_SKIP_REGEX": CHATTER,
        "TOKENIZERS_PARALLELISM": "false",
        "OPENBLAS_NUM_THREADS": "1",
        # Ray would run the replica at niceness 15, with little room below it for fits.
        "RAY_worker_niceness": "0",
        # Arrow's own allocator keeps freed memory, and reserves gigabytes against a worker's cap.
        "ARROW_DEFAULT_MEMORY_POOL": "system",
    }
    if sys.platform != "linux":
        return variables | {"RAY_SERVE_ENABLE_DIRECT_INGRESS": "0"}
    fallback_http, fallback_grpc = map(str, free_ports(2))
    return variables | {
        "RAY_SERVE_ENABLE_HA_PROXY": "1",
        "RAY_SERVE_HAPROXY_NBTHREAD": "1",
        # After splicing a request's body, HAProxy may miss that its client has left, and the work
        # would go on. Serve has no setting for splicing, so the line follows Serve's own default.
        "RAY_SERVE_HAPROXY_RETRY_ON": "conn-failure\n    no option splice-request",
        "RAY_SERVE_HAPROXY_METRICS_ENABLED": "0",
        "RAY_SERVE_HAPROXY_METRICS_PORT": "0",
        "RAY_SERVE_FALLBACK_PROXY_HTTP_PORT": fallback_http,
        "RAY_SERVE_FALLBACK_PROXY_GRPC_PORT": fallback_grpc,
        "RAY_SERVE_HAPROXY_CONFIG_FILE_LOC": str(folder / "haproxy.cfg"),
        "RAY_SERVE_HAPROXY_SOCKET_PATH": str(folder / "admin"),
        "RAY_SERVE_HAPROXY_EXPORTER_SOCKET_PATH": str(folder / "export"),
        "RAY_SERVE_HAPROXY_SERVER_STATE_BASE": str(folder),
        "RAY_SERVE_HAPROXY_SERVER_STATE_FILE": str(folder / "state"),
    }


@contextmanager
def quiet_ray() -> Iterator[Callable[[], bool]]:
    """Run a private Ray on loopback for the length of the block, and leave nothing behind.

    Yields a function that tells whether Ray still runs.
    """
    if "ray" in sys.modules:
        raise RuntimeError("Ray reads its settings on import: import it only inside quiet_ray()")
    before, children = dict(os.environ), Children()
    # Not in TMPDIR: Ray's sockets lie up to 70 characters below, and their paths end at 107.
    with tempfile.TemporaryDirectory(prefix="attendant-", dir="/tmp") as folder:
        os.environ.update(quiet_environment(Path(folder)) | serve_environment(Path(folder)))
        import ray

        try:
            with _stop_signals_blocked():
                ray.init(
                    address="local",
                    include_dashboard=False,
                    num_gpus=0,
                    object_store_memory=100 * 2**20,
                    logging_level=logging.ERROR,
                    _temp_dir=folder,
                )
            yield lambda: children.names() >= VITAL_PROCESSES
        finally:
            try:
                if children.names() >= VITAL_PROCESSES:  # Or else it would wait for them.
                    ray.shutdown()
            finally:
                children.kill()
                # A reload of HAProxy may have begun, and lost its parent, since we last looked.
                children.adopt("haproxy", folder)
                children.kill()
                os.environ.clear()
                os.environ.update(before)


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """Processes started meanwhile keep the mask, and so outlast a signal to our whole group."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGHUP})
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        # Ray puts in a handler of its own, which ends this process without any cleaning up.
        signal.signal(signal.SIGTERM, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
