import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
import pytest

from attendant.service.cli.main import main
from attendant.service.serve.children import is_alive
from attendant.service.serve.network import free_ports
from loadtests.server import ATTENDANT, running
from tests.programs import until


def test_a_port_in_use_is_one_line(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["serve", "--port", str(port)]) == 1
    assert capsys.readouterr().err == (
        f"attendant: port {port} is in use on 127.0.0.1; choose another with --port\n"
    )


def test_listening_beyond_loopback_needs_the_flag(capsys):
    assert main(["serve", "--host", "0.0.0.0"]) == 1
    assert "--allow-unauthenticated" in capsys.readouterr().err


ON_WINDOWS = """
import sys
sys.modules.update(dict.fromkeys(["resource", "fcntl", "termios", "pwd", "grp", "uvloop", "ray"]))
from attendant.service.client import Client
from attendant.service.cli.main import main
sys.platform = "win32"
sys.exit(main())
"""


def test_on_windows_the_client_imports_and_the_server_names_wsl():
    command = [sys.executable, "-P", "-c", ON_WINDOWS, "serve", "--port", "9000"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "WSL" in done.stderr) == (1, 1, True)


def ctrl_c(server):
    os.killpg(server.process.pid, signal.SIGINT)  # A terminal signals the whole group.


def terminate(server):
    os.killpg(server.process.pid, signal.SIGTERM)  # As `timeout` and `kill %1` do.


def await_announcement(server):
    while "curl" not in server.log.read_text():
        assert server.process.poll() is None
        time.sleep(0.1)


class TestOneServer:
    """These share a server, which the last of them stops."""

    @pytest.fixture(
        scope="class", params=[pytest.param(ctrl_c, marks=pytest.mark.thorough), terminate]
    )
    @staticmethod
    def stop(request):
        return request.param

    @pytest.fixture(scope="class")
    @staticmethod
    def keys(tmp_path_factory):
        return tmp_path_factory.mktemp("serve") / "keys"

    @pytest.fixture(scope="class")
    @staticmethod
    def served(int8, keys, stop):
        keys.write_text("old\nkept\n")
        config = keys.with_name("config.yaml")
        config.write_text(f"models: {{tiny: {{source: {int8.folder}, quality_checks: false}}}}")
        command = [ATTENDANT, "serve", "--config", str(config)]
        environment = {"ATTENDANT_API_KEYS_FILE": str(keys), "ATTENDANT_LIMITS_DEADLINE_S": "7200"}
        with running(command, free_ports(1)[0], environment) as server:
            await_announcement(server)
            yield server

    def test_a_key_removed_from_its_file_is_refused(self, served, keys):
        def opened_by():
            url, tried = f"{served.url}/v1/models", ("old", "kept", "new", "")
            headers = {key: {"Authorization": f"Bearer {key}".strip()} for key in tried}
            return [key for key in tried if httpx.get(url, headers=headers[key]).is_success]

        assert opened_by() == ["old", "kept"]
        keys.unlink()
        until(lambda: opened_by() == [])
        keys.write_text("kept\nacme:new\n")
        until(lambda: opened_by() == ["kept", "new"])

    def test_every_port_is_on_loopback(self, served):
        pids = {process.pid for process in served.processes()}
        sockets = [each for each in psutil.net_connections("tcp") if each.pid in pids]
        hosts = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
        assert len(hosts) > 8
        assert {host.removeprefix("::ffff:") for host in hosts} <= {"127.0.0.1", "::1"}

    def test_the_proxy_outwaits_the_deadline(self, served):
        proxy = next(process for process in served.processes() if process.name() == "haproxy")
        (settings,) = (Path(part) for part in proxy.cmdline() if part.endswith("haproxy.cfg"))
        assert int(re.search(r"hard-stop-after (\d+)s", settings.read_text())[1]) > 7200

    def test_a_signal_drains_and_leaves_no_process(self, served, stop):
        body = {"text": "Take one of them. " * 400, "target": "de", "stream": True}
        request = {"json": body, "headers": {"Authorization": "Bearer kept"}, "timeout": 60}
        processes = served.processes()
        with httpx.stream("POST", f"{served.url}/v1/translate", **request) as stream:
            stop(served)
            while (refused := httpx.get(f"{served.url}/health/ready")).status_code == 200:
                time.sleep(0.02)
            events = stream.read()
        assert served.process.wait(60) == 0
        assert "Traceback" not in served.log.read_text()
        assert (refused.status_code, refused.json()["error"]["code"]) == (503, "draining")
        assert events.count(b'"delta"') == 400
        assert events.endswith(b"data: [DONE]\n\n")
        assert len(processes) > 5
        assert not list(filter(is_alive, processes))


@pytest.mark.thorough
def test_it_outlives_a_hangup_under_nohup_but_not_the_death_of_ray(int8):
    command = ["nohup", ATTENDANT, "serve", "--model", str(int8.folder)]
    with running(command, free_ports(1)[0]) as server:
        await_announcement(server)
        processes = server.processes()
        os.killpg(server.process.pid, signal.SIGHUP)
        time.sleep(2)
        assert httpx.get(f"{server.url}/health/ready").status_code == 200

        next(process for process in processes if process.name() == "gcs_server").kill()
        assert server.process.wait(45) == 1
        assert "Ray's processes has died" in server.log.read_text()
    assert not list(filter(is_alive, processes))


@pytest.mark.thorough
def test_a_proxy_that_gets_no_core_for_over_a_minute_still_starts(int8):
    (port,) = free_ports(1)
    command = [ATTENDANT, "serve", "--model", str(int8.folder), "--port", str(port)]
    with subprocess.Popen(command) as server:
        try:
            root, proxies = psutil.Process(server.pid), []
            while not proxies:
                assert server.poll() is None
                proxies = [each for each in root.children(True) if is_named(each, "ray::HAProxy")]
            proxies[0].suspend()
            time.sleep(65)
            proxies[0].resume()
            url = f"http://127.0.0.1:{port}/health/ready"
            until(lambda: server.poll() is not None or httpx.get(url).is_success, 300)
            assert server.poll() is None
        finally:
            server.terminate()


def is_named(process, start):
    try:
        return process.name().startswith(start)
    except psutil.NoSuchProcess:
        return False


def test_sigterm_while_ray_starts_leaves_nothing(int8):
    command = [ATTENDANT, "serve", "--model", str(int8.folder), "--port", str(free_ports(1)[0])]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        root, processes = psutil.Process(server.pid), []
        while not any(is_named(process, "ray::Serve") for process in processes):
            assert server.poll() is None
            time.sleep(0.1)
            processes = [child for child in root.children(recursive=True) if is_alive(child)]
        server.terminate()
        log = server.communicate(timeout=60)[1]
    assert (server.returncode, "SIGTERM received" in log) == (130, False)
    assert not list(filter(is_alive, processes))
