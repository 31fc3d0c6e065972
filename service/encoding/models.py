"""An encoder as the routes see it, whether it runs in this process or elsewhere."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from attendant.export.bundle import WEIGHTS, Device
from attendant.export.encoders.bundle import EncoderBundle, EncoderManifest, Texts
from attendant.export.runtime.encoder import Input, load_runner, tokens_in
from attendant.export.runtime.passages import Passage
from attendant.export.runtime.pixels import fitted
from attendant.service.attention import job as attention
from attendant.service.attention.encoders import read_for_encoder
from attendant.service.attention.inspector import Inspector
from attendant.service.config import Config
from attendant.service.encoding.batcher import Batcher, Lanes
from attendant.service.encoding.job import Encoded, Job
from attendant.service.encoding.tasks import Tasks
from attendant.service.engine.assembly import MAX_LANED_BYTES
from attendant.service.engine.gate import Gate
from attendant.service.metrics import EngineMetrics, Metrics
from attendant.service.remote import Remote, Status, answer_of
from attendant.service.text_models import MAX_DEFAULT_THREADS

BATCH_TOKENS: dict[Device, int] = {"cpu": 224, "cuda": 16_384}
"""On a CPU, a larger batch gains nothing in its products, and pads its attention more."""
CANARY_TOKENS = 8


@dataclass(frozen=True)
class _Encoder:
    name: str
    manifest: EncoderManifest

    @property
    def context(self) -> int | None:
        return self.manifest.inputs.max_tokens if isinstance(self.manifest.inputs, Texts) else None

    @property
    def tasks(self) -> list[str]:
        manifest = self.manifest
        reranks = manifest.task == "classification" and len(manifest.labels) == 1
        return [manifest.task, *["rerank"] * reranks]


@dataclass(frozen=True)
class ServedEncoder(_Encoder):
    engine: Batcher
    work: Tasks
    inspector: Inspector | None

    def status(self) -> Status:
        return "ready" if self.engine.running else "unavailable"

    async def encode(self, job: Job) -> Encoded[Any]:
        return await self.work.run(job)

    async def attend(self, job: attention.Job) -> attention.Maps:
        assert self.inspector is not None
        return await self.inspector.attend(job)


@dataclass(frozen=True)
class RemoteEncoder(_Encoder):
    remote: Remote

    def status(self) -> Status:
        return self.remote.status()

    async def encode(self, job: Job) -> Encoded[Any]:
        encoded: Encoded[Any] = await answer_of(self.remote, "encode", job, job.deadline)
        return encoded

    async def attend(self, job: attention.Job) -> attention.Maps:
        maps: attention.Maps = await answer_of(self.remote, "attend", job, job.deadline)
        return maps


EncoderModel = ServedEncoder | RemoteEncoder


def load_encoder(
    config: Config, name: str, bundle: EncoderBundle, gate: Gate, metrics: Metrics
) -> ServedEncoder:
    manifest, limits = bundle.manifest, config.limits
    threads = config.models[name].threads or min(gate.cores, MAX_DEFAULT_THREADS)
    batcher = Batcher(
        _lanes(bundle, threads if bundle.device == "cpu" else 1),
        partial(tokens_in, manifest=manifest),
        _canary(manifest),
        gate,
        EngineMetrics(metrics, name),
        limits.queue_requests,
        limits.stuck_s,
    )
    tasks, inspector = Tasks(bundle, batcher), None
    if manifest.attention and tasks.reader:
        read = partial(read_for_encoder, tasks.reader)
        inspector = Inspector(bundle.folder, manifest.attention, read, batcher.queue, gate)
    return ServedEncoder(name, manifest, batcher, tasks, inspector)


def _canary(manifest: EncoderManifest) -> Input:
    if isinstance(inputs := manifest.inputs, Texts):
        ids = np.full(CANARY_TOKENS, inputs.mask_token or 0, np.int32)
        return Passage(ids, np.zeros_like(ids))
    return fitted(Image.new("RGB", (1, 1)), inputs)


def _lanes(bundle: EncoderBundle, threads: int) -> Lanes:
    """A traced model runs one input at a time, so a larger batch would only make others wait."""
    count = threads if (bundle.folder / WEIGHTS).stat().st_size <= MAX_LANED_BYTES else 1
    wide = load_runner(bundle, threads)
    narrow = load_runner(bundle, 1) if count > 1 else wide
    budget = 1 if bundle.manifest.plain else BATCH_TOKENS[bundle.device]
    return Lanes(count, narrow, wide, threads, budget)
