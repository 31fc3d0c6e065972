import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import httpx

from attendant.runtime.backends.kernels import library_path
from attendant.service.serve.network import free_ports
from loadtests.server import running

ROOT = Path(__file__).parent.parent


def test_the_wheel_serves_outside_the_checkout(tmp_path, monkeypatch, int8):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "*.so")
    )
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, source], check=True, capture_output=True)
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("*.whl")
    tops = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"attendant"}

    # The new environment borrows the dependencies, but not the hook that finds the checkout.
    environment = tmp_path / "environment"
    venv.create(environment)
    python = environment / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel]
    subprocess.run(install, check=True, capture_output=True)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    monkeypatch.chdir(tmp_path)
    where = [python, "-c", "import attendant.service as s; print(s.__file__)"]
    assert subprocess.check_output(where, text=True).startswith(str(packages))

    built = [
        python,
        "-c",
        "import attendant.runtime.backends.kernels as k; print(k.library_path())",
    ]
    expected = str(packages) if library_path() else "None"
    assert subprocess.check_output(built, text=True).startswith(expected)

    command = [environment / "bin" / "attendant", "serve", "--model", f"tiny={int8.folder}"]
    with running(command, free_ports(1)[0]) as server:
        answer = httpx.post(f"{server.url}/v1/translate", json={"text": "Hi.", "target": "de"})
        for path in ("/", "/playground/main.js", "/docs", "/playground/swagger-ui.css"):
            httpx.get(server.url + path).raise_for_status()
    assert answer.json()["model"] == "tiny"
    assert answer.json()["usage"]["completion_tokens"] > 0


def test_an_install_goes_on_where_the_cpu_build_of_torch_is_out_of_reach(tmp_path):
    (pip := tmp_path / "pip").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked\nexit 1\n')
    pip.chmod(0o755)
    done = subprocess.run(
        [ROOT / "deploy" / "install-cpu-torch", pip], capture_output=True, text=True
    )
    assert (done.returncode, "the default build" in done.stderr) == (0, True)
    assert "/whl/cpu --constraint constraints.txt torch" in (tmp_path / "asked").read_text()
