"""A Hugging Face hub on loopback, which serves folders as repositories."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "a" * 40
ROUTE = re.compile(r"/(?:api/models/)?([^/]+/[^/]+)(?:/(resolve|revision|tree)/[^/]+/?(.*))?")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        status, body, headers = self.answer()
        self.send_response(status)
        etag = hashlib.sha1(body).hexdigest()
        headers |= {"Content-Length": len(body), "ETag": f'"{etag}"', "X-Repo-Commit": COMMIT}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def answer(self):
        hub, route = self.server, ROUTE.fullmatch(self.path.partition("?")[0])
        if route is None:
            return 404, b"", {}
        repository, kind, file = route.groups()
        hub.asked.append(repository)
        if hub.refuses:
            return 403, b"", {}
        if (folder := hub.repositories.get(repository)) is None:
            return 401, b"", {"X-Error-Code": "RepoNotFound"}
        if kind == "resolve":
            if not (folder / file).is_file():
                return 404, b"", {"X-Error-Code": "EntryNotFound"}
            return 200, (folder / file).read_bytes(), {}
        files = [
            {
                "type": "file",
                "path": path.name,
                "size": path.stat().st_size,
                "oid": hashlib.sha1(path.read_bytes()).hexdigest(),
            }
            for path in folder.iterdir()
        ]
        listed = files if kind == "tree" else {"id": repository, "sha": COMMIT}
        return 200, json.dumps(listed).encode(), {}

    def log_message(self, *_):
        pass


@contextmanager
def running():
    """It has the `repositories` that a test gives it, and lists those that it is `asked` for."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.repositories, hub.asked, hub.refuses = {}, [], False
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        thread = threading.Thread(target=hub.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield hub
        finally:
            hub.shutdown()
            thread.join()
