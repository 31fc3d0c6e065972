"""Input past each default limit: how soon it is refused, and how much memory that takes."""

import argparse
import gzip
import io
import json
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import httpx
import numpy as np

from attendant.service.config.schema import Limits
from attendant.service.serve.network import free_ports
from loadtests.server import ATTENDANT, Server, running

LIMITS = Limits()
MIB = 2**20
Case = tuple[str, str, dict[str, Any]]
"""What is too large, the path, and httpx's arguments."""


def texts() -> Iterator[Case]:
    def translate(name: str, **body: object) -> Case:
        return name, "/v1/translate", {"content": json.dumps({"target": "de", **body})}

    endless = (b" " * MIB for _ in range(2 * LIMITS.body_bytes // MIB))
    yield translate("Body, of a declared length", text="a" * LIMITS.body_bytes)
    yield "Body, in chunks", "/v1/translate", {"content": endless}
    yield "Depth", "/v1/translate", {"content": b"[" * (LIMITS.body_bytes - 1)}
    yield translate("Texts", text=["a"] * (LIMITS.body_bytes // 6))
    yield translate("Characters", text="a " * (LIMITS.body_bytes // 3))
    yield translate("Beam size", text="a", beam_size=LIMITS.beam_size + 1)
    yield "Context", "/v1/completions", {"json": {"prompt": "a " * (LIMITS.characters // 2)}}


def graphs() -> Iterator[Case]:
    def upload(name: str, file: bytes) -> Case:
        return name, "/v1/graphs", {"files": {"file": file}}

    edges = b'{"nodes": [], "edges": [' + b"[0,1]," * (LIMITS.graph_json_values // 2) + b"[0,1]]}"
    yield "Values of a graph in JSON", "/v1/graphs", {"content": edges}
    columns = b",".join(b"c%d" % column for column in range(LIMITS.graph_columns + 3))
    yield upload("Columns", b"source,target," + columns + b"\n0,1," + columns + b"\n")
    yield upload("Nodes, in NPZ", _npz(LIMITS.graph_nodes + 1, 1))
    yield upload("Edges, in NPZ", _npz(2, LIMITS.graph_edges + 1))
    member = gzip.compress(b"\n" * 64 * MIB)
    yield upload("Upload, once unpacked", member * (LIMITS.upload_bytes // (64 * MIB) + 1))


def _npz(nodes: int, edges: int) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, shape in {"x": (nodes, 1), "edge_index": (2, edges)}.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, np.zeros(shape, np.uint8))
    return file.getvalue()


def refusal(server: Server, path: str, request: dict[str, Any]) -> str:
    """The time includes the sending, and the sampling of memory meanwhile."""

    def timed() -> tuple[httpx.Response, float]:
        started = time.monotonic()
        return send(), time.monotonic() - started

    with httpx.Client(timeout=120, trust_env=False) as client, ThreadPoolExecutor(1) as pool:
        send = partial(client.post, server.url + path, **request)
        memory = [server.memory_mb()]
        sending = pool.submit(timed)
        while not sending.done():
            time.sleep(0.05)
            memory.append(server.memory_mb())
    answer, seconds = sending.result()
    code = answer.json()["error"]["code"] or ""
    return f"{answer.status_code} {code} | {seconds:.2f} | {max(memory) - memory[0]:.0f}"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with running([ATTENDANT, "serve"], free_ports(1)[0]) as server:
        print("| Too large | Answer | Seconds | MB more |\n| --- | --- | --- | --- |")
        for name, path, request in (*texts(), *graphs()):
            print(f"| {name} | {refusal(server, path, request)} |", flush=True)


if __name__ == "__main__":
    main()
