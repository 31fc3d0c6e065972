"""What the batching peer servers share: CTranslate2's models, their settings and their start."""

import argparse
import asyncio
import shutil
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from attendant.core.system import attendant_home, usable_cores
from attendant.service.config.schema import default_name

BATCH_SIZES = (4, 8, 16, 32)
COMPUTE_TYPES = {"cpu": "int8", "cuda": "auto"}
"""On a GPU, CTranslate2 chooses its fastest."""


@dataclass(frozen=True)
class Batching:
    workers: int
    threads: int
    batch: int
    wait_ms: int

    def __str__(self) -> str:
        return (
            f"workers {self.workers}, threads {self.threads}, "
            f"batch {self.batch}, wait {self.wait_ms} ms"
        )

    def flags(self) -> list[str]:
        return [f"--{name.replace('_', '-')}={value}" for name, value in vars(self).items()]

    def command(self, module: str, source: str) -> list[str]:
        return [sys.executable, "-m", module, str(converted(source)), *self.flags()]


def batchings(clients: int, sizes: Sequence[int] = BATCH_SIZES) -> Iterator[Batching]:
    cores = usable_cores()
    for threads in (count for count in range(1, cores + 1) if cores % count == 0):
        if clients == 1:
            yield Batching(1, threads, 1, 0)
            continue
        workers = cores // threads
        for batch in (size for size in sizes if size * workers <= max(clients, 4 * workers)):
            # Waiting helps only where a batch needs the clients that were just answered.
            yield Batching(workers, threads, batch, 5 if 2 * batch * workers > clients else 0)


def converted(source: str) -> Path:
    folder = attendant_home() / "peers" / f"ctranslate2-{default_name(source)}-int8"
    if not (folder / "tokenizer.json").exists():
        from ctranslate2.converters import TransformersConverter
        from huggingface_hub import hf_hub_download

        TransformersConverter(source).convert(str(folder), quantization="int8", force=True)
        shutil.copy(hf_hub_download(source, "tokenizer.json"), folder)
    return folder


def peer_api(workers: Sequence[Callable[[], Coroutine[None, None, None]]]) -> FastAPI:
    """With its health route. The workers run for as long as it serves."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(work()) for work in workers]
        yield
        for task in tasks:
            task.cancel()

    api = FastAPI(lifespan=lifespan)

    @api.get("/health/ready")
    async def ready() -> bool:
        return True

    return api


def serve_peer(
    make_api: Callable[[Path, int, int, int, float, str], FastAPI], about: str | None
) -> None:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("folder", type=Path, help="a converted model, with its tokenizer.json")
    for flag in ("--workers", "--threads", "--batch", "--wait-ms", "--port"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    api = make_api(args.folder, args.workers, args.threads, args.batch, args.wait_ms, args.device)
    uvicorn.run(api, host="127.0.0.1", port=args.port, log_level="warning", access_log=False)
