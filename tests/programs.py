"""Outside programs on loopback. A test that needs one is skipped where it is not installed."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import boto3
import httpx
import pytest

from attendant.service.serve.network import free_ports
from attendant.service.store.bucket import Bucket


def installed(name):
    return shutil.which(name) or pytest.skip(
        f"{name} is not installed; `.ci/run --thorough` installs it"
    )


def until(condition, timeout=90):
    """The first true value. A server that does not answer yet counts as false."""
    give_up = time.monotonic() + timeout
    while True:
        with suppress(httpx.TransportError):
            if value := condition():
                return value
        assert time.monotonic() < give_up, f"still false after {timeout} s"
        time.sleep(0.2)


@contextmanager
def started(command, log, **environment):
    with log.open("wb") as stream:
        process = subprocess.Popen(
            command, stdout=stream, stderr=stream, cwd=log.parent, env=os.environ | environment
        )
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def seaweed(folder):
    """A bucket's URL. With keys in the environment, no client looks for them elsewhere."""
    weed = installed("weed")
    credentials = [{"accessKey": "test", "secretKey": "test"}]
    identity = {
        "name": "test",
        "credentials": credentials,
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += [f"-s3.config={folder}/s3.json", "-master.volumeSizeLimitMB=64", "-volume.max=20"]
    command += [
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    server = started(command, folder / "log", WEED_MASTER_VOLUME_GROWTH_COPY_1="1")
    with pytest.MonkeyPatch.context() as patch, server:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
            "DEFAULT_REGION": "us-east-1",
            "ENDPOINT_URL": url,
            "ALLOW_HTTP": "true",
            "EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(f"AWS_{name}", value)
        until(lambda: httpx.get(f"{url}/status").is_success)
        boto3.client("s3").create_bucket(Bucket="attendant")
        for _ in range(3):  # Soon after its start, it holds up one write for 20 s.
            Bucket("s3://attendant").write("warm/up", b"1")
            time.sleep(1)
        yield "s3://attendant"
