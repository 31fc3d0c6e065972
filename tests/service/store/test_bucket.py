"""Against a mock of S3 on loopback, which is slow and ignores conditions."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from attendant.core.errors import StartupError, StoreError
from attendant.service.config.schema import Config
from attendant.service.store import bucket
from attendant.service.store.bucket import Bucket
from attendant.service.store.store import check_store, open_store

PIECES, PAUSE_S = 15, 0.1


class SlowS3(BaseHTTPRequestHandler):
    def do_GET(self):
        if "list-type" in self.path:
            self.answer(b"<ListBucketResult></ListBucketResult>")
            return
        self.answer(b"", PIECES)
        for _ in range(PIECES):
            time.sleep(60 if self.path.endswith("stalled") else PAUSE_S)
            with suppress(OSError):
                self.wfile.write(b"x")

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(PIECES * PAUSE_S * ("slow" in self.path))
        self.answer(b"")

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(b"<DeleteResult></DeleteResult>")

    def answer(self, body, length=None):
        self.send_response(200)
        self.send_header("Content-Length", length or len(body))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def no_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def url(no_credentials, monkeypatch):
    """obstore's limit on a whole request, and ours on a pause, are 1 s in place of 30."""
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowS3) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name, value in {
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
            "ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "ALLOW_HTTP": "true",
            "TIMEOUT": "1s",
        }.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setattr(bucket, "STALL", "1s")
        yield "s3://attendant"
        server.shutdown()


def test_a_transfer_may_take_longer_than_a_pause_may(url, tmp_path):
    (tmp_path / "slow").write_bytes(b"x")
    with ThreadPoolExecutor(1) as pool:
        uploading = pool.submit(Bucket(url).upload, "blob", tmp_path)
        assert Bucket(url).read("large") == b"x" * PIECES
        uploading.result()


@pytest.mark.thorough
def test_a_download_that_stalls_fails(url):
    with pytest.raises(StoreError):
        Bucket(url).read("stalled")


def test_a_bucket_that_ignores_conditions_is_refused(url):
    with pytest.raises(StartupError, match="conditional writes"):
        check_store(Config(store=url))


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_without_credentials_no_client_is_made_unless_asked(no_credentials, monkeypatch, scheme):
    opened = []
    monkeypatch.setattr(bucket, "from_url", lambda url, **_: opened.append(url))
    with pytest.raises(StartupError, match="store_credentials: instance"):
        open_store(Config(store=f"{scheme}://attendant"))
    assert not opened
    open_store(Config(store=f"{scheme}://attendant", store_credentials="instance"))
    assert opened
