"""The CPU image's steps, run by buildah in a chroot, so with no container engine.

Debian 12 with its Python 3.11 stands in for the two base images, and nothing is pulled.
"""

import json
import os
import subprocess
from pathlib import Path

import httpx
import pytest

from attendant.service.serve.network import free_ports
from tests.programs import installed, until

pytestmark = pytest.mark.thorough

ROOT = Path(__file__).parents[2]
PYTHON = "python3,python3-venv,python-is-python3,ca-certificates"
# So that pip in the build reads what it reads outside.
PIP_PATHS = {
    name: os.environ[name]
    for name in ("PIP_CERT", "PIP_FIND_LINKS")
    if os.environ.get(name, "").startswith("/")
}
BASES = {
    "python:3.11-slim": "FROM scratch\nCOPY . /\nENV PATH=/usr/local/bin:/usr/sbin:/usr/bin\n",
    "python:3.11": "FROM python:3.11-slim\n"
    "RUN apt-get update && apt-get install --yes --no-install-recommends gcc python3-dev\n"
    + "".join(f"ENV {name}={path}\n" for name, path in PIP_PATHS.items()),
}


def output(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout.strip()


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """The command, with a storage of its own."""
    if os.geteuid():
        pytest.skip("debootstrap needs root")
    folder = tmp_path_factory.mktemp("storage")
    command = [installed("buildah"), "--root", folder / "root", "--runroot", folder / "run"]
    yield command
    output(*command, "rm", "--all")
    output(*command, "rmi", "--all", "--force")


@pytest.fixture(scope="module")
def container(buildah, tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    debian, recipe = folder / "debian", folder / "Dockerfile"
    output(installed("debootstrap"), "--variant=minbase", f"--include={PYTHON}", "bookworm", debian)
    build = [*buildah, "build", "--isolation=chroot", "--pull-never", "--format=docker"]
    for name, text in BASES.items():
        recipe.write_text(text)
        output(*build, "--file", recipe, "--tag", name, debian)
    build += [f"--volume={path}:{path}:ro" for path in PIP_PATHS.values()]
    build += [f"--build-arg=PIP_EXTRA_INDEX_URL={os.environ.get('PIP_EXTRA_INDEX_URL', '')}"]
    output(*build, "--file", ROOT / "deploy" / "Dockerfile", "--tag", "attendant:cpu", ROOT)
    # HAProxy does not start with buildah's default of 1,024 open files.
    return output(*buildah, "from", "--pull-never", "--ulimit=nofile=16384:16384", "attendant:cpu")


def test_the_image_exports_and_serves_a_checkpoint_as_its_user(
    buildah, container, checkpoint, tmp_path
):
    image = json.loads(output(*buildah, "inspect", container))["Docker"]["config"]
    output(*buildah, "copy", "--chown=1000", container, checkpoint, "/checkpoint")
    (config := tmp_path / "attendant.yaml").write_text("models: {tiny: {source: /checkpoint}}")
    output(*buildah, "copy", "--chown=1000", container, config, "/attendant.yaml")
    run = [*buildah, "run", "--isolation=chroot", container, "--"]
    assert output(*run, "id", "--user") == "1000"
    assert output(*run, "find", "/opt/attendant", "-path", "*/kernels/_native*.so")

    (port,) = free_ports(1)
    health_check = [word.replace("8000", str(port)) for word in image["Healthcheck"]["Test"][1:]]
    assert subprocess.run([*run, *health_check], capture_output=True).returncode == 1
    serve = [*run, *image["Entrypoint"], "serve", "--config=/attendant.yaml", f"--port={port}"]
    url, log = f"http://127.0.0.1:{port}", tmp_path / "log"
    with log.open("wb") as stream, subprocess.Popen(serve, stdout=stream, stderr=stream) as server:
        try:
            until(
                lambda: server.poll() is not None or httpx.get(f"{url}/health/ready").is_success,
                600,
            )
            assert server.poll() is None, log.read_text()
            output(*run, *health_check)
            body = {"model": "tiny", "prompt": "Take one.", "max_tokens": 4}
            assert httpx.post(f"{url}/v1/completions", json=body, timeout=60).is_success
        finally:
            server.terminate()
