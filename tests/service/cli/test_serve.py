import os
import signal
import socket
import subprocess
import time

import httpx
import psutil
import pytest

from attendant.service.cli.main import main
from attendant.service.network import free_ports
from loadtests.server import ATTENDANT, running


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


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def ctrl_c(server):
    os.killpg(server.process.pid, signal.SIGINT)  # A terminal signals the whole group.


def terminate(server):
    os.killpg(server.process.pid, signal.SIGTERM)  # As `timeout` and `kill %1` do.


def await_announcement(server):
    while "curl" not in server.log.read_text():
        assert server.process.poll() is None
        time.sleep(0.1)


@pytest.mark.parametrize("stop", [pytest.param(ctrl_c, marks=pytest.mark.thorough), terminate])
def test_a_signal_drains_and_leaves_no_process(int8, stop, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(f"models: {{tiny: {{source: {int8.folder}, quality_checks: false}}}}")
    command = [ATTENDANT, "serve", "--config", str(config)]
    body = {"text": "Take one of them. " * 400, "target": "de", "stream": True}
    with running(command, free_ports(1)[0]) as server:
        await_announcement(server)
        processes = server.processes()
        with httpx.stream("POST", f"{server.url}/v1/translate", json=body, timeout=60) as stream:
            stop(server)
            while (refused := httpx.get(f"{server.url}/health/ready")).status_code == 200:
                time.sleep(0.02)
            events = stream.read()
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log.read_text()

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


def is_controller(process):
    try:
        return process.name().startswith("ray::Serve")
    except psutil.NoSuchProcess:
        return False


def test_sigterm_while_ray_starts_leaves_nothing(int8):
    command = [ATTENDANT, "serve", "--model", str(int8.folder), "--port", str(free_ports(1)[0])]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        root, processes = psutil.Process(server.pid), []
        while not any(map(is_controller, processes)):
            assert server.poll() is None
            time.sleep(0.1)
            processes = [child for child in root.children(recursive=True) if is_alive(child)]
        server.terminate()
        log = server.communicate(timeout=60)[1]
    assert (server.returncode, "SIGTERM received" in log) == (130, False)
    assert not list(filter(is_alive, processes))
