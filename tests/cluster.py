"""A Ray cluster of several nodes on loopback, started and fed as the manual says."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil

from attendant.service.serve.children import Children
from attendant.service.serve.network import free_ports
from attendant.service.serve.quiet_ray import quiet_environment, serve_environment
from loadtests.server import ATTENDANT
from tests.programs import until

QUIETLY = [ATTENDANT, "cluster", "--loopback"]


class Node:
    """With an `ATTENDANT_HOME` of its own."""

    def __init__(self, folder, environment, *options):
        (self.agent_port,) = free_ports(1)
        self.home = folder / secrets.token_hex(2)
        self.home.mkdir()
        environment = {**environment, "ATTENDANT_HOME": str(self.home)}
        command = [*QUIETLY, "ray"]
        if "--head" not in options:
            command = [sys.executable, "-P", Path(__file__).with_name("worker_node.py")]
            own = {name: environment[name] for name in ("ATTENDANT_HOME", "RAY_AUTH_TOKEN")}
            environment |= quiet_environment(self.home) | own
        command += ["start", "--block", "--object-store-memory", 100 * 2**20]
        command += [
            "--min-worker-port",
            0,
            "--max-worker-port",
            0,
            "--labels",
            f"home={self.home.name}",
        ]
        command += ["--dashboard-agent-listen-port", self.agent_port, *options]
        with (self.home / "log").open("wb") as log:
            self.process = subprocess.Popen(
                list(map(str, command)),
                env=environment,
                stdout=log,
                stderr=log,
            )

    def wait(self):
        def is_up():
            assert self.process.poll() is None, (self.home / "log").read_text()
            return httpx.get(
                f"http://127.0.0.1:{self.agent_port}/api/local_raylet_healthz"
            ).is_success

        until(is_up)

    def processes(self):
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def kill(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


class Cluster:
    def __init__(self, folder, environment):
        self.folder = folder
        self.port, self.dashboard_port, gcs_port, client_port, stats_port = free_ports(5)
        self.address, self.url = f"127.0.0.1:{gcs_port}", f"http://127.0.0.1:{self.port}"
        self.dashboard = f"http://127.0.0.1:{self.dashboard_port}"
        self.environment = {
            **os.environ,
            **serve_environment(folder),
            "ATTENDANT_HOME": str(folder / "client"),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_SERVE_HAPROXY_STATS_PORT": str(stats_port),
            **environment,
        }
        options = [
            "--head",
            "--port",
            gcs_port,
            "--temp-dir",
            folder,
            "--num-cpus",
            2,
            "--num-gpus",
            0,
        ]
        options += ["--dashboard-host", "127.0.0.1", "--dashboard-port", self.dashboard_port]
        self.head = Node(
            folder, self.environment, *options, "--ray-client-server-port", client_port
        )
        self.head.wait()
        self.workers = []

    def add_nodes(self, *gpus):
        """They have no CPUs, so what asks for one stays on the head."""
        options = ("--address", self.address, "--num-cpus", 0, "--num-gpus")
        for count in gpus:  # Two that started together would take the same names for sockets.
            self.workers.append(Node(self.folder, self.environment, *options, count))
            self.workers[-1].wait()

    def run(self, *command, timeout=180):
        return subprocess.run(
            list(map(str, command)),
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def serve_config(self, args):
        application = {
            "name": "attendant",
            "import_path": "attendant.service.app:build",
            "args": args,
        }
        http = {"host": "127.0.0.1", "port": self.port}
        whole = {"proxy_location": "HeadOnly", "http_options": http, "applications": [application]}
        (file := self.folder / "serve.yaml").write_text(json.dumps(whole))
        return file

    def deploy(self, args):
        done = self.run(
            *QUIETLY, "serve", "deploy", self.serve_config(args), "--address", self.dashboard
        )
        assert done.returncode == 0, done.stderr
        self.settle()

    def settle(self):
        def is_settled():
            application = self.application()
            assert application["status"] != "DEPLOY_FAILED", application
            replicas = (r for each in application["deployments"].values() for r in each["replicas"])
            return application["status"] == "RUNNING" and all(
                r["state"] == "RUNNING" for r in replicas
            )

        until(is_settled, 240)

    def application(self):
        headers = {"Authorization": f"Bearer {self.environment['RAY_AUTH_TOKEN']}"}
        answer = httpx.get(f"{self.dashboard}/api/serve/applications/", headers=headers, timeout=30)
        return answer.json()["applications"].get("attendant", {"status": "", "deployments": {}})

    def replicas(self, deployment):
        """The processes of those that run."""
        found = self.application()["deployments"][deployment]["replicas"]
        return {each["pid"] for each in found if each["state"] == "RUNNING"}

    def node_of(self, pid):
        alive = (node for node in (self.head, *self.workers) if node.process.poll() is None)
        return next(node for node in alive if pid in {each.pid for each in node.processes()})

    def logs(self):
        files = (self.folder / "session_latest" / "logs").rglob("*")
        return "".join(file.read_text(errors="replace") for file in files if file.is_file())


@contextmanager
def local_cluster(**environment):
    children = Children()
    # Not in TMPDIR, whose path may be too long for Ray's sockets.
    with TemporaryDirectory(prefix="attendant-", dir="/tmp") as folder:
        try:
            yield Cluster(Path(folder), environment)
        finally:
            children.kill()
            # A reload of HAProxy may have begun, and lost its parent, since we last looked.
            for process in psutil.process_iter(["name", "cmdline"]):
                arguments = " ".join(process.info["cmdline"] or ())
                if process.info["name"] == "haproxy" and f"{folder}/" in arguments:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
