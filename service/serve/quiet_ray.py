"""The one place that says how this project starts Ray, or joins it.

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

from attendant.core.errors import StartupError, first_line
from attendant.core.system import attendant_home
from attendant.service.serve.children import Children, watchdog
from attendant.service.serve.haproxy import (
    HARD_STOP,
    hard_stop_for,
    private_proxy_settings,
    proxy_settings,
)
from attendant.service.serve.ray_patches import only_needed_processes

VITAL_PROCESSES = {"gcs_server", "raylet"}
CHATTER = (
    r"Throughput optimized|^  • |^$|RayDeprecationWarning|get_actor_id|actor_id\.is_nil"
    r"|from HAProxy on other nodes"
)
"""What Serve's controller prints at every start, whatever its log level."""
LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # It works on Linux too.
    # What `worker_process_setup_hook` sets. As a variable, it reaches Serve's own actors too.
    "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": (
        "attendant.service.serve.ray_patches.bind_to_loopback"
    ),
}
PRIVATE = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would install everything again.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
}
START_S = 300
"""How long each of Ray's processes may take to start. Ray's 15 s is short on a busy machine."""
TOKEN_SOURCES = ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")


def quiet_environment(folder: Path) -> dict[str, str]:
    """The variables that a private Ray's processes need. Makes their home directory in `folder`."""
    return _without_probes(folder / "home") | LOOPBACK | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}


def serve_environment(folder: Path) -> dict[str, str]:
    """The variables for Serve's fast request path, with ports and files of this server's own."""
    variables = _serve_settings() | {
        "RAY_DEDUP_LOGS_SKIP_REGEX": CHATTER,
        # Our JSON lines reach the terminal as they are.
        "RAY_DEDUP_LOGS_ALLOW_REGEX": r"^\{",
        "RAY_DISABLE_WORKER_LOG_PREFIX": "1",
    }
    return variables | (private_proxy_settings(folder) if sys.platform == "linux" else {})


def cluster_environment(*, loopback: bool = False) -> dict[str, str]:
    """The variables for a cluster's node or client. Serve settings that the user set are kept."""
    variables = {name: os.environ.get(name, value) for name, value in _serve_settings().items()}
    if not any(map(os.environ.get, TOKEN_SOURCES)):
        if not (token := Path.home() / ".ray" / "auth_token").is_file():
            raise StartupError(
                "a cluster's nodes and clients share a secret; set RAY_AUTH_TOKEN to it on each, "
                "such as the output of `openssl rand -hex 32`"
            )
        variables["RAY_AUTH_TOKEN_PATH"] = str(token)
    return variables | _without_probes(attendant_home() / "ray") | (LOOPBACK if loopback else {})


def why_slow() -> str:
    """An ending for a failed start's message if the machine is overloaded, or else nothing."""
    load, cores = os.getloadavg()[0], os.cpu_count() or 1
    if load < 2 * cores:
        return ""
    return f"; the machine is busy, with a load of {load:.0f} on {cores} cores, so try again later"


def _without_probes(home: Path) -> dict[str, str]:
    home.mkdir(parents=True, exist_ok=True)
    # Ray takes this file for a cluster's config, and then asks no cloud where it runs.
    if not (bootstrap := home / "ray_bootstrap_config.yaml").exists():
        bootstrap.write_text("{}\n")
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return {
        "HOME": str(home),
        # What would otherwise move with HOME.
        "ATTENDANT_HOME": str(attendant_home()),
        "HF_HOME": str(Path(os.environ.get("HF_HOME") or user_cache / "huggingface").expanduser()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        "RAY_AUTH_MODE": "token",
    }


def _serve_settings() -> dict[str, str]:
    variables = {
        "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
        "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "attendant.service.api.headers.middlewares",
        # That path would turn a replica's standard error into lines below our log level.
        "RAY_SERVE_LOG_TO_STDERR": "1",
        # At its default of 0.1 s, the idle controller takes 4% of a core.
        "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.4",
        # Each replica would hand Serve's own metrics on ten times a second.
        "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "2000",
        # A frozen replica would keep its requests and its GPU until their deadline.
        "RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS": "1",
        "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "3",
        "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": str(START_S // 3),  # It is tried three times.
        "RAY_SERVE_HAPROXY_STARTUP_TIMEOUT_S": str(START_S),
        "RAY_worker_register_timeout_seconds": str(START_S),
        "RAY_agent_register_timeout_ms": str(START_S * 1000),
        "RAY_gcs_server_port_wait_time_s": str(START_S),
        "TOKENIZERS_PARALLELISM": "false",
        "OPENBLAS_NUM_THREADS": "1",
        # Ray would run the replica at niceness 15, with little room below it for fits.
        "RAY_worker_niceness": "0",
        # Arrow's own allocator keeps freed memory, and reserves gigabytes against a worker's cap.
        "ARROW_DEFAULT_MEMORY_POOL": "system",
    }
    if sys.platform != "linux":
        return variables | {"RAY_SERVE_ENABLE_DIRECT_INGRESS": "0"}
    return variables | proxy_settings()


@contextmanager
def quiet_ray(gpus: int = 0, deadline_s: float = 0) -> Iterator[Callable[[], bool]]:
    """Run a private Ray on loopback for the length of the block, and leave nothing behind.

    Yields a function that tells whether Ray still runs.
    """
    if "ray" in sys.modules:
        raise RuntimeError("Ray reads its settings on import: import it only inside quiet_ray()")
    before = dict(os.environ)
    # Not in TMPDIR: Ray's sockets lie up to 70 characters below, and their paths end at 107.
    folder = Path(tempfile.mkdtemp(prefix="attendant-", dir="/tmp"))
    variables = quiet_environment(folder) | serve_environment(folder)
    with watchdog(folder, Path(variables["HOME"])):
        children = Children()
        os.environ.update(variables | PRIVATE | {HARD_STOP: hard_stop_for(deadline_s)})
        os.environ["SPT_NOENV"] = "1"  # Or the workers' titles overwrite what the watchdog reads.
        import ray

        try:
            with _stop_signals_blocked(), _failing_to_start(), only_needed_processes():
                ray.init(
                    address="local",
                    include_dashboard=False,
                    num_gpus=gpus,
                    object_store_memory=100 * 2**20,
                    logging_level=logging.ERROR,
                    _temp_dir=str(folder),
                )
            yield lambda: children.names() >= VITAL_PROCESSES
        finally:
            try:
                if children.names() >= VITAL_PROCESSES:  # Or else it would wait for them.
                    ray.shutdown()
            finally:
                children.kill()
                os.environ.clear()
                os.environ.update(before)


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    """Be a client of the cluster whose head has this address. That starts no process."""
    host = address.rpartition(":")[0]
    os.environ.update(cluster_environment(loopback=host in ("127.0.0.1", "localhost")))
    import ray

    try:
        with _stop_signals_blocked():
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise StartupError(f"cannot join the cluster at {address}: {first_line(error)}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _failing_to_start() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Ray raises the base class when a node is late.
        raise StartupError(
            f"Ray did not start: {first_line(error).rstrip('.')}{why_slow()}"
        ) from None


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
