"""Schemathesis against a real server: no 500, and no answer outside the OpenAPI schema."""

import subprocess
import sysconfig
from pathlib import Path

from attendant.service.serve.network import free_ports
from loadtests.server import ATTENDANT, running
from tests.graph_samples import random_bundle

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,ignored_auth"
)


def test_no_request_gets_a_500_or_an_undocumented_answer(
    int8, llama_int8, encoders, tmp_path, thorough
):
    folders = {"t5-small": int8, "llama": llama_int8, "citations": random_bundle(tmp_path / "gcn")}
    folders |= {name: encoders.bundle(name) for name, *_ in encoders.MODELS[:7]}
    models = [f"--model={name}={bundle.folder}" for name, bundle in folders.items()]
    environment = {"ATTENDANT_API_KEYS": "key", "ATTENDANT_STORE": str(tmp_path / "store")}
    with running([ATTENDANT, "serve", *models], free_ports(1)[0], environment) as server:
        command = [
            Path(sysconfig.get_path("scripts"), "schemathesis"),
            "run",
            f"{server.url}/openapi.json",
        ]
        command += ["--header", "Authorization: Bearer key", "--checks", CHECKS, "--seed", "0"]
        command += [
            "--max-examples",
            "300" if thorough else "4",
            "--phases",
            "examples,fuzzing",
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=1200)
        assert done.returncode == 0, done.stdout[-8000:]
        assert '"status": 200' in server.log.read_text()
